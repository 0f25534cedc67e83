"""Compare a subset of rows with other rows of the same gold labels, so that a bias to one label causes no difference."""

import numpy as np

from nli_dist.evaluation.answers import Answers
from nli_dist.evaluation.intervals import design_effect
from nli_dist.evaluation.scores import Accuracy, Contrast
from nli_dist.evaluation.significance import fisher_p_value


def matched_accuracy(answers: Answers, part: np.ndarray, rest: np.ndarray) -> Accuracy:
    """Return the accuracy on the rows `rest`, reweighted to have the label distribution of the rows `part`."""
    result = contrast(answers, answers.correct, part, rest)
    return Accuracy(n=result.control_n, accuracy=result.control)


def contrast(
    answers: Answers, hit: np.ndarray, part: np.ndarray, rest: np.ndarray, *, by_label: bool = True
) -> Contrast:
    """Compare how often `hit` is true in the rows `part` and in the rows of `rest` that have the same gold labels.

    All three are boolean masks over the rows. A label that only one side has is left out. The test is exact for
    independent rows. For grouped rows, its counts are divided by their design effect (Rao and Scott, 1981).
    """
    strata = answers.gold if by_label else np.zeros_like(answers.gold)
    counts = np.array(
        [np.bincount(strata[rows], minlength=strata.max() + 1) for rows in (hit & part, part, hit & rest, rest)]
    )
    both = (counts[1] > 0) & (counts[3] > 0)
    if not both.any():
        return Contrast(n=0, rate=None, control_n=0, control=None, chance=1.0)
    totals = np.maximum(counts[1] + counts[3], 1)
    part_rate, hit_rate = counts[1] / totals, (counts[0] + counts[2]) / totals
    terms = (part - part_rate[strata]) * (hit - hit_rate[strata]) * ((part | rest) & both[strata])
    effect = design_effect(terms, answers.groups)
    hits, rows, other_hits, other_rows = counts[:, both]
    return Contrast(
        n=int(rows.sum()),
        rate=float(hits.sum() / rows.sum()),
        control_n=int(other_rows.sum()),
        control=float(np.average(other_hits / other_rows, weights=rows)),
        chance=fisher_p_value(hits.tolist(), rows.tolist(), other_hits.tolist(), other_rows.tolist(), effect),
    )
