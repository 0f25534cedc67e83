"""Choose the windows of a long training row that carry its label.

| the row's label | what it becomes |
|---|---|
| entailment, or none | the window that supports it most |
| contradiction | the window that contradicts it most, and the most tempting other one as `non-entailment` |
| any other | the two windows that seem to support it most, which are hard negatives |
"""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nli_dist.data.stages.teachers import Predict
from nli_dist.data.tokens import PairLimit
from nli_dist.labels import DROP, NLI, NOT_ENTAILMENT
from nli_dist.text.claims import claims
from nli_dist.text.evidence import located, window_around
from nli_dist.text.relevance import stems
from nli_dist.text.sentences import Span
from nli_dist.text.windows import LEAST_ROOM, Document

CANDIDATES = 8
"""A model is asked about this many windows for each claim: those with most of the claim's words."""
_LEAST_SHARE = 1 / 4
"""A claim must leave this share of a pair's tokens for its window. A smaller window would seldom hold its evidence."""
_DOCUMENTS_KEPT = 64
_ENTAILMENT, _NEUTRAL, _CONTRADICTION = NLI


class Pair(NamedTuple):
    premise: str
    hypothesis: str
    label: str


class Choice(NamedTuple):
    pairs: list[Pair]
    """What a row becomes. There are none if it must be left out."""
    by_evidence: bool


@dataclass
class _Claim:
    text: str
    windows: list[str]
    support: np.ndarray
    against: np.ndarray
    """`support` and `against` rank the windows. They are word overlap, until a model's log-probabilities replace it."""

    def best(self, count: int, without: str | None = None) -> list[str]:
        ranked = (self.windows[at] for at in np.argsort(-self.support, kind="stable"))
        return [window for window in ranked if window != without][:count]


class _Row(NamedTuple):
    label: str
    gold: str | None
    """The window around the gold evidence."""
    claims: list[_Claim]


def least_room(limit: PairLimit) -> float:
    """Return the number of tokens that a claim must leave for a window."""
    return max(LEAST_ROOM, _LEAST_SHARE * limit.max_length)


@dataclass(frozen=True)
class WindowChooser:
    """Chooses by a row's gold evidence, else by a model's answers, else by the claim's words."""

    limit: PairLimit
    labels: tuple[str, ...]
    evidence: str | None
    """The column with each row's evidence as JSON, if the rows have one."""
    seed: int
    model: Callable[[], Predict] | None
    """Loads the model to ask. It is called only if a row needs it."""
    adds_two_way_rows: bool = True
    """Whether a contradiction may also give a `non-entailment` row, which a loss for plain three-way data may not expect."""

    def choose(self, table: pa.Table) -> list[Choice]:
        document = lru_cache(_DOCUMENTS_KEPT)(partial(Document, count=self.limit.count))
        rows = [self._candidates(row, document(row["premise"])) for row in table.to_pylist()]
        self._ask_model([claim for row in rows if row.gold is None for claim in row.claims])
        return [Choice(self._pairs(row) if row.claims else [], row.gold is not None) for row in rows]

    def _room(self, claim: str) -> int | None:
        room = self.limit.room - int(self.limit.count([claim])[0])
        return room if room >= least_room(self.limit) else None

    def _candidates(self, row: dict[str, Any], document: Document) -> _Row:
        hypothesis, label = row["hypothesis"], row["label"]
        evidence = located(json.loads(row.get(self.evidence or "", "null")), document.text)
        if evidence and (room := self._room(hypothesis)):
            rng = Random(f"{self.seed} {len(document.text)} {hypothesis}")
            for spans in evidence:
                if gold := window_around(document, spans, room, rng):
                    return _Row(label, gold, [self._claim(hypothesis, document, room, spans)])
            if label == _ENTAILMENT or self._contradicts(label):  # No window can hold what proves this label.
                return _Row(label, None, [])
        # Only a model can tell which claim of a hypothesis is the false one.
        texts = [claim.statement for claim in claims(hypothesis)] if self.model else []
        found = [(room := self._room(text)) and self._claim(text, document, room) for text in texts or [hypothesis]]
        usable = [claim for claim in found if claim and claim.windows]
        return _Row(label, None, usable if len(usable) == len(found) else [])

    def _claim(self, text: str, document: Document, room: int, apart_from: Sequence[Span] = ()) -> _Claim:
        words = stems(text)
        overlaps = {
            document.text[start:end]: document.overlap((start, end), words).of_window
            for start, end in document.windows(room, room)
            if not any(start < last and first < end for first, last in apart_from)
        }
        windows = sorted(overlaps, key=lambda window: -overlaps[window])[:CANDIDATES]
        scores = np.array([overlaps[window] for window in windows])
        return _Claim(text, windows, scores, scores)

    def _ask_model(self, asked: Sequence[_Claim]) -> None:
        if not (self.model and asked):
            return
        pairs = [{"premise": window, "hypothesis": claim.text} for claim in asked for window in claim.windows]
        log_p, unread = self.model()(pa.Table.from_pylist(pairs))
        log_p = np.where(unread[:, None], -np.inf, log_p)
        ends = np.cumsum([len(claim.windows) for claim in asked])
        for claim, scores in zip(asked, np.split(log_p, ends[:-1]), strict=True):
            claim.support = scores[:, self.labels.index(_ENTAILMENT)]
            if _CONTRADICTION in self.labels:
                claim.against = scores[:, self.labels.index(_CONTRADICTION)]

    def _contradicts(self, label: str) -> bool:
        return label == _CONTRADICTION and label in self.labels

    def _pairs(self, row: _Row) -> list[Pair]:
        label = row.label
        if label in (_ENTAILMENT, DROP):
            return [Pair(row.gold or claim.best(1)[0], claim.text, label) for claim in row.claims]
        if not self._contradicts(label):
            claim = min(row.claims, key=lambda each: each.support.max(initial=-np.inf))
            return [
                Pair(each, claim.text, label) for each in ([row.gold, *claim.best(1)] if row.gold else claim.best(2))
            ]
        claim = max(row.claims, key=lambda each: each.against.max(initial=-np.inf))
        window = row.gold or claim.windows[int(claim.against.argmax())]
        # Without the label neutral, `non-entailment` would teach that the other window contradicts the claim too.
        others = claim.best(1, without=window) if _NEUTRAL in self.labels and self.adds_two_way_rows else []
        return [Pair(window, claim.text, label), *(Pair(other, claim.text, NOT_ENTAILMENT) for other in others)]
