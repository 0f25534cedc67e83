"""Choose a trained model's debiasing and calibration on validation data, and score every set with them."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, replace
from itertools import chain
from statistics import fmean
from typing import Any

import numpy as np

from nli_dist.config.schema import VALIDATION, DebiasSection
from nli_dist.data.rows import Rows
from nli_dist.data.suites import Suite
from nli_dist.evaluation.balanced import balanced_mean
from nli_dist.evaluation.calibration import Temperatures, fit_temperatures
from nli_dist.evaluation.debias import Debias, Frontier, Logits
from nli_dist.evaluation.scored import Scored, scoring_alignment
from nli_dist.evaluation.scores import SetScores, SuiteScores
from nli_dist.evaluation.suites import differences, suite_scores
from nli_dist.evaluation.support import OperatingPoint
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.operating_point import fit_on
from nli_dist.inference.saved import Card
from nli_dist.inference.scoring import ALONE, Workers, score_rows, score_sets, sum_scores
from nli_dist.inference.suites import gather_answers, score_suites, score_two_way
from nli_dist.inference.unrelated import ignores_unrelated
from nli_dist.labels import NLI, is_nli


@dataclass(frozen=True)
class DebiasChoice:
    """The debiasing and temperatures that were chosen on validation data, and the scores of every set with them."""

    debias: Debias
    temperatures: Temperatures
    operating_point: OperatingPoint | None
    sets: dict[str, SetScores]
    suites: dict[str, SuiteScores]
    ignores_unrelated: bool

    @property
    def temperature(self) -> float:
        return self.temperatures.at(self.debias)

    def on(self, card: Card) -> Card:
        """Return a copy of the model card with this debiasing and this calibration."""
        calibrated = card.calibrated(self.debias, self.temperatures)
        found = {"operating_point": self.operating_point, "ignores_unrelated": self.ignores_unrelated}
        return calibrated.model_copy(update=found)

    def metrics(self) -> dict[str, Any]:
        """Return the entries `debias`, `temperature` and `sets` of `metrics.json`, and `suites` if there are any."""
        sets = {name: scores.model_dump() for name, scores in self.sets.items()}
        metrics = {"debias": asdict(self.debias), "temperature": self.temperature, "sets": sets}
        return metrics | (
            {"suites": {name: each.model_dump() for name, each in self.suites.items()}} if self.suites else {}
        )


class _ValidationSuite:
    """The logits of every rule on a validation suite, from which it is scored at any debiasing without another pass."""

    def __init__(self, model: Classifier, suite: Suite, workers: Workers) -> None:
        self._suite, self._workers = suite, workers
        self.plain = {name: list(score_two_way(model, rows, workers, every_rule=True)) for name, rows in suite.items()}
        self._from_model = [int(label != "entailment") for label in model.labels]
        self._whole = []
        for share in self.plain.values():
            parts = [(each.logits, each.possible & each.answered[:, None], each.possible[:, 0]) for each in share]
            logits, possible, entailed = zip(*chain.from_iterable(workers.gather(parts)), strict=True)
            self._whole.append((Logits.joined(logits), np.concatenate(possible), np.concatenate(entailed)))

    def mean(self, debias: Debias) -> float:
        return fmean(
            balanced_mean(logits.correct(debias, possible, self._from_model), entailed)
            for logits, possible, entailed in self._whole
        )

    def scores(self, model: Classifier) -> SuiteScores:
        """Return the scores with the model's debiasing, and how much that changes the mean."""
        answers = {name: gather_answers(_debiased(model, share), self._workers) for name, share in self.plain.items()}
        scores = suite_scores(self._suite, answers)
        if model.debias.strength:
            without = copy.copy(model)
            without.debias = Debias()
            plain = {
                name: gather_answers(_debiased(without, share), self._workers) for name, share in self.plain.items()
            }
            scores.debiasing = differences(answers, plain)[0]
        return scores


def choose_and_score(
    model: Classifier,
    wanted: DebiasSection,
    validation: Rows,
    tests: Mapping[str, Rows],
    stress_rows: int = 0,
    workers: Workers = ALONE,
    hard_by: Classifier | None = None,
    temperatures: Temperatures | None = None,
    suites: Mapping[str, Suite] | None = None,
    *,
    saw_unrelated: bool = False,
) -> DebiasChoice:
    """Choose the debiasing and fit the temperatures on `validation`, then score it and `tests`. `model` is not changed.

    If `hard_by` is set, its expert selects the hard validation rows, in place of the expert of `model`. If `wanted` turns
    calibration off, `temperatures` are used, or else a temperature of 1. `suites` are scored too. If one of them is
    named `validation`, its mean chooses the debiasing, in place of the accuracy on the hard validation rows. The
    operating point is fitted on `validation` and on that suite. Without calibration, the model's own is kept. A model
    that `saw_unrelated` premises in training is tested for whether its contradictions still need the claim's words.
    """
    model = copy.copy(model)
    model.debias, model.temperatures = Debias(), temperatures or Temperatures()
    if wanted.calibrate or temperatures is None:
        model.operating_point = None
    plain = list(score_rows(model, validation, hard_by=hard_by, workers=workers))
    local, whole = Frontier(), Frontier()
    for scored in plain:
        local += scored.frontier([] if wanted.strength == "auto" else [wanted.strength])
    for part in workers.gather(local):
        whole += part
    test_suites = dict(suites or {})
    choosing = _ValidationSuite(model, test_suites.pop(VALIDATION), workers) if VALIDATION in test_suites else None
    model.debias = debias = whole.choose(wanted, model.method_rules, choosing.mean if choosing else None)
    if wanted.calibrate:
        model.temperatures = _fit_temperatures(model, validation, plain, workers)
        if is_nli(model.labels) and model.windowing and model.reads_both_texts:
            shares = [plain, *(choosing.plain.values() if choosing else ())]
            model.operating_point = fit_on(model, [list(_debiased(model, share)) for share in shares], workers)
    if saw_unrelated and NLI[2] in model.labels and model.reads_both_texts:
        model.ignores_unrelated = ignores_unrelated(model, validation, workers)

    sets = {VALIDATION: sum_scores(model, validation, _debiased(model, plain), workers=workers)}
    sets |= score_sets(model, tests, stress_rows=stress_rows, workers=workers)
    of_suites = ({VALIDATION: choosing.scores(model)} if choosing else {}) | score_suites(model, test_suites, workers)
    return DebiasChoice(debias, model.temperatures, model.operating_point, sets, of_suites, model.ignores_unrelated)


def _fit_temperatures(model: Classifier, validation: Rows, plain: list[Scored], workers: Workers) -> Temperatures:
    """Fit the temperatures on the rows that were read in one pass. If there is none, they stay as they are."""
    whole = [(each.logits.take(each.logits.whole), each.possible[each.logits.whole]) for each in plain]
    logits, possible = zip(*chain.from_iterable(workers.gather(whole)), strict=True)
    if not sum(map(len, possible)):
        return model.temperatures
    from_model = scoring_alignment(model.labels, validation.label_counts).from_model
    return fit_temperatures(Logits.joined(logits), np.concatenate(possible), from_model, model.debias)


def _debiased(model: Classifier, plain: Iterable[Scored]) -> Iterator[Scored]:
    for each in plain:
        logits = model.recalibrated(each.logits)
        yield replace(each, logits=logits, debias=model.debias, probabilities=model.probabilities(logits, model.debias))
