"""Scoring a set alone, in shares, and in a task gives the same scores as the run did."""

import json
import pickle

import pytest

import nli_dist
from nli_dist.arguments.sets import InputSet
from nli_dist.config.read_options import ReadOptions
from nli_dist.config.schema import DebiasSection
from nli_dist.data.suites import load_suite
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.debiasing import choose_and_score
from nli_dist.inference.scoring import score_rows, score_sets
from nli_dist.io.cache import Cache
from nli_dist.io.readers.suites import resolve_suite
from tests.support.suites import write_suite
from tests.support.threads import on_threads


@pytest.fixture
def sets(recipe):
    return [InputSet.of(data, None).load() for data in (recipe["data"]["validation"], recipe["data"]["test"]["test"])]


@pytest.mark.slow
def test_a_saved_model_is_scored_under_any_rule_without_workers(trained, sets):
    folder, (validation, test) = trained("method.name=ldcrn"), sets
    model, stored = nli_dist.load_model(folder), json.loads((folder / "metrics.json").read_text())
    chosen = choose_and_score(model, DebiasSection(), validation, {"test": test})
    assert chosen.metrics() == {key: stored[key] for key in ("debias", "temperature", "sets")}

    other = choose_and_score(model, DebiasSection(rule="expert", strength=0.77), validation, {})
    assert (other.debias, model.debias, model.temperature) == (
        Debias("expert", 0.77),
        chosen.debias,
        chosen.temperature,
    )
    scores = other.sets
    (point,) = (point for point in scores["validation"].frontier["expert"] if point.strength == 0.77)
    assert scores["validation"].accuracy == point.accuracy != stored["sets"]["validation"]["accuracy"]

    in_task = pickle.loads(
        pickle.dumps(score_sets(nli_dist.load_model(folder), {"test": test}, stress_rows=7)["test"])
    ).model_dump()
    assert in_task.pop("stress")["negation"]["n"] == 7 and in_task == stored["sets"]["test"]


@pytest.mark.slow
def test_workers_count_every_row_once_even_if_one_has_no_row(trained, sets, tmp_path):
    model, (validation, test) = nli_dist.load_model(trained()), sets
    suite = load_suite(resolve_suite(write_suite(tmp_path / "suite")), ReadOptions(), Cache.at())
    suites = dict.fromkeys(["validation", "far"], suite)

    def score(workers):
        return choose_and_score(
            model, DebiasSection(rule="expert"), validation, {"test": test}, 2, workers, suites=suites
        )

    alone = choose_and_score(model, DebiasSection(rule="expert"), validation, {"test": test}, 2, suites=suites)
    counted = {"n", "confusion", "hard", "frontier", "stress", "artifacts"}
    for chosen in on_threads(3, score):
        assert (chosen.debias, chosen.temperature) == (alone.debias, alone.temperature)
        for name, scores in alone.sets.items():
            assert chosen.sets[name].model_dump(include=counted) == scores.model_dump(include=counted)
        for found in chosen.suites.values():
            expected = alone.suites["far"]
            assert (found.mean, found.floors, found.n) == (expected.mean, expected.floors, expected.n)
            assert found.interval == pytest.approx(expected.interval)


def test_the_work_and_its_results_can_be_sent_to_other_processes(trained, sets):
    model, tables = nli_dist.load_model(trained()), list(sets[1].shards)

    def pool(work, tables):
        return (pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(work))(model, table))) for table in tables)

    (there,), (here,) = score_rows(model, tables, pool=pool), score_rows(model, tables)
    assert there.table == here.table and (there.probabilities == here.probabilities).all()
