import numpy as np
import pytest

from nli_dist import InputError
from nli_dist.commands.promote.gate import Duel, minimum_check
from tests.support.scores import set_scores


def duel(rows, broken, fixed):
    """The champion is right on the easy four fifths of the rows. The candidate breaks some of those and fixes hard ones."""
    hard = np.arange(rows) >= rows * 0.8
    candidate = ~hard
    candidate[:broken], candidate[rows - fixed :] = False, True
    found = Duel()
    found.add(~hard, candidate, hard, np.arange(rows))
    return [check.passed for check in found.checks("set", margin=0.02)]


@pytest.mark.parametrize(
    ("rows", "broken", "fixed", "passed"),
    [
        (10_000, 300, 200, [True, True]),  # 1 point down, 10 up on the hard rows
        (10_000, 500, 200, [True, False]),  # 3 points down
        (100, 3, 2, [True, False]),  # 1 point down, but too few rows to show that it is not 2
        (10_000, 50, 0, [False, True]),
        (10_000, 0, 0, [False, True]),  # a tie is not better
    ],
)
def test_a_candidate_must_be_more_robust_and_provably_about_as_accurate(rows, broken, fixed, passed):
    assert duel(rows, broken, fixed) == passed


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
