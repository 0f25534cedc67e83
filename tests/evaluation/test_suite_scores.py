"""A suite's statistics, against scikit-learn, a bootstrap over groups, and simulated truths."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import balanced_accuracy_score

from nli_dist.commands.promote.suites import suite_checks
from nli_dist.commands.tune.command import within_noise
from nli_dist.commands.tune.suggest import Trial
from nli_dist.data.groups import shuffled_keys
from nli_dist.errors import InputError
from nli_dist.evaluation.balanced import ACCURACY, DIFFERENCE, Estimate
from nli_dist.evaluation.score_paths import by_path, floors_at, score_at
from nli_dist.evaluation.scores import Evaluation
from nli_dist.evaluation.suites import SetAnswers, overlap_floor, suite_scores
from tests.support.scores import set_scores


def answers(keys, entailed, correct):
    nothing = np.zeros(len(keys), bool)
    return SetAnswers(keys.astype(np.uint64), entailed, correct, np.zeros(len(keys)), nothing, ~nothing)


def scored(sets, baseline=None):
    return suite_scores(dict.fromkeys(sets, SimpleNamespace(unlabelled=0, bad=0)), sets, baseline)


def two_models(rng, groups, size, share, first_key=0, gain=1.0):
    """Answer the same rows twice. A model is better on some groups than on others, and is right on 60% of the rows."""
    keys = first_key + np.repeat(np.arange(groups), size)
    entailed, skills = rng.random(len(keys)) < share, rng.beta(1.5, 1, (2, groups)).repeat(size, axis=1)
    return [answers(keys, entailed, rng.random(len(keys)) < skill) for skill in (skills[0], skills[1] ** (1 / gain))]


def bootstrap(rng, before, after, count=4000):
    """Return both models' balanced accuracy on resamples of a set's groups."""
    _, group = np.unique(after.keys, return_inverse=True)
    weights = rng.multinomial(group.max() + 1, np.full(group.max() + 1, 1 / (group.max() + 1)), count)[:, group]
    classes = after.entailed, ~after.entailed
    return np.array(
        [sum(weights @ (each.correct & c) / (weights @ c) for c in classes) / 2 for each in (before, after)]
    )


def test_scores_intervals_and_p_values_agree_with_scikit_learn_and_a_bootstrap():
    rng = np.random.default_rng(0)
    shapes = {"rows": (500, 1, 0.5), "documents": (100, 8, 0.25, 1000), "pairs": (300, 2, 0.7, 2000)}
    pairs = {name: two_models(rng, *shape, gain=1.2) for name, shape in shapes.items()}
    scores = scored({name: pair[1] for name, pair in pairs.items()}, {name: pair[0] for name, pair in pairs.items()})
    exact = {
        name: np.array([balanced_accuracy_score(each.entailed, each.entailed == each.correct) for each in pair])
        for name, pair in pairs.items()
    }
    resampled = {name: bootstrap(rng, *pair) for name, pair in pairs.items()}
    cases = [(scores.sets[name], exact[name], resampled[name]) for name in pairs]
    for found, values, draws in [*cases, (scores, sum(exact.values()) / 3, sum(resampled.values()) / 3)]:
        change, changes = found.difference, draws[1] - draws[0]
        assert (found.balanced_accuracy, change.balanced_accuracy) == pytest.approx((values[1], values[1] - values[0]))
        assert found.interval == pytest.approx(np.quantile(draws[1], [0.025, 0.975]), abs=0.005)
        assert change.interval == pytest.approx(np.quantile(changes, [0.025, 0.975]), abs=0.006)
        assert change.p_value == pytest.approx(2 * min((changes < 0).mean(), (changes > 0).mean()), abs=0.04)
    assert scores.sets["rows"].groups is None and scores.sets["documents"].groups.design_effect > 1.8


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "size"), [(12, 20), (40, 1)])
def test_intervals_cover_the_truth_and_equal_models_are_rarely_told_apart(groups, size):
    rng, covered, told_apart = np.random.default_rng(1), [], []
    for _ in range(300):
        pairs = [two_models(rng, groups, size, 0.4, first_key) for first_key in (0, 1000)]
        low, high = Estimate.mean_of(
            [Estimate.of(b.correct, b.entailed, b.keys, ACCURACY) for _, b in pairs]
        ).interval()
        changes = [Estimate.of(b.correct.astype(int) - a.correct, b.entailed, b.keys, DIFFERENCE) for a, b in pairs]
        change = Estimate.mean_of(changes)
        covered.append(low <= 0.6 <= high)
        told_apart.append(change.p_value() < 0.05)
        assert told_apart[-1] != (change.interval()[0] <= 0 <= change.interval()[1])
    assert 0.92 < np.mean(covered) < 0.995 and 0.005 < np.mean(told_apart) < 0.08


def test_a_copy_of_a_set_does_not_narrow_the_interval_and_a_few_rows_prove_nothing():
    one = two_models(np.random.default_rng(2), 200, 2, 0.5)[0]
    assert scored({"a": one, "b": one}).interval == pytest.approx(scored({"a": one}).interval, abs=0.001)
    entailed = np.arange(4) < 2
    right, wrong = (answers(np.arange(4), entailed, np.full(4, value)) for value in (True, False))
    scores = scored({"a": right}, {"a": wrong})
    assert scores.mean == 1 and scores.interval[0] < 0.5 and scores.difference.p_value > 0.125  # The sign test's.


def test_the_overlap_threshold_is_fitted_on_other_groups():
    rng = np.random.default_rng(3)
    keys, entailed = np.repeat(np.arange(60, dtype=np.uint64), 3), rng.random(180) < 0.3
    overlap, folds, said = rng.random(180) * 0.4 + 0.15 * entailed, shuffled_keys(keys, 0) % 5, np.zeros(180, bool)
    for fold in range(5):
        values, gold = overlap[folds != fold], entailed[folds != fold]
        best = max(sorted(values)[::-1], key=lambda t: (values[gold] >= t).mean() - (values[~gold] >= t).mean())
        said[folds == fold] = overlap[folds == fold] >= best
    assert overlap_floor(overlap, entailed, keys) == pytest.approx(balanced_accuracy_score(entailed, said))
    assert overlap_floor(overlap, entailed, np.zeros(180, np.uint64)) == 0.5, "one group gets the fixed threshold"
    on_noise = [overlap_floor(rng.random(40), np.arange(40) < 20, np.arange(40, dtype=np.uint64)) for _ in range(40)]
    assert np.mean(on_noise) == pytest.approx(0.5, abs=0.04), "a threshold tuned on the same rows would give 0.6"


def changed(fixed, broken, first_key):
    """Return two models' answers to 1,000 rows, of which the second fixes and breaks these numbers."""
    row = np.arange(1000)
    return [answers(first_key + row, row % 2 == 0, correct) for correct in (row >= fixed, row < 1000 - broken)]


