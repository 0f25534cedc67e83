"""Run a model on every window of some passages, for each of some claims. `predict` and `check` both read through this."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np

from nli_dist.evaluation.debias import Logits
from nli_dist.evaluation.windows import MOST_PIECES, Combination, Windows
from nli_dist.inference.excerpts import Excerpt, Piece, close_sentences, joined_sentences
from nli_dist.inference.tokenization import TokenizingModel
from nli_dist.inference.unreadable import find_readable, unreadable_reason
from nli_dist.io.sizes import runs
from nli_dist.labels import NLI
from nli_dist.text.relevance import stems
from nli_dist.text.sentences import Span
from nli_dist.text.windows import Document, WindowSizes
from nli_dist.wording import argument, worded

MAX_WINDOWS = 10_000
"""The most windows that one claim may have."""
MAX_ROW_WINDOWS = 100_000
"""The most windows that the claims of one pair or answer may have together."""
_NO_TEXT = "There is no text to check the claim against."
_WINDOWS_AT_ONCE = 2048
_DOCUMENTS_KEPT = 16

RunNetwork = Callable[[Sequence[str], Sequence[str]], Logits]
"""A function from premises and hypotheses to their logits."""


class Row(NamedTuple):
    """The claims of one pair or answer, and the passages that they are read against."""

    number: int
    claims: Sequence[str]
    passages: Sequence[str]


class ReadRows(NamedTuple):
    """The result for a batch of rows."""

    windows: Windows | None
    """The windows of the claims that were read, in order, or None if none was."""
    problems: dict[int, list[str | None]]
    """By the row's number, None for each of its claims that was read, and the reason for each that was not."""
    partly_read: set[int]
    """The numbers of the rows in which a window was left out, because the tokenizer knows no word of it."""


@dataclass
class _Batch:
    claims: list[tuple[int, str, list[Piece]]] = field(default_factory=list)
    size: int = 0
    problems: dict[int, list[str | None]] = field(default_factory=dict)
    partly_read: set[int] = field(default_factory=set)


