"""Derived rows that put a claim beside text that is not about it, as most windows of a document are. They need no teacher.

`data.augment.unrelated` replaces a row's premise with such text. `data.augment.distractors` hides the premise among it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from random import Random

import pyarrow as pa

from nli_dist.config.schema import AugmentSection
from nli_dist.data.groups import GROUP_KEY
from nli_dist.data.tokens import PairLimit
from nli_dist.errors import InputError
from nli_dist.labels import DROP, NLI, NOT_ENTAILMENT, is_nli, listed
from nli_dist.text.unrelated import UnrelatedText, as_sentence

_MOST_FAILURES = 2000
"""If this many rows in a row give no new one, the set has none to give."""
_SHORTEST_SENTENCE = 4


@dataclass(frozen=True)
class RunFacts:
    """What these kinds of row need to know of the run."""

    limit: PairLimit
    labels: tuple[str, ...]
    has_distractors: bool


def check(augment: AugmentSection, labels: Sequence[str]) -> None:
    if (augment.unrelated or augment.distractors) and not is_nli(labels):
        raise InputError(
            f"data.augment.{'unrelated' if augment.unrelated else 'distractors'} needs NLI's labels, and this run's are "
            f"{listed(labels)}. If they mean NLI's, rename them with data.labels={{A: entailment, ...}}."
        )
    if augment.unrelated and _label_of_unrelated(labels) not in labels:
        raise InputError(
            "data.augment.unrelated needs the label neutral or non-entailment, since unrelated text is no contradiction. "
            "Add a training set that has one, or set data.labels={contradiction: non-entailment}."
        )


def make_unrelated(window: pa.Table, count: int, seed: str, run: RunFacts) -> pa.Table:
    """Make `count` rows in which a hypothesis has another row's premise.

    In a run with distractors, half of them get some too. Otherwise a long premise would always be about its claim.
    """
    maker = _Maker(window, seed, run.limit)

    def make(row: int) -> tuple[str, str] | None:
        others = maker.unrelated.premises(row, maker.hypotheses[row])
        premise = next((each for each in others if maker.tokens(each) <= maker.room(row)), None)
        if premise and run.has_distractors and maker.rng.random() < 0.5:
            premise = maker.among_distractors(row, premise) or premise
        return (premise, _label_of_unrelated(run.labels)) if premise else None

    return maker.rows("unrelated", count, make)


def make_distractors(window: pa.Table, count: int, seed: str, run: RunFacts) -> pa.Table:
    """Make `count` rows in which a labelled row's premise stands among unrelated sentences, and keeps its label."""
    maker, labels = _Maker(window, f"distractors {seed}", run.limit), window["label"].to_pylist()

    def make(row: int) -> tuple[str, str] | None:
        premise = None if labels[row] == DROP else maker.among_distractors(row, maker.premises[row])
        return (premise, labels[row]) if premise else None

    return maker.rows("distractors", count, make)


def _label_of_unrelated(labels: Sequence[str]) -> str:
    """With three labels, `non-entailment` would let the model answer contradiction, so the label is neutral."""
    return NLI[1] if NLI[1] in labels else NOT_ENTAILMENT


class _Maker:
    def __init__(self, window: pa.Table, seed: str, limit: PairLimit) -> None:
        self.premises, self.hypotheses = window["premise"].to_pylist(), window["hypothesis"].to_pylist()
        self.rng, self._limit = Random(seed), limit
        self.unrelated = UnrelatedText(self.premises, window[GROUP_KEY].to_pylist(), self.rng)
        self.tokens: Callable[[str], int] = cache(lambda text: int(limit.count([text])[0]))

    def room(self, row: int) -> int:
        """Return the number of tokens that a row's hypothesis leaves for a premise."""
        return self._limit.room - self.tokens(self.hypotheses[row])

    def among_distractors(self, row: int, premise: str) -> str | None:
        """Return the premise at a random place in a text of random length, or None if no sentence fits beside it."""
        premise, parts = as_sentence(premise), []
        left = self.room(row) - self.tokens(premise) - 1  # A space before a text may change its first token.
        if left < _SHORTEST_SENTENCE:
            return None
        unused = self.rng.randint(_SHORTEST_SENTENCE, left)
        for sentence in self.unrelated.sentences(row, self.hypotheses[row]):
            if self.tokens(sentence) < left:
                parts.append(sentence)
                if (left := left - self.tokens(sentence) - 1) <= unused:
                    break
        place = self.rng.randint(0, len(parts))
        return " ".join([*parts[:place], premise, *parts[place:]]) if parts else None

    def rows(self, kind: str, count: int, make: Callable[[int], tuple[str, str] | None]) -> pa.Table:
        """Call `make` on the rows in a random order, each once before any again, until it has given `count` rows."""
        order, failures = cycle(self.rng.sample(range(len(self.premises)), len(self.premises))), 0
        rows: list[dict[str, object]] = []
        while len(rows) < count:
            if made := make(row := next(order)):
                rows.append({"source": row, "premise": made[0], "hypothesis": self.hypotheses[row], "label": made[1]})
            failures = 0 if made else failures + 1
            if failures == _MOST_FAILURES:
                raise InputError(
                    f"data.augment.{kind} found no unrelated text that fits a row in data.max_length tokens. Mix in a "
                    "set of short pairs on other subjects, or leave it out."
                )
        return pa.Table.from_pylist(rows)
