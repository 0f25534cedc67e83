"""Choose a trained model's debiasing and temperatures on validation data, and score every set with them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from nli_dist.config.schema import VALIDATION, DebiasSection
from nli_dist.data.rows import Rows
from nli_dist.evaluation.calibration import Temperatures, fit_temperatures
from nli_dist.evaluation.debias import Debias, Frontier, Logits
from nli_dist.evaluation.scored import Scored, scoring_alignment
from nli_dist.evaluation.scores import SetScores
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.saved import Card
from nli_dist.inference.scoring import ALONE, Workers, score_rows, score_sets, sum_scores


@dataclass(frozen=True)
class Chosen:
    debias: Debias
    temperatures: Temperatures
    sets: dict[str, SetScores]

    @property
    def temperature(self) -> float:
        """The temperature of the chosen rule and strength."""
        return self.temperatures.at(self.debias)

    def on(self, card: Card) -> Card:
        """The card with this debiasing and these temperatures, ready for `save_model` or `copy_model`."""
        return card.calibrated(self.debias, self.temperatures)

    def metrics(self) -> dict[str, Any]:
        """Its part of `metrics.json`."""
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
) -> Chosen:
    """The sets are `validation` and each of `tests`. The model is left as it is.

    The expert of `hard_by` decides the validation set's hard subset, in place of the model's own.
    `temperatures` are kept if none are to be fitted. Without them, the temperature is then 1.
    """
    model = copy.copy(model)
    model.debias, model.temperatures = Debias(), temperatures or Temperatures()
    plain, own, whole = list(score_rows(model, validation, hard_by=hard_by, workers=workers)), Frontier(), Frontier()
    for scored in plain:
        own += scored.frontier([] if wanted.strength == "auto" else [wanted.strength])
    for part in workers.gather(own):
        whole += part
    model.debias = debias = whole.choose(wanted, model.own_rules)
    if wanted.calibrate:
        model.temperatures = _temperatures(
            plain, debias, scoring_alignment(model.labels, validation.label_counts).from_model, workers
        )

    debiased = (replace(each, debias=debias, probabilities=model.probabilities(each.logits, debias)) for each in plain)
    sets = {VALIDATION: sum_scores(model, validation, debiased, workers=workers)}
    return Chosen(debias, model.temperatures, sets | score_sets(model, tests, stress_rows=stress_rows, workers=workers))


def _temperatures(own: list[Scored], debias: Debias, from_model: Sequence[int], workers: Workers) -> Temperatures:
    parts = [part for each in workers.gather([(scored.logits, scored.possible) for scored in own]) for part in each]
    logits, possible = zip(*parts, strict=True)
    return fit_temperatures(Logits.joined(logits), np.concatenate(possible), from_model, debias)