@dataclass(frozen=True)
class WindowReader:
    """Reads rows in batches of a bounded size, each of which has the windows of many claims and rows."""

    model: TokenizingModel
    sizes: WindowSizes
    combination: Combination
    run: RunNetwork

    def read(self, rows: Iterable[Row], *, all_or_none: bool = False) -> Iterator[ReadRows]:
        """Yield the rows' results in order. With `all_or_none`, one claim that cannot be read stops its whole row."""
        document = lru_cache(_DOCUMENTS_KEPT)(partial(Document, count=self.model.count_tokens))

        @lru_cache(_DOCUMENTS_KEPT)
        def readable(document: Document, size: int, room: int) -> list[Span]:
            spans = document.windows(size, room)
            known = find_readable(self.model, [document.text[start:end] for start, end in spans])
            return [span for span, is_known in zip(spans, known, strict=True) if is_known]

        batch = _Batch()
        for row in rows:
            documents = {at: document(text) for at, text in enumerate(row.passages) if text.strip()}
            planned, partly_read = self._plan(row.claims, documents, readable)
            problems = batch.problems[row.number] = [each if isinstance(each, str) else None for each in planned]
            if not (all_or_none and any(problems)):
                read = [(row.number, *each) for each in zip(row.claims, planned, strict=True)]
                batch.claims += [(number, claim, each) for number, claim, each in read if not isinstance(each, str)]
                batch.size += sum(len(each) for each in planned if not isinstance(each, str))
                batch.partly_read.update([row.number] if partly_read else [])
            if max(batch.size, len(batch.problems)) >= _WINDOWS_AT_ONCE:
                yield self._run(batch)
                batch = _Batch()
        if batch.problems:
            yield self._run(batch)

    def _plan(
        self, claims: Sequence[str], documents: dict[int, Document], readable: Callable[..., list[Span]]
    ) -> tuple[list[list[Piece] | str], bool]:
        """Return each claim's windows or the reason why it has none, and whether an unreadable window was left out."""
        if not claims:
            return [], False
        planned: list[list[Piece] | str] = []
        by_fit: dict[tuple[int, int], list[Piece]] = {}
        total, partly_read = 0, False
        lengths = self.model.count_tokens(claims).tolist()
        for length, is_known in zip(lengths, find_readable(self.model, claims), strict=True):
            if not (fit := self.sizes.beside(length)):
                planned.append(too_long_reason("claim", length, self.sizes.longest))
                continue
            if fit not in by_fit:
                by_fit[fit] = [Piece(at, each, span) for at, each in documents.items() for span in readable(each, *fit)]
                partly_read |= len(by_fit[fit]) < sum(len(each.windows(*fit)) for each in documents.values())
            windows = by_fit[fit]
            if len(windows) > MAX_WINDOWS:
                return [_too_many("one claim", MAX_WINDOWS)] * len(claims), False
            if (total := total + len(windows)) > MAX_ROW_WINDOWS:
                return [_too_many("all claims", MAX_ROW_WINDOWS)] * len(claims), False
            if not is_known:
                planned.append(unreadable_reason(["hypothesis"]))
            else:
                planned.append(windows or (unreadable_reason(["premise"]) if partly_read else _NO_TEXT))
        return planned, partly_read

    def _run(self, batch: _Batch) -> ReadRows:
        if not batch.claims:
            return ReadRows(None, batch.problems, batch.partly_read)
        numbers, claims, _ = zip(*batch.claims, strict=True)
        excerpts: list[Excerpt] = []
        claim: list[int] = []
        sources: list[tuple[int, int]] = []
        for number, (_, text, windows) in enumerate(batch.claims):
            first = len(excerpts)
            excerpts += self._excerpts(text, windows)
            claim += [number] * (len(excerpts) - first)
            for at in range(first + len(windows), len(excerpts)):
                sources += [(at, first + each) for each in excerpts[at].taken_from(windows)]
        parts = [
            self.run([each.text for each in excerpts[part]], [claims[at] for at in claim[part]])
            for part in runs([1] * len(excerpts), 2 * _WINDOWS_AT_ONCE)
        ]
        places = np.full((len(excerpts), MOST_PIECES, 3), -1)
        for at, excerpt in enumerate(excerpts):
            places[at, : len(excerpt.pieces)] = [(piece.passage, *piece.span) for piece in excerpt.pieces]
        context = np.array(sources, int).reshape(-1, 2)
        overlaps = np.array([(each.of_whole, each.of_sentence) for each in excerpts])
        arrays = np.array(claim), places, overlaps, context, np.array(numbers)
        read = Windows(Logits.joined(parts), *arrays, self.combination)
        return ReadRows(read, batch.problems, batch.partly_read)

    def _excerpts(self, claim: str, windows: Sequence[Piece]) -> list[Excerpt]:
        """Return all that the model reads for a claim. Its windows come first."""
        words = stems(claim)
        found = [each.document.overlap(each.span, words) for each in windows]
        whole = [Excerpt([each], *overlap[:2]) for each, overlap in zip(windows, found, strict=True)]
        if not self.combination.is_nli:
            return whole

        def fits(text: str) -> bool:
            of_text, of_claim = self.model.count_tokens([text, claim]).tolist()
            size, room = self.sizes.beside(of_claim) or (0, 0)
            return of_text <= (size if self.sizes.given else room)

        # Without the label `contradiction`, a window that has half of a claim looks like one that denies it.
        joined = joined_sentences(windows, found, words, fits) if NLI[2] in self.combination.labels else []
        return [*whole, *close_sentences(windows, found), *joined]


def too_long_reason(name: str, tokens: int, longest: int) -> str:
    return (
        f"The {name} has {tokens:,} tokens, which leaves no room for a window in the {longest:,} that the model can read "
        "at once. A claim is never cut."
    )


def _too_many(what: str, limit: int) -> str:
    return worded(
        "The text makes too many windows: for {}, the limit is {:,}. Split it, or raise {}.",
        what,
        limit,
        argument("--window"),
    )
