"""Choose a trained model's debiasing and temperatures on validation data, and score every set with them."""

import copy
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from nli_dist.config.schema import VALIDATION, DebiasSection
from nli_dist.data.rows import Rows
from nli_dist.evaluation.calibration import Temperatures, fit_temperatures
from nli_dist.evaluation.debias import Debias, Frontier, Logits
from nli_dist.evaluation.scored import scoring_alignment
from nli_dist.evaluation.scores import SetScores
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.saved import Card
from nli_dist.inference.scoring import ALONE, Workers, score_rows, score_sets, sum_scores


@dataclass(frozen=True)
class DebiasChoice:
    """The debiasing and temperatures that were chosen on validation data, and the scores of every set with them."""

    debias: Debias
    temperatures: Temperatures
    sets: dict[str, SetScores]

    @property
    def temperature(self) -> float:
        return self.temperatures.at(self.debias)

    def on(self, card: Card) -> Card:
        """Return a copy of the model card with this debiasing and these temperatures."""
        return card.calibrated(self.debias, self.temperatures)

    def metrics(self) -> dict[str, Any]:
        """Return the entries `debias`, `temperature` and `sets` of `metrics.json`."""
        sets = {name: scores.model_dump() for name, scores in self.sets.items()}
        return {"debias": asdict(self.debias), "temperature": self.temperature, "sets": sets}


def choose_and_score(
    model: Classifier,
    wanted: DebiasSection,
    validation: Rows,
    tests: Mapping[str, Rows],
    stress_rows: int = 0,
    workers: Workers = ALONE,
    hard_by: Classifier | None = None,
    temperatures: Temperatures | None = None,
) -> DebiasChoice:
    """Choose the debiasing and fit the temperatures on `validation`, then score it and `tests`. `model` is not changed.

    If `hard_by` is set, its expert selects the hard validation rows, in place of the expert of `model`. If `wanted` turns
    calibration off, `temperatures` are used, or else a temperature of 1.
    """
    model = copy.copy(model)
    model.debias, model.temperatures = Debias(), temperatures or Temperatures()
    plain = list(score_rows(model, validation, hard_by=hard_by, workers=workers))
    local, whole = Frontier(), Frontier()
    for scored in plain:
        local += scored.frontier([] if wanted.strength == "auto" else [wanted.strength])
    for part in workers.gather(local):
        whole += part
    model.debias = debias = whole.choose(wanted, model.method_rules)
    if wanted.calibrate:
        gathered = workers.gather([(scored.logits, scored.possible) for scored in plain])
        logits, possible = zip(*chain.from_iterable(gathered), strict=True)
        from_model = scoring_alignment(model.labels, validation.label_counts).from_model
        model.temperatures = fit_temperatures(Logits.joined(logits), np.concatenate(possible), from_model, debias)

    debiased = (replace(each, debias=debias, probabilities=model.probabilities(each.logits, debias)) for each in plain)
    sets = {VALIDATION: sum_scores(model, validation, debiased, workers=workers)}
    return DebiasChoice(
        debias, model.temperatures, sets | score_sets(model, tests, stress_rows=stress_rows, workers=workers)
    )
