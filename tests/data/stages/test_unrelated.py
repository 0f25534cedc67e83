"""Derived rows with unrelated text, and the test that lets a model trained on them contradict in other words."""

import json

import pyarrow as pa
import pytest

import nli_dist
from nli_dist import InputError
from nli_dist.arguments.sets import InputSet
from nli_dist.config.schema import DebiasSection
from nli_dist.inference import debiasing
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.text.relevance import share, stems
from tests.support.checkers import ANSWERS, by_words, ruled, save_speller
from tests.support.jobs import local_job, run_here
from tests.support.own import two_way
from tests.support.tiny import write_rows

BOTH = {"data.augment": {"unrelated": 0.5, "distractors": 0.5}, "data.max_length": 64, "train.max_steps": 2}


def rows_by_kind(job):
    kinds = {None: [], "unrelated": [], "distractors": []}
    for row in pa.concat_tables(job.train.rows.shards).to_pylist():
        kinds[json.loads(row["derived"])].append(row)
    return kinds.values()


@pytest.mark.slow
def test_unrelated_rows_are_neutral_and_distractors_keep_the_label_whatever_a_teacher_says(recipe, trained, tmp_path):
    job = local_job(recipe, BOTH | {"output_dir": tmp_path, "train.teacher": trained()})
    own, unrelated, hidden = rows_by_kind(job)
    sources = {row["id"]: row for row in own}
    assert (len(own), len(unrelated), len(hidden), job.long.too_long) == (203, 102, 102, 0)
    assert all(row["hypothesis"] == sources[row["source_id"]]["hypothesis"] for row in unrelated + hidden)
    assert {row["label"] for row in unrelated} == {"neutral"}
    assert {row["premise"].count(".") > 1 for row in unrelated} == {True, False}
    for row in unrelated:
        assert all(share(stems(row["hypothesis"]), stems(part)) <= 0.25 for part in row["premise"].split("."))
    places = set()
    for row in hidden:
        source = sources[row["source_id"]]
        assert row["label"] == source["label"] and len(row["premise"]) > len(source["premise"])
        places.add(row["premise"][: row["premise"].index(source["premise"])].count("."))
    assert places >= {0, 1, 2}
    assert job.train.read(0)["labelled_by_rule"].to_pylist() == [0] * 203 + [1] * 204
    assert job.window > 40, "the model has learned to read windows of several sentences"


def test_with_two_labels_unrelated_rows_are_not_entailed_but_never_a_contradiction(recipe, tmp_path):
    data = {"train": two_way(tmp_path, 60, 0), "validation": 10, "augment": {"unrelated": 1}}
    _, unrelated, _ = rows_by_kind(local_job(recipe, {"output_dir": tmp_path / "a", "data": data}))
    assert {row["label"] for row in unrelated} == {"non-entailment"}
    for labels, message in (({"neutral": "-"}, "needs the label neutral"), ({"neutral": "odd"}, "needs NLI's labels")):
        with pytest.raises(InputError, match=message):
            plan_run(resolve_config(recipe, BOTH | {"output_dir": tmp_path / "b", "data.labels": labels}))


def test_a_set_on_one_subject_is_refused(recipe, tmp_path):
    rows = [
        {"premise": f"A man is running {n}.", "hypothesis": "A man is running.", "label": label}
        for n, label in enumerate(["entailment", "neutral", "contradiction"] * 2)
    ]
    with pytest.raises(InputError, match="found no unrelated text"):
        local_job(recipe, BOTH | {"output_dir": tmp_path / "a", "data.train": write_rows(tmp_path / "a.jsonl", rows)})


def knows_unrelated(premise, hypothesis):
    if "sank" in premise and hypothesis == "Rest helps.":
        return ANSWERS["contradiction"]
    return ANSWERS["entailment" if hypothesis in premise else "neutral"]


@pytest.mark.parametrize(
    ("rule", "rows", "passes"), [(knows_unrelated, 60, True), (by_words, 60, False), (knows_unrelated, 30, False)]
)
def test_only_a_model_that_passes_the_test_may_contradict_in_other_words(tmp_path, rule, rows, passes):
    model, facts = ruled(save_speller(tmp_path), rule, window=100), [f"{n}." for n in range(rows)]
    table = pa.table({"premise": facts, "hypothesis": facts, "label": ["entailment"] * rows})
    validation, settings = InputSet.of(table, None).load(), DebiasSection(calibrate=False)
    assert not debiasing.choose_and_score(model, settings, validation, {}).ignores_unrelated
    model.ignores_unrelated = debiasing.choose_and_score(
        model, settings, validation, {}, saw_unrelated=True
    ).ignores_unrelated
    assert model.ignores_unrelated == passes
    assert model.check("Rest helps.", "The ferry sank.")["claims"][0]["verdict"] == (
        "contradicted" if passes else "unsupported"
    )


@pytest.mark.slow
def test_the_result_of_that_test_is_saved_with_the_model_and_its_copies(recipe, process_group, tmp_path, monkeypatch):
    monkeypatch.setattr(debiasing, "ignores_unrelated", lambda *_: True)
    run_here(local_job(recipe, BOTH | {"output_dir": tmp_path / "a"}))
    run_here(local_job(recipe, {"output_dir": tmp_path / "b", "train.init_from": tmp_path / "a", "train.max_steps": 0}))
    assert all(nli_dist.load_model(tmp_path / name).ignores_unrelated for name in "ab")
    assert not nli_dist.load_model(
        tmp_path / "a", labels={"neutral": "contradiction", "contradiction": "neutral"}
    ).ignores_unrelated
