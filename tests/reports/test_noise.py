"""A choice that a small validation set cannot support is called so."""

import pytest

from nli_dist.commands.tune.command import within_noise
from nli_dist.commands.tune.suggest import Trial
from nli_dist.evaluation.debias import Debias
from nli_dist.evaluation.intervals import wilson
from nli_dist.evaluation.scores import Evaluation
from nli_dist.reports.notes import set_notes
from tests.support.scores import set_scores


def run(times):
    """171 validation rows with 31 hard ones, or so many `times` that. Debiasing takes the hard ones from 10 right to 13."""
    validation = set_scores(
        n=171 * times,
        accuracy=120 / 171,
        interval=wilson(120 * times, 171 * times),
        hard={"n": 31 * times, "accuracy": 13 / 31},
        frontier={"none": [{"strength": 0, "accuracy": 120 / 171, "hard_accuracy": 10 / 31}]},
    )
    train = {"n": 1500, "skipped": 0, "bad_rows": 0, "truncated": 0}
    return Evaluation(method="baseline", debias=Debias("expert", 0.3), sets={"validation": validation}, train=train)


@pytest.mark.parametrize(("times", "ties"), [(1, (0, 2)), (100, ())])
def test_a_search_names_the_trials_that_it_cannot_tell_from_the_best(times, ties):
    trials = [Trial(number=n, params={}, score=score) for n, score in enumerate([0.52, 0.56, 0.48, 0.4, None])]
    assert within_noise(trials, trials[1], run(times), "robust_accuracy") == ties


def test_a_run_says_when_its_debiasing_gains_less_than_the_noise():
    (note,) = set_notes(run(1))
    assert "(expert at 0.3) changes the accuracy on 31 hard rows by +9.7 points, which is within noise" in note
    assert set_notes(run(100)) == []
