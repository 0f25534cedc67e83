"""Annotation artifacts: surface features of a pair, such as word overlap, that can give its label away."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nli_dist.text.words import SPLITTERS, WORDS_VERSION, Splitter

LENGTH_THRESHOLD = 5
OVERLAP_THRESHOLD = 0.8


class Flag(NamedTuple):
    """The definition of an artifact: a field of `Artifacts`, and a test on its values that works in NumPy and in torch."""

    feature: str
    holds: Callable[[Any], Any]


FLAGS = {
    "length": Flag("length_difference", lambda values: abs(values) > LENGTH_THRESHOLD),
    "overlap": Flag("overlap", lambda values: values > OVERLAP_THRESHOLD),
    "subset": Flag("overlap", lambda values: values == 1),
    "negation": Flag("negation", lambda values: values > 0),
}
ARTIFACTS = tuple(FLAGS)
DESCRIPTIONS = {
    "length": "a large difference in length",
    "overlap": "high word overlap",
    "subset": "all of the {hypothesis}'s content words in the {premise}",
    "negation": "a negation in the {hypothesis}",
}
"""Each artifact as words that can follow "rows with". The braces are filled with the set's names for its texts."""

NEGATIONS = frozenset({"not", "no", "never", "nobody", "nothing", "nowhere", "none"})

# Any other word is a content word. Saved `overlap` experts depend on this list, so a change needs a new WORDS_VERSION.
FUNCTION_WORDS = frozenset(
    """a an the this that these those some any each every all both either neither such no not nor
    i me my mine myself you your yours yourself he him his himself she her hers herself it its itself
    we us our ours ourselves they them their theirs themselves who whom whose which what there here
    am is are was were be been being do does did doing have has had having
    will would shall should can could may might must
    of in on at by for with from to into onto as about than through during over under up down out off
    and or but if so because while when where why how then also just very too s t""".split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Artifacts:
    """The surface features of some pairs. Each field has one value for each pair."""

    length_difference: np.ndarray
    """The premise's length in words minus the hypothesis's."""
    hypothesis_length: np.ndarray
    overlap: np.ndarray
    """The share of the hypothesis's distinct content words that are in the premise."""
    negation: np.ndarray
    """Whether the hypothesis has an English negation."""
    contiguous: np.ndarray
    """Whether the hypothesis is an unbroken run of the premise's words."""

    @staticmethod
    def of(premises: Sequence[str], hypotheses: Sequence[str], *, version: int = WORDS_VERSION) -> "Artifacts":
        rows = [_features(*pair, SPLITTERS[version]) for pair in zip(premises, hypotheses, strict=True)]
        values = np.array(rows, float).reshape(-1, 5).T
        return Artifacts(values[0].astype(int), values[1].astype(int), values[2], values[3] > 0, values[4] > 0)

    def flags(self) -> dict[str, np.ndarray]:
        """Return a boolean mask of the pairs that have each of `ARTIFACTS`."""
        return {name: flag.holds(getattr(self, flag.feature)) for name, flag in FLAGS.items()}


def _features(premise: str, hypothesis: str, splitter: Splitter) -> tuple[int, int, float, bool, bool]:
    in_premise, in_hypothesis = splitter.words(premise), splitter.words(hypothesis)
    content = set(in_hypothesis) - FUNCTION_WORDS
    overlap = len(content.intersection(in_premise)) / len(content) if content else 0.0
    run = f" {' '.join(in_hypothesis)} "
    negation = not NEGATIONS.isdisjoint(in_hypothesis) or "n't " in run
    length = splitter.length(hypothesis)
    return splitter.length(premise) - length, length, overlap, negation, run in f" {' '.join(in_premise)} "