def failures(changes, margin=0.02, must_gain=True, allow_worse_sets=False):
    pairs = {f"set{n}": changed(*change, 1000 * n) for n, change in enumerate(changes)}
    scores = scored({name: pair[1] for name, pair in pairs.items()}, {name: pair[0] for name, pair in pairs.items()})
    checks = suite_checks("s", scores, margin, must_gain=must_gain, allow_worse_sets=allow_worse_sets)
    return [check.name.removeprefix("suite s: ") for check in checks if not check.passed]


def test_the_gate_refuses_a_worse_set_and_allows_for_the_number_of_sets():
    worse, gain = ["no set is significantly worse"], (200, 0)
    assert failures([gain, (40, 100)]) == worse and failures([gain, (40, 100)], allow_worse_sets=True) == []
    # The sign test gives this set p = 0.019, which is significant among two sets and not among five.
    assert failures([gain, (40, 65)]) == worse and failures([gain] * 4 + [(40, 65)]) == []
    assert failures([(10, 10)] * 2) == ["better mean"] and failures([(10, 12)] * 2, must_gain=False) == []
    assert failures([(90, 110)] * 3, must_gain=False) == ["mean within 2 points"]


def test_paths_name_a_suites_mean_and_its_sets():
    suite = scored({"a.b": changed(100, 0, 0)[0], "mean": changed(300, 0, 1000)[0]})
    scores = by_path({"dev": set_scores(accuracy=0.25)}, {"dev": suite, "far": suite})
    paths = {"dev": 0.25, "suites.dev": 0.8, "far": 0.8, "far.mean": 0.8, "far.a.b": 0.9, "suites.far.sets.mean": 0.7}
    assert {path: score_at(scores, path) for path in paths} == pytest.approx(paths)
    assert [path for path in [*paths, "far.a.b.entailed"] if not floors_at(scores, path)] == ["dev", "far.a.b.entailed"]
    with pytest.raises(InputError, match=r"no score 'far\.c'"):
        score_at(scores, "far.c")


def test_a_search_by_a_suite_names_the_trials_within_its_interval():
    suite = scored({"a": changed(200, 0, 0)[0]})
    run = Evaluation(method="", debias={}, sets={}, suites={"validation": suite})
    trials = [Trial(number=n, params={}, score=score) for n, score in enumerate([0.8, 0.79, 0.77])]
    assert within_noise(trials, trials[0], run, "suite") == (1,)
