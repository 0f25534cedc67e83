"""Combine a model's logits for the windows of documents into a verdict on each claim, and an answer for each pair.

The logits of all windows are kept, so the answers at any debiasing or calibration need no further pass of the model.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from nli_dist.evaluation.calibration import Temperatures
from nli_dist.evaluation.debias import Debias, Logits
from nli_dist.evaluation.support import UNRELATED_PENALTY, OperatingPoint, Support
from nli_dist.labels import NLI

MOST_PIECES = 4
"""The most sentences that are joined and read as one further window."""
_MAY_SUPPORT = (0.0, 0.6)
"""A window's support counts for more as its share of the claim's words rises from the first value to the second."""
_MAY_CONTRADICT = (0.4, 0.5)
"""Its contradiction counts not at all if none of its sentences has the first share, and fully at the second."""
_MOST_UNRELATED_ODDS = 99
"""A window with none of the claim's words has at most these odds, so that one such mistake cannot carry a document."""


@dataclass(frozen=True)
class Combination:
    """What is needed of a model to combine its windows."""

    labels: tuple[str, ...]
    proves: int
    """The index of the label that one window is enough to prove."""
    is_nli: bool
    """Whether that label is entailment, among NLI's labels. If not, a pair gets the answer of one window as it is."""
    temperatures: Temperatures
    point: OperatingPoint
    ignores_unrelated: bool = False
    """Whether the model's contradictions count whatever a window's words are."""


class Verdicts(NamedTuple):
    """The outcome for each of several claims."""

    support: Support
    score: np.ndarray
    """The calibrated probability that the claim is supported."""
    against: np.ndarray
    """The probability of contradiction in the window that contradicts the claim most."""
    supported: np.ndarray
    contradicted: np.ndarray
    deciding: np.ndarray
    """The window that contradicts a contradicted claim, and for any other claim the one that supports it most."""
    conflict: np.ndarray
    """A window of another passage that alone would give the opposite verdict, or -1."""


class PairAnswers(NamedTuple):
    rows: np.ndarray
    probabilities: np.ndarray
    choices: np.ndarray
    """The index of each pair's label. It follows the threshold for support, so it may not be the most likely one."""
    evidence: np.ndarray
    """The start and the end of the window that decided, or of the closest of its joined sentences, as `[rows, 2]`."""


@dataclass(frozen=True)
class Windows:
    """The logits of every window for some claims. The windows of a claim, and the claims of a row, are consecutive."""

    logits: Logits
    claim: np.ndarray
    """The number of each window's claim, from 0. Every claim has a window."""
    places: np.ndarray
    """The passage, start and end of each piece of a window, as `[windows, MOST_PIECES, 3]`. Only a window of joined
    sentences has more than one piece. The others are filled up with -1."""
    overlap: np.ndarray
    """The share of the claim's words in each window, and in that window's closest sentence, as `[windows, 2]`."""
    context: np.ndarray
    """Pairs of a window that is made of sentences taken out of other windows, and one of those, as `[pairs, 2]`."""
    rows: np.ndarray
    """The row of the pair or the answer that each claim is part of."""
    combination: Combination

    def verdicts(self, debias: Debias) -> Verdicts:
        """Judge each claim. The model must have NLI's labels."""
        labels, point, proves = self.combination.labels, self.combination.point, self.combination.proves
        scores = self.logits.scaled(debias, self.combination.temperatures.at(debias))
        log_odds = scores[:, proves] - np.logaddexp.reduce(np.delete(scores, proves, 1), axis=1)
        against = softmax(scores, axis=1) @ np.equal(labels, NLI[2])
        denies = against > 0.5 if NLI[2] in labels else log_odds < 0  # Any other label may stand for a contradiction.
        denied, by = self.context[denies[self.context[:, 1]]].T  # as in "This is a myth. Bleach is a cure."
        np.minimum.at(log_odds, denied, log_odds[by])
        log_odds = np.where(self.overlap[:, 0] > 0, log_odds, np.minimum(log_odds, np.log(_MOST_UNRELATED_ODDS)))
        penalties = np.interp(self.overlap[:, 0], _MAY_SUPPORT, (UNRELATED_PENALTY, 0))
        # Any long text has a claim's words somewhere. So joined sentences neither make it related, nor contradict.
        joined = self.places[:, 1, 0] >= 0
        against *= ~joined
        penalty = np.minimum.reduceat(np.where(joined, UNRELATED_PENALTY, penalties), self._starts)
        log_weights = 2 * np.minimum(penalty[self.claim] - penalties, 0)
        sums = (np.logaddexp.reduceat(each, self._starts) for each in (log_odds + log_weights, log_weights))
        support = Support(next(sums), next(sums), penalty)
        score = point.scores(support)

        if not self.combination.ignores_unrelated:
            against *= np.interp(self.overlap[:, 1], _MAY_CONTRADICT, (0, 1))
        most_against, supported = self._highest(against), score >= point.threshold
        contradicted = ~supported & (against[most_against] > 0.5)
        deciding = np.where(contradicted, most_against, self._highest(log_odds + log_weights))

        alone = point.scores(Support(log_odds, np.zeros_like(log_odds), penalties)) * ~joined
        passages = self.places[:, 0, 0]
        _, passage = np.unique(self.claim * (passages.max() + 1) + passages, return_inverse=True)
        passage_supports = np.bincount(passage, alone >= point.threshold)[passage] > 0
        disagrees = np.where(supported[self.claim], (against > 0.5) & ~passage_supports, alone >= point.threshold)
        disagrees &= (supported | contradicted)[self.claim] & (passage != passage[deciding][self.claim])
        other = self._highest(np.where(supported[self.claim], against, alone) * disagrees)
        conflict = np.where(disagrees[other], other, -1)
        return Verdicts(support, score, against[most_against], supported, contradicted, deciding, conflict)

    def answers(self, debias: Debias) -> PairAnswers:
        """Answer each row as a pair. It is entailed if all its claims are supported, and contradicted if one is."""
        labels, proves = self.combination.labels, self.combination.proves
        opens_row = np.diff(self.rows, prepend=-1) != 0
        rows, starts = self.rows[opens_row], np.flatnonzero(opens_row)
        if not self.combination.is_nli:
            each = softmax(self.logits.scaled(debias, self.combination.temperatures.at(debias)), axis=1)
            best = self._highest(each[:, proves] + (each.argmax(1) == proves))
            return PairAnswers(rows, each[best], each[best].argmax(1), self.places[best, 0, 1:])
        claims = self.verdicts(debias)
        score = np.minimum.reduceat(claims.score, starts)
        against = np.maximum.reduceat(claims.against * ~claims.supported, starts)
        others = [at for at, label in sorted(enumerate(labels), key=lambda item: item[1] == NLI[2]) if at != proves]
        probabilities = np.zeros((len(rows), len(labels)))
        probabilities[:, proves] = score
        probabilities[:, others[0]] += (1 - score) * (1 - against)
        probabilities[:, others[-1]] += (1 - score) * against
        choices = np.select([score >= self.combination.point.threshold, against > 0.5], [proves, others[-1]], others[0])
        deciding = np.lexsort((claims.score, -claims.against * claims.contradicted, opens_row.cumsum()))[starts]
        return PairAnswers(rows, probabilities, choices, self.places[claims.deciding[deciding], 0, 1:])

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.searchsorted(self.claim, np.arange(len(self.rows)))

    def _highest(self, values: np.ndarray) -> np.ndarray:
        """Return, for each claim, the window with the highest value. The first wins a tie."""
        return np.lexsort((-values, self.claim))[self._starts]
