import numpy as np
import pyarrow as pa
import pytest

from nli_dist import InputError
from nli_dist.commands.promote.gate import PairedScores, majority_check, minimum_check
from nli_dist.data.groups import GROUP_KEY
from nli_dist.evaluation.debias import Logits
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.tally import Tally
from nli_dist.labels import BINARY, align
from tests.support.scores import set_scores


def answers(gold, correct, hard=None, groups=None):
    """A two-way model that is right where `correct` says. Its expert is right on all but the `hard` rows."""
    keys = np.arange(len(gold)) if groups is None else groups
    texts = {"premise": ["a"] * len(gold), "hypothesis": ["b"] * len(gold)}
    table = pa.table(texts | {"label": np.array(BINARY)[gold], GROUP_KEY: keys})
    sure = 0.1 + 0.8 * np.eye(2)[np.where(correct, gold, 1 - gold)]
    return Scored(
        table,
        Logits(np.log(sure)),
        sure,
        align(BINARY, BINARY),
        hard=hard,
        expert_correct=None if hard is None else ~hard,
    )


def decide(gold, hard, champion, candidate, groups=None):
    found = PairedScores()
    found.add(answers(gold, champion, hard, groups), answers(gold, candidate, hard, groups))
    return {check.name.removeprefix("set: "): check.passed for check in found.checks("set", margin=0.02)}


@pytest.mark.parametrize(
    ("rows", "broken", "fixed", "passed"),
    [
        (10_000, 300, 200, [True, True]),  # 1 point down, 10 up on the hard rows
        (10_000, 500, 200, [True, False]),  # 3 points down
        (500, 15, 10, [True, False]),  # 1 point down, but too few rows to show that it is not 2
        (10_000, 50, 0, [False, True]),
        (10_000, 0, 0, [False, True]),  # a tie is not better
    ],
)
def test_a_candidate_must_be_more_robust_and_provably_about_as_accurate(rows, broken, fixed, passed):
    """The champion is right on the easy four fifths of the rows. The candidate breaks some of those and fixes hard ones."""
    hard = np.arange(rows) >= rows * 0.8
    candidate = ~hard
    candidate[:broken], candidate[rows - fixed :] = False, True
    checks = decide(np.arange(rows) % 2, hard, ~hard, candidate)
    assert checks == dict(zip(["better robust accuracy", "accuracy within 2 points"], passed, strict=True))


def test_where_the_shortcut_does_not_work_the_more_accurate_model_wins():
    """As on HANS: the champion says entailment to all, and the expert's errors are mostly the entailed rows."""
    number = np.arange(3000)
    gold, hard = number % 2, np.where(number % 2, number % 20 == 1, number % 20 > 0)
    champion, candidate = gold == 0, number % 3 > 0
    assert champion[hard].mean() + champion.mean() > candidate[hard].mean() + candidate.mean()
    assert decide(gold, hard, champion, candidate) == {"better accuracy": True, "accuracy within 2 points": True}
    assert not decide(gold, hard, candidate, champion)["better accuracy"]


def test_a_hard_subset_that_is_a_rare_label_does_not_decide_and_that_label_must_not_be_lost():
    number = np.arange(10_000)
    gold = (number < 400).astype(int)
    never, sometimes = gold == 0, (number < 100) | (number >= 550)
    assert decide(gold, gold == 1, never, sometimes) == {"better accuracy": False, "accuracy within 2 points": True}
    assert decide(gold, gold == 1, sometimes, never)["still gives non-entailment"] is False


def test_a_handful_of_hard_rows_does_not_decide():
    number = np.arange(2000)
    hard, champion = number < 10, number % 10 < 8
    candidate = (champion & (number < 1985)) | hard
    assert candidate.sum() < champion.sum() and not decide(number % 2, hard, champion, candidate)["better accuracy"]


def test_a_handful_of_rows_cannot_show_that_nothing_is_lost():
    number = np.arange(10)
    assert not decide(number % 2, number < 3, number > 1, number > 0)["accuracy within 2 points"]


def test_copies_of_a_few_rows_do_not_narrow_the_interval():
    number = np.arange(4000)
    champion, candidate = number >= 600, (number < 600) | (number >= 1100)
    arguments = number % 2, number < 0, champion, candidate
    assert all(decide(*arguments).values()) and not decide(*arguments, number // 100)["accuracy within 2 points"]


@pytest.mark.parametrize(("right", "passed"), [(600, False), (620, False), (640, True)])
def test_a_first_champion_must_beat_the_commonest_label_beyond_chance(right, passed):
    """The one-sided binomial test against 60% of 1,000 gives p = 0.10 for 620 rows, and 0.005 for 640."""
    tally = Tally(align(BINARY, BINARY))
    tally.add(answers((np.arange(1000) % 5 < 2).astype(int), np.arange(1000) < right))
    check = majority_check("set", tally.scores())
    assert (
        check.passed == passed
        and check.evidence.startswith(f"{right / 1000:.2%} (95% interval")
        and "60.00%" in check.evidence
    )


def test_minimums_name_sets_and_slices():
    parts = {"conflicting": {"n": 5, "accuracy": 0.4}, "aligned": {"n": 0, "accuracy": None}}
    negation = {"n": 5, "accuracy": 0.4, "aligned_label": "contradiction", **parts}
    slices = {"genre": {"fiction": {"n": 4, "accuracy": 0.25, "labels": {}}}}
    sets = {"snli_1.0": set_scores(accuracy=0.8, artifacts={"negation": negation}, slices=slices)}
    assert minimum_check(sets, "snli_1.0.worst_slice", 0.3).values["score"] == 0.25
    assert minimum_check(sets, "snli_1.0", 0.8).passed
    assert not minimum_check(sets, "snli_1.0.artifacts.negation.conflicting", 0.5).passed
    assert not minimum_check(sets, "snli_1.0.artifacts.negation.aligned", 0).passed
    for path, message in (
        ("snli_1.0.artifact", "Did you mean 'artifacts'"),
        ("snli_1.0.artifacts", "not one score"),
        ("snli_1.0.n", "not one score"),
    ):
        with pytest.raises(InputError, match=message):
            minimum_check(sets, path, 0.5)
