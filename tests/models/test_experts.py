import random

import numpy as np
import pytest

from nli_dist.config.read_options import ReadOptions
from nli_dist.data.corpus import label_indices, possible_labels
from nli_dist.data.rows import load_rows
from nli_dist.data.synthetic import generate
from nli_dist.io.cache import Cache
from nli_dist.io.readers.sources import resolve
from nli_dist.labels import NLI, align
from nli_dist.models.expert_cache import (
    WEIGHTS,
    fit_expert,
    fit_folds,
    out_of_fold_predictor,
    predictor,
    text_predictor,
)
from nli_dist.models.experts import LinearExpert, is_hard, label_shares
from tests.support.tiny import write_rows


def load(file):
    return load_rows(resolve(str(file)), ReadOptions(), Cache.at())


def accuracy(predict, rows, labels=NLI):
    right = [predict(table).argmax(1) == label_indices(table["label"], align(labels, labels)) for table in rows.shards]
    return np.concatenate(right).mean()


@pytest.mark.parametrize("labels", [NLI, ("entailment", "contradiction")])
def test_the_hypothesis_expert_learns_a_planted_cue_and_is_misled_by_it(tmp_path, labels):
    train, clean, misleading = (
        load(
            write_rows(
                tmp_path / f"{seed}.jsonl", [row for row in generate(900, seed, share) if row["label"] in labels]
            )
        )
        for seed, share in enumerate([0.8, 1.0, 0.0])
    )
    predict = predictor("hypothesis", fit_expert("hypothesis", train, labels, 0, Cache.at()))
    assert accuracy(predict, clean, labels) > 0.95 and accuracy(predict, misleading, labels) < 0.45


def test_predictions_for_training_rows_are_out_of_fold(tmp_path):
    rng = random.Random(0)
    noise = [{"premise": "p", "hypothesis": f"a{i} b{i} c{i}", "label": rng.choice(NLI)} for i in range(400)]
    rows = load(write_rows(tmp_path / "noise.jsonl", noise * 3))
    assert accuracy(predictor("hypothesis", fit_expert("hypothesis", rows, NLI, 0, Cache.at())), rows) > 0.95
    assert (
        accuracy(out_of_fold_predictor("hypothesis", fit_folds("hypothesis", rows, NLI, 0, Cache.at()), 0), rows) < 0.42
    )


def test_hard_rows_are_those_under_035_for_three_even_labels():
    expert = np.log([[0.34, 0.33, 0.33], [0.36, 0.32, 0.32], [0.7, 0.2, 0.1]])
    assert is_hard(expert, np.eye(3, dtype=bool)[[0, 0, 1]]).tolist() == [True, False, True]
    # Two labels of three have a share of 2/3 together, and the threshold for that is 0.683.
    not_entailed = np.array([[False, True, True]] * 3)
    assert is_hard(np.log([[0.33, 0.33, 0.34], [0.3, 0.35, 0.35], [0.7, 0.2, 0.1]]), not_entailed).tolist() == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize("shares", [[1 / 6] * 6, [0.48, 0.48, 0.04], [0.96, 0.04]])
def test_with_random_labels_the_hard_subset_is_neither_all_rows_nor_one_label(tmp_path, shares):
    rng, labels = random.Random(0), tuple("abcdef"[: len(shares)])

    def noise(name):
        made = [
            {
                "premise": f"p{i}",
                "hypothesis": " ".join(f"w{rng.randrange(60)}" for _ in range(8)),
                "label": f"kind {label}",
            }
            for i, label in enumerate(rng.choices(labels, shares, k=2000))
        ]
        return load(write_rows(tmp_path / f"{name}.jsonl", made))

    names, test = tuple(f"kind {label}" for label in labels), noise("test").shards.read(0)
    folder = fit_expert("hypothesis", noise("train"), names, 0, Cache.at())
    expert = LinearExpert.from_bytes("hypothesis", (folder / WEIGHTS).read())
    possible = possible_labels(test["label"], names)
    hard = is_hard(text_predictor(expert)(test), possible, label_shares(expert))
    assert all(0.25 < hard[rows].mean() < 0.8 for rows in possible.T)


def test_an_expert_never_sees_another_row_of_the_same_group(tmp_path):
    """Each document has one label, and its name is in every hypothesis. Only the named column says so."""
    rng = random.Random(0)
    made = [
        {"premise": f"p{doc} {n}", "hypothesis": f"d{doc} says {n}", "label": label, "doc": doc}
        for doc, label in enumerate(rng.choices(NLI, k=150))
        for n in range(8)
    ]
    file = resolve(write_rows(tmp_path / "docs.jsonl", made))
    scores = []
    for columns in ({}, {"group": "doc"}):
        rows = load_rows(file, ReadOptions(columns=columns), Cache.at())
        scores.append(
            accuracy(out_of_fold_predictor("hypothesis", fit_folds("hypothesis", rows, NLI, 0, Cache.at()), 0), rows)
        )
    assert scores[0] > 0.9 and scores[1] < 0.45


@pytest.mark.slow
def test_the_hypothesis_expert_scores_about_64_on_snli(shared):
    folder = fit_expert("hypothesis", load(shared / "data/snli/train.parquet"), NLI, 0, Cache.at())
    assert 0.63 < accuracy(predictor("hypothesis", folder), load(shared / "data/snli/snli_1.0_test.jsonl.gz")) < 0.66
