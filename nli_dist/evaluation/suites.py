"""Turn a model's answers on a suite into its scores: each set's balanced accuracy, their mean, and the floors."""

from collections.abc import Iterable, Mapping
from statistics import fmean
from typing import NamedTuple

import numpy as np
from sklearn.metrics import roc_curve

from nli_dist.data.groups import shuffled_keys
from nli_dist.data.suites import Suite
from nli_dist.evaluation.balanced import ACCURACY, DIFFERENCE, Estimate, balanced_mean
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import Accuracy, BalancedDifference, Floors, Grouping, SuiteScores, SuiteSetScores
from nli_dist.text.artifacts import OVERLAP_THRESHOLD

COMMONEST = 0.5
"""The balanced accuracy of giving every row the same label."""
FOLDS = 5


class SetAnswers(NamedTuple):
    """What a suite's scores need to know of each row of one set. It takes 21 bytes a row."""

    keys: np.ndarray
    entailed: np.ndarray
    correct: np.ndarray
    overlap: np.ndarray
    truncated: np.ndarray
    answered: np.ndarray
    too_long: np.ndarray = np.zeros(0, bool)

    @staticmethod
    def of(scored: Scored) -> "SetAnswers":
        """Take the answers from a table that was scored as entailed or not."""
        entailed, overlap = scored.gold == scored.alignment.index("entailment"), scored.artifacts.overlap
        reading = scored.logits.cut_rows, scored.answered, scored.too_long
        return SetAnswers(scored.group_keys, entailed, scored.correct, overlap, *reading)

    @staticmethod
    def joined(parts: Iterable["SetAnswers"]) -> "SetAnswers":
        return SetAnswers(*map(np.concatenate, zip(*parts, strict=True)))


SuiteAnswers = Mapping[str, SetAnswers]


def suite_scores(suite: Suite, answers: SuiteAnswers, baseline: SuiteAnswers | None = None) -> SuiteScores:
    """Return a suite's scores. With another model's answers to the same rows as `baseline`, add the differences."""
    estimates = {name: Estimate.of(each.correct, each.entailed, each.keys, ACCURACY) for name, each in answers.items()}
    sets = {}
    for name, each in answers.items():
        rows, estimate = suite[name], estimates[name]
        groups = Grouping(n=len(estimate.keys), design_effect=estimate.design_effect)
        sets[name] = SuiteSetScores(
            n=len(each.keys),
            skipped=rows.unlabelled,
            bad_rows=rows.bad,
            truncated=int(each.truncated.sum()),
            unreadable=int((~each.answered).sum()),
            too_long=int(each.too_long.sum()),
            balanced_accuracy=estimate.value,
            interval=estimate.interval(),
            entailed=_accuracy(each.correct[each.entailed]),
            not_entailed=_accuracy(each.correct[~each.entailed]),
            floors=Floors(commonest=COMMONEST, overlap=overlap_floor(each.overlap, each.entailed, each.keys)),
            groups=groups if groups.n < len(each.keys) else None,
        )
    mean = Estimate.mean_of(list(estimates.values()))
    floors = Floors(commonest=COMMONEST, overlap=fmean(each.floors.overlap for each in sets.values()))
    scores = SuiteScores(mean=mean.value, interval=mean.interval(), floors=floors, sets=sets)
    if baseline is not None:
        scores.difference, by_set = differences(answers, baseline)
        for name, difference in by_set.items():
            scores.sets[name].difference = difference
    return scores


def differences(
    answers: SuiteAnswers, baseline: SuiteAnswers
) -> tuple[BalancedDifference, dict[str, BalancedDifference]]:
    """Return the paired difference from the baseline in the suite's mean, and in each of its sets."""
    estimates = {
        name: Estimate.of(each.correct.astype(np.int8) - baseline[name].correct, each.entailed, each.keys, DIFFERENCE)
        for name, each in answers.items()
    }
    mean = Estimate.mean_of(list(estimates.values()))
    return _difference(mean), {name: _difference(estimate) for name, estimate in estimates.items()}


def overlap_floor(overlap: np.ndarray, entailed: np.ndarray, keys: np.ndarray) -> float:
    """Return the balanced accuracy of calling a pair entailed if its word overlap is high.

    The groups are split into folds, and each fold is scored with the threshold that is best on the other folds. If those
    lack one of the two classes, it gets the fixed threshold of the `overlap` artifact.
    """
    folds, predicted = shuffled_keys(keys, 0) % FOLDS, overlap > OVERLAP_THRESHOLD
    for fold in np.unique(folds):
        fitted_on = folds != fold
        if len(np.unique(entailed[fitted_on])) == 2:
            false_rate, true_rate, thresholds = roc_curve(entailed[fitted_on], overlap[fitted_on])
            predicted[~fitted_on] = overlap[~fitted_on] >= thresholds[np.argmax(true_rate - false_rate)]
    return balanced_mean(predicted == entailed, entailed)


def _accuracy(correct: np.ndarray) -> Accuracy:
    return Accuracy(n=len(correct), accuracy=float(correct.mean()))


def _difference(estimate: Estimate) -> BalancedDifference:
    return BalancedDifference(
        balanced_accuracy=estimate.value, interval=estimate.interval(), p_value=estimate.p_value()
    )
