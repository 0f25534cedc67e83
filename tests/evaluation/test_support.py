"""The operating point, on rows whose true probabilities are known."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import roc_curve

from nli_dist import InputError
from nli_dist.evaluation.support import LabelledSupport, OperatingPoint, Support, fit_operating_point


def drawn(rows, seed, slope=0.7, bias=-0.5, dilution=1.6):
    rng = np.random.default_rng(seed)
    log_windows = np.log(rng.integers(1, 60, rows))
    support = Support(rng.normal(0, 3, rows) + log_windows, log_windows, np.zeros(rows))
    entailed = rng.random(rows) < expit(slope * (support.log_odds - dilution * log_windows) + bias)
    return LabelledSupport(support, np.ones(rows, int), entailed)


FITTED_ON = drawn(8000, 0)
POINT = fit_operating_point([FITTED_ON])


def test_the_fit_finds_the_true_calibration_for_short_and_long_documents():
    assert (POINT.slope, POINT.bias, POINT.dilution) == pytest.approx((0.7, -0.5, 1.6), abs=0.15)
    support, _, entailed = drawn(20_000, 1)
    for rows in (support.log_windows < 2, support.log_windows > 3.5):
        assert POINT.scores(support)[rows].mean() == pytest.approx(entailed[rows].mean(), abs=0.025)


def test_the_threshold_has_the_best_balanced_accuracy():
    scores, entailed = POINT.scores(FITTED_ON.support), FITTED_ON.entailed
    false_rate, true_rate, _ = roc_curve(entailed, scores)
    passed = scores >= POINT.threshold
    assert passed[entailed].mean() - passed[~entailed].mean() == pytest.approx(max(true_rate - false_rate), abs=1e-3)


def test_a_precision_holds_on_new_rows_at_the_recall_that_is_stated():
    strict, (support, _, entailed) = POINT.with_precision(0.9), drawn(40_000, 2)
    passed = strict.scores(support) >= strict.threshold
    assert entailed[passed].mean() > 0.9 and 0.9 <= strict.thresholds[0].precision < 0.91
    assert passed[entailed].mean() == pytest.approx(strict.thresholds[0].recall, abs=0.03)
    assert strict.thresholds[0].recall < POINT.thresholds[0].recall and POINT.with_precision(0.1) == POINT


def separable(each, unread=0):
    values = np.repeat([4.0, -4.0], each)
    claims = np.append(np.ones(2 * each, int), np.zeros(unread, int))
    return LabelledSupport(Support(values, 0 * values, 0 * values), claims, np.append(values > 0, [True] * unread) > 0)


def test_few_rows_promise_little_and_unread_rows_cost_recall():
    point = fit_operating_point([separable(12, unread=4)])
    assert (point.thresholds[0].precision, point.thresholds[0].recall) == pytest.approx((12 / 13, 12 / 16), abs=1e-4)
    with pytest.raises(InputError, match=r"No threshold reaches a precision of 95.0% .* highest is 92.3%"):
        point.with_precision(0.95)
    assert fit_operating_point([separable(9)]) is None
    for least, message in ((0.9, "no operating point"), (95, "from 0 to 1"), ("high", "from 0 to 1")):
        with pytest.raises(InputError, match=message):
            OperatingPoint().with_precision(least)


def test_a_small_set_counts_as_much_as_a_large_one_and_a_row_by_its_weakest_claim():
    assert fit_operating_point([drawn(8000, 0, bias=-1), drawn(800, 1, bias=1)]).bias == pytest.approx(0, abs=0.3)
    with_easy_claim = Support(*np.stack([FITTED_ON.support, np.tile([[40], [0], [0]], 8000)], 2).reshape(3, -1))
    assert fit_operating_point([FITTED_ON._replace(support=with_easy_claim, claims=np.full(8000, 2))]) == POINT


def test_no_point_lets_more_windows_raise_the_score():
    log_windows = np.log([1, 100, 1000])
    same_windows = Support(np.log(0.05 / 0.95) + log_windows, log_windows, np.zeros(3))
    fitted = fit_operating_point([drawn(2000, 4, dilution=0.3)])
    assert fitted.dilution == 1 and np.ptp(fitted.scores(same_windows)) < 1e-9
    assert OperatingPoint(dilution=0.3).scores(same_windows) == pytest.approx([0.05] * 3)


@pytest.mark.parametrize("slope", [0.5, 1, 3])
def test_text_without_the_claims_words_passes_only_if_the_model_is_sure_whatever_the_fit(slope):
    point, lowest_threshold = OperatingPoint(slope=slope, bias=1), expit(1 - 2)
    scores = point.scores(Support(logit([0.75, 0.95, 0.96]), np.zeros(3), np.full(3, 3.0)))
    assert (scores >= lowest_threshold).tolist() == [False, False, True]


def test_a_model_that_knows_nothing_does_not_support_unrelated_text():
    point = fit_operating_point([drawn(2000, 3, slope=0)])
    assert point.scores(Support(np.array([5.0]), np.zeros(1), np.array([3.0])))[0] < point.threshold
