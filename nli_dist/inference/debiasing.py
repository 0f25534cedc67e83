"""Choose a trained model's debiasing and temperature on validation data, and score every set with them."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from nli_dist.config.schema import VALIDATION, DebiasSection
from nli_dist.data.rows import Rows
from nli_dist.evaluation.calibration import fit_temperature
from nli_dist.evaluation.debias import Debias, Frontier
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import SetScores
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.saved import FORMAT_VERSION, Card
from nli_dist.inference.scoring import ALONE, Workers, score_rows, score_sets, sum_scores
from nli_dist.labels import align


@dataclass(frozen=True)
class Chosen:
    debias: Debias
    temperature: float
    sets: dict[str, SetScores]

    def on(self, card: Card) -> Card:
        return card.model_copy(
            update={"format_version": FORMAT_VERSION, "debias": self.debias, "temperature": self.temperature}
        )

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
    temperature: float = 1.0,
) -> Chosen:
    """The sets are `validation` and each of `tests`. The model is left as it is.

    The expert of `hard_by` decides the validation set's hard subset, in place of the model's own.
    `temperature` is kept, where none is to be fitted.
    """
    model = copy.copy(model)
    model.debias, model.temperature = Debias(), temperature
    plain, own, whole = list(score_rows(model, validation, hard_by=hard_by, workers=workers)), Frontier(), Frontier()
    for scored in plain:
        own += scored.frontier([] if wanted.strength == "auto" else [wanted.strength])
    for part in workers.gather(own):
        whole += part
    model.debias = debias = whole.choose(wanted, model.own_rules)
    if wanted.calibrate:
        model.temperature = _temperature(
            plain, debias, align(model.labels, validation.label_counts).from_model, workers
        )

    debiased = (replace(each, debias=debias, probabilities=model.probabilities(each.logits, debias)) for each in plain)
    sets = {VALIDATION: sum_scores(model, validation, debiased, workers=workers)}
    return Chosen(debias, model.temperature, sets | score_sets(model, tests, stress_rows=stress_rows, workers=workers))


def _temperature(own: list[Scored], debias: Debias, from_model: Sequence[int], workers: Workers) -> float:
    parts = [
        part for each in workers.gather([(scored.logits.at(debias), scored.gold) for scored in own]) for part in each
    ]
    logits, gold = map(np.concatenate, zip(*parts, strict=True))
    return fit_temperature(logits, gold, from_model)
