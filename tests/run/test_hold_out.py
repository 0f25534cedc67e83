"""The hold-out, the checks of a validation set, and the defaults that depend on the size of the data."""

import logging
from collections import Counter

import pytest

from nli_dist import InputError
from nli_dist.config.schema import TrainSection
from nli_dist.data.synthetic import generate
from nli_dist.evaluation.debias import default_budget
from nli_dist.labels import NLI
from nli_dist.run.checks import check_before_training
from nli_dist.run.hold_out import default_size
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.training.schedule import Schedule
from tests.support.claims import crossed_claims, fixed_claims, repeated_claims
from tests.support.jobs import local_job, run_here
from tests.support.tiny import write_rows


@pytest.fixture
def plan(encoders, tmp_path):
    def plan(train, **data):
        settings = {"encoder": encoders("bert"), "output_dir": str(tmp_path / "run"), "data": {"train": train, **data}}
        return plan_run(resolve_config(settings, []))

    return plan


def column(name, *sets):
    return [value for rows in sets for table in rows.shards for value in table[name].to_pylist()]


def distinct(name, labels):
    return [
        {"premise": f"{name} {n}", "hypothesis": f"of {name} {n}", "label": label} for n, label in enumerate(labels)
    ]


def notices(plan, caplog):
    with caplog.at_level(logging.WARNING, "nli_dist"):
        check_before_training(plan)
    return [text for text in caplog.messages if "validation" in text or "test set" in text]


@pytest.mark.parametrize("rows", [repeated_claims(), crossed_claims()], ids=["claims repeat", "both texts repeat"])
def test_no_repeated_claim_is_on_both_sides_and_no_row_is_lost(plan, rows):
    sets = plan(rows).sets
    assert not set(column("hypothesis", sets.validation)) & set(column("hypothesis", *sets.train.sets))
    assert len(sets.validation) + sum(sets.train.sizes) == len(rows)
    assert len(sets.validation) == pytest.approx(len(rows) / 5, rel=0.05)
    for label, count in Counter(row["label"] for row in rows).items():
        assert sets.validation.label_counts[label] == pytest.approx(count / 5, rel=0.08)


def test_where_claims_are_too_few_to_hold_out_the_run_says_what_is_shared(plan, caplog):
    planned = plan(fixed_claims())
    assert not set(column("premise", planned.sets.validation)) & set(column("premise", *planned.sets.train.sets))
    (notice,) = notices(planned, caplog)
    assert notice.startswith("100% of the validation rows have a hypothesis that is in the training rows too")


def test_a_named_column_keeps_its_groups_whole(plan):
    rows = [row | {"doc": n % 40} for n, row in enumerate(distinct("a", NLI * 200))]
    sets = plan(rows, columns={"group": "doc"}).sets
    held = {int(text.split()[1]) % 40 for text in column("premise", sets.validation)}
    assert len(held) == 8 and len(sets.validation) == 8 * 15


def test_the_hold_out_has_the_mix_of_three_way_and_two_way_sets(plan):
    three, two = distinct("three", NLI * 170), distinct("two", ["entailment", "non-entailment"] * 5000)
    held = plan([{"path": three}, {"path": two}]).sets.validation
    assert held.label_counts == {"entailment": 517, "non-entailment": 500, "neutral": 17, "contradiction": 17}
    assert Counter(text.split()[0] for text in column("premise", held)) == {"three": 51, "two": 1000}


def test_one_stray_label_changes_nothing_and_stays_in_training(plan):
    sets = plan(distinct("a", ["entailment", "non-entailment"] * 500 + ["neutral"])).sets
    assert sets.validation.label_counts == {"entailment": 100, "non-entailment": 100}
    assert sets.train.label_counts["neutral"] == 1


@pytest.mark.parametrize(("repeats", "expected"), [((1, 0.1), (200, 200)), ((2, 1), (183, 917)), ((50, 1), (200, 900))])
def test_the_hold_out_follows_repeats_but_takes_no_more_than_a_fifth_of_a_set(plan, repeats, expected):
    sets = distinct("own", NLI[:2] * 500), distinct("general", NLI[:2] * 5000)
    held = plan([{"path": rows, "repeat": repeat} for rows, repeat in zip(sets, repeats, strict=True)]).sets.validation
    assert Counter(text.split()[0] for text in column("premise", held)) == dict(
        zip(("own", "general"), expected, strict=True)
    )


def test_a_validation_file_that_was_trained_on_is_refused_however_it_is_disguised(plan, tmp_path, caplog):
    train, new = distinct("a", NLI * 100), distinct("b", NLI * 30)
    copies = [row | {"premise": f"{row['premise'].upper()} .", "label": "neutral"} for row in reversed(train)]
    with pytest.raises(InputError, match=r"20 of the 110 rows of data\.validation are training rows too"):
        plan(train, validation=write_rows(tmp_path / "dev.jsonl", new + copies[:20]))
    planned = plan(train, validation=new + copies[:2], test={"old": copies})
    assert [text.partition(" that")[0] for text in notices(planned, caplog)] == [
        "The validation set has 2 rows (of 92)",
        "The test set old has 300 rows (of 300)",
    ]


@pytest.mark.slow
def test_validation_on_repeated_claims_agrees_with_a_test_set_of_new_claims(encoders, process_group, tmp_path):
    """The model learns its training claims by heart, which shows in a hold-out that ignores them."""

    def scores(name, **columns):
        rows = [row | {"n": n} for n, row in enumerate(repeated_claims())]
        test = {"path": repeated_claims(50, seed=1), "columns": {"group": None}}
        data = {"train": rows, "test": {"new": test}, "columns": columns}
        train = {"lr": 1e-2, "epochs": 5, "batch_size": 64, "dropout": 0}
        recipe = {"encoder": encoders("bert"), "data": data, "train": train, "output_dir": str(tmp_path / name)}
        sets = run_here(local_job(recipe, []))["sets"]
        return sets["validation"]["accuracy"], sets["new"]["interval"]

    accuracy, (low, high) = scores("grouped")
    assert low <= accuracy <= high
    accuracy, (_, high) = scores("rows apart", group="n")
    assert accuracy > high


@pytest.mark.parametrize(("rows", "held"), [(3, 1), (2000, 400), (7000, 1000), (50_000, 5000), (500_000, 10_000)])
def test_a_small_corpus_holds_out_a_larger_share(rows, held):
    assert default_size(rows) == held


@pytest.mark.parametrize(
    ("rows", "validation", "steps", "warmup", "gap"),
    [
        (1600, 400, 75, 7, 19),
        (5200, 171, 246, 24, 25),
        (500_000, 10_000, 23_439, 1000, 1000),
        (640, 10_000, 30, 3, 469),
    ],
)
def test_the_default_warm_up_and_evaluations_follow_the_length_of_the_run(rows, validation, steps, warmup, gap):
    schedule = Schedule(TrainSection(), rows, validation)
    assert (schedule.steps, schedule.warmup_steps, schedule.eval_every) == (steps, warmup, gap)
    assert schedule.lr(warmup + 1) == TrainSection().lr


def test_the_default_budget_is_several_rows_of_a_small_set_and_half_a_point_of_a_large_one():
    assert 3 < default_budget(171) * 171 < 4 and default_budget(2500) == default_budget(10_000) == 0.005


def test_a_short_run_is_evaluated_several_times_by_default(encoders, process_group, tmp_path):
    recipe = {"encoder": encoders("bert"), "data": {"train": generate(400, 0)}, "train": {"batch_size": 32}}
    job = local_job(recipe, {"output_dir": tmp_path})
    run_here(job)
    assert len(job.folder.evaluations.read()) >= 4
