"""Intervals and tests on rows that come in groups."""

import numpy as np
import pytest
from scipy import stats

from nli_dist.evaluation.intervals import Paired, accuracy_interval, design_effect, group_numbers, wilson
from nli_dist.evaluation.significance import binomial_p_value


def grouped_answers(rng, groups, size):
    """Each group has an accuracy of its own, and these average 0.6."""
    numbers = np.repeat(np.arange(groups), rng.integers(1, 2 * size, groups))
    return rng.random(len(numbers)) < rng.beta(0.9, 0.6, groups)[numbers], numbers


def test_independent_rows_get_wilsons_interval_and_the_exact_tests():
    correct, alone = np.arange(263) < 81, np.arange(263)
    assert accuracy_interval(correct, alone) == wilson(81, 263)
    assert binomial_p_value(81, 263, 0.25) == pytest.approx(stats.binomtest(81, 263, 0.25, "greater").pvalue)
    assert Paired.of(correct, alone >= 30, alone).p_value() == pytest.approx(stats.binomtest(30, 212).pvalue)


def test_copies_of_rows_add_nothing():
    rng = np.random.default_rng(0)
    first, second, alone = rng.random(500) < 0.6, rng.random(500) < 0.68, np.arange(500)
    copied = [np.repeat(each, 10) for each in (first, second, alone)]
    assert design_effect(copied[0] - first.mean(), copied[2]) == pytest.approx(10)
    assert accuracy_interval(copied[0], copied[2]) == pytest.approx(accuracy_interval(first, alone), abs=3e-4)
    once, often = Paired.of(first, second, alone), Paired.of(*copied)
    assert often.p_value() == pytest.approx(once.p_value())
    assert often.interval() == pytest.approx(once.interval(), abs=1e-3)


@pytest.mark.parametrize("groups", [12, 230])
def test_the_interval_covers_the_truth_where_one_for_rows_does_not(groups):
    rng, hits = np.random.default_rng(0), []
    for _ in range(500):
        correct, numbers = grouped_answers(rng, groups, 8)
        bounds = accuracy_interval(correct, numbers), wilson(correct.sum(), len(correct))
        hits.append([low <= 0.6 <= high for low, high in bounds])
    by_group, by_row = np.mean(hits, 0)
    assert 0.92 <= by_group <= 0.98 and by_row < 0.75


def test_two_equal_models_seldom_differ_significantly():
    rng, false_alarms = np.random.default_rng(0), []
    for _ in range(300):
        first, numbers = grouped_answers(rng, 60, 8)
        second = rng.random(len(numbers)) < rng.beta(0.9, 0.6, 60)[numbers]
        false_alarms.append(
            [Paired.of(first, second, keys).p_value() < 0.05 for keys in (numbers, np.arange(len(first)))]
        )
    by_group, by_row = np.mean(false_alarms, 0)
    assert by_group <= 0.07 and by_row > 0.2


def test_the_paired_interval_equals_resampling_groups():
    rng = np.random.default_rng(0)
    first, numbers = grouped_answers(rng, 230, 8)
    second = rng.random(len(numbers)) < rng.beta(0.9, 0.6, 230)[numbers]
    totals = np.bincount(numbers, second.astype(int) - first), np.bincount(numbers)
    expected = stats.bootstrap(
        totals, lambda net, rows, axis: net.sum(axis) / rows.sum(axis), paired=True, method="percentile", rng=rng
    )
    assert Paired.of(first, second, numbers).interval() == pytest.approx(tuple(expected.confidence_interval), abs=0.004)


def test_a_set_that_is_all_right_is_worth_its_groups():
    assert accuracy_interval(np.ones(200, bool), np.arange(200) // 10) == wilson(20, 20)


def test_with_only_a_few_groups_the_rows_stand_alone():
    assert group_numbers(np.array([7, 7, 9, 9])).tolist() == [0, 1, 2, 3]
    assert group_numbers(np.array([7, 7, 9, 1, 2, 3])).tolist() == [3, 3, 4, 0, 1, 2]
