"""A part of a set beside the other rows of the same labels, so that a model's taste for a label explains no difference."""

import numpy as np

from nli_dist.evaluation.answers import Answers
from nli_dist.evaluation.intervals import design_effect
from nli_dist.evaluation.scores import Accuracy, Contrast
from nli_dist.evaluation.significance import chance_of_excess


def matched_accuracy(answers: Answers, part: np.ndarray, rest: np.ndarray) -> Accuracy:
    """The accuracy on the rows `rest`, with each label weighted by its rows in `part`."""
    found = contrast(answers, answers.correct, part, rest)
    return Accuracy(n=found.control_n, accuracy=found.control)


def contrast(
    answers: Answers, hit: np.ndarray, part: np.ndarray, rest: np.ndarray, *, by_label: bool = True
) -> Contrast:
    """How often `hit` is true in the rows `part`, and in the rows `rest` with the same gold labels.

    All three have a boolean for each row. A label that only one side has is left out. The test is exact for independent
    rows. For groups, its counts are divided by their design effect (Rao and Scott, 1981).
    """
    strata = answers.gold if by_label else np.zeros_like(answers.gold)
    counts = np.array(
        [np.bincount(strata[rows], minlength=strata.max() + 1) for rows in (hit & part, part, hit & rest, rest)]
    )
    both = (counts[1] > 0) & (counts[3] > 0)
    if not both.any():
        return Contrast(n=0, rate=None, control_n=0, control=None, chance=1.0)
    totals = np.maximum(counts[1] + counts[3], 1)
    usual_part, usual_hit = counts[1] / totals, (counts[0] + counts[2]) / totals
    terms = (part - usual_part[strata]) * (hit - usual_hit[strata]) * ((part | rest) & both[strata])
    effect = design_effect(terms, answers.groups)
    hits, rows, other_hits, other_rows = counts[:, both]
    return Contrast(
        n=int(rows.sum()),
        rate=float(hits.sum() / rows.sum()),
        control_n=int(other_rows.sum()),
        control=float(np.average(other_hits / other_rows, weights=rows)),
        chance=chance_of_excess(hits.tolist(), rows.tolist(), other_hits.tolist(), other_rows.tolist(), effect),
    )
