import random

import numpy as np
import pytest

from nli_dist.config.reading import ReadOptions
from nli_dist.data.cache import Cache
from nli_dist.data.corpus import label_indices
from nli_dist.data.generated import generate
from nli_dist.data.rows import load_rows
from nli_dist.data.sources import resolve
from nli_dist.labels import NLI, align
from nli_dist.models.experts import is_hard
from nli_dist.models.fitting import fit_expert, fit_folds, out_of_fold_predictor, predictor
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


def test_hard_rows_are_those_under_035_after_merging():
    expert = np.log([[0.34, 0.33, 0.33], [0.36, 0.32, 0.32], [0.7, 0.2, 0.1]])
    assert is_hard(expert, np.array([0, 0, 1])).tolist() == [True, False, True]
    assert is_hard(expert, np.array([1, 1, 1]), [0, 1, 1]).tolist() == [False, False, True]


@pytest.mark.slow
def test_the_hypothesis_expert_scores_about_64_on_snli(shared):
    folder = fit_expert("hypothesis", load(shared / "data/snli/train.parquet"), NLI, 0, Cache.at())
    assert 0.63 < accuracy(predictor("hypothesis", folder), load(shared / "data/snli/snli_1.0_test.jsonl.gz")) < 0.66
