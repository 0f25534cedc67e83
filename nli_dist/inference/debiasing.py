"""Choose a trained model's debiasing on validation data, and score every set with it."""

import copy
from collections.abc import Mapping
from dataclasses import replace

from nli_dist.config.schema import VALIDATION, DebiasSection
from nli_dist.data.rows import Rows
from nli_dist.evaluation.debias import Debias, Frontier
from nli_dist.evaluation.scores import SetScores
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.scoring import ALONE, Workers, score_rows, score_sets, sum_scores


def choose_and_score(
    model: Classifier,
    wanted: DebiasSection,
    validation: Rows,
    tests: Mapping[str, Rows],
    stress_rows: int = 0,
    workers: Workers = ALONE,
    hard_by: Classifier | None = None,
) -> tuple[Debias, dict[str, SetScores]]:
    """The chosen debiasing, and the scores of `validation` and of each test set. The model is left as it is.

    The expert of `hard_by` decides the validation set's hard subset, in place of the model's own.
    """
    model = copy.copy(model)
    model.debias = Debias()
    plain, own, whole = list(score_rows(model, validation, hard_by=hard_by, workers=workers)), Frontier(), Frontier()
    for scored in plain:
        own += scored.frontier([] if wanted.strength == "auto" else [wanted.strength])
    for part in workers.gather(own):
        whole += part
    model.debias = debias = whole.choose(wanted, model.own_rules)

    debiased = (replace(each, debias=debias, probabilities=model.probabilities(each.logits, debias)) for each in plain)
    sets = {VALIDATION: sum_scores(model, validation, debiased, workers=workers)}
    return debias, sets | score_sets(model, tests, stress_rows=stress_rows, workers=workers)
