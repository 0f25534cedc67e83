"""Split a long premise into windows for `--long window`, and choose the window whose answer stands for the pair."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nli_dist.errors import InputError
from nli_dist.evaluation.debias import Logits
from nli_dist.inference.tokenization import TokenizingModel
from nli_dist.labels import label_key, listed
from nli_dist.text.windows import MAX_WINDOWS, Span, windows

LEAST_ROOM = 8
"""A hypothesis must leave room for at least this many premise tokens."""
_WINDOWS_AT_ONCE = 1024

WindowedPair = tuple[str, str, list[Span]]
"""A premise, its hypothesis, and the start and end of each window of the premise."""


@dataclass(frozen=True)
class Windowing:
    size: int | None = None
    """The largest number of premise tokens in a window. None uses all the room that the hypothesis leaves."""
    label: str | None = None
    """The label that one window is enough to prove. None means entailment."""

    def deciding_labels(self, labels: Sequence[str]) -> list[int]:
        """Return the indices of the labels with which one window can decide a pair, in order of priority."""
        keys, name = [label_key(label) for label in labels], label_key(self.label or "entailment")
        if name not in keys:
            raise InputError(
                f"--long window needs the label that one window can establish, and this model has no '{name}'. "
                f"Name one of {listed(labels)} with --window-label."
            )
        wanted = [name, "contradiction"] if name == "entailment" else [name]
        return [keys.index(label) for label in wanted if label in keys]

    def spans(
        self, model: TokenizingModel, premises: Sequence[str], hypotheses: Sequence[str]
    ) -> Iterator[list[Span] | str]:
        """Yield each pair's windows, or the reason why it cannot be split. A premise that fits is a single window."""
        rooms = model.max_length - model.overhead - model.count_tokens(hypotheses)
        lengths = model.count_tokens(premises)
        for premise, hypothesis, length, room in zip(premises, hypotheses, lengths, rooms, strict=True):
            if length <= room or not premise.strip():
                yield [(0, len(premise))]
            elif room < LEAST_ROOM:
                yield (
                    f"the hypothesis {hypothesis[:40]!r}... leaves no room for a window in {model.max_length} tokens, and "
                    f"is never cut. Shorten it, or raise --max-length (this encoder takes {model.architecture.longest:,})."
                )
            elif len(spans := windows(premise, model.count_tokens, self.size or int(room), int(room))) > MAX_WINDOWS:
                yield (
                    f"the premise {premise[:40]!r}... makes {len(spans):,} windows, and the limit is {MAX_WINDOWS:,}. "
                    "Split it, or raise --window and --max-length."
                )
            else:
                yield spans

    def batches(
        self, model: TokenizingModel, premises: Sequence[str], hypotheses: Sequence[str]
    ) -> Iterator[list[WindowedPair]]:
        """Yield the pairs with their windows, in batches that are small enough to score at once."""
        batch, count = [], 0
        for row, spans in enumerate(self.spans(model, premises, hypotheses)):
            if isinstance(spans, str):
                raise InputError(f"A pair cannot be read in windows: {spans}")
            batch.append((premises[row], hypotheses[row], spans))
            if (count := count + len(spans)) >= _WINDOWS_AT_ONCE or row == len(premises) - 1:
                yield batch
                batch, count = [], 0


def choose_windows(
    pairs: Sequence[WindowedPair], logits: Logits, probabilities: np.ndarray, unread: np.ndarray, labels: Sequence[int]
) -> Logits:
    """Return the logits of the window that decides each pair. `logits`, `probabilities` and `unread` cover all windows.

    A window that the model cannot read is passed over, and its pair counts as truncated.
    """
    starts, chosen = np.cumsum([0, *(len(spans) for *_, spans in pairs)])[:-1], []
    for rows in np.split(np.arange(len(unread)), starts[1:]):
        candidates = rows if unread[rows].all() else rows[~unread[rows]]
        chosen.append(candidates[deciding_window(probabilities[candidates], labels)])
    evidence = np.array([span for *_, spans in pairs for span in spans])[chosen]
    cut = np.logical_or.reduceat(logits.cut_rows | unread, starts)
    return replace(logits.take(np.array(chosen)), cut=cut, evidence=evidence)


def deciding_window(probabilities: np.ndarray, labels: Sequence[int]) -> int:
    """Return the index of the most confident window that predicts one of `labels`, which are tried in order.

    If no window predicts any of them, take the window with the highest probability of the first label.
    """
    answers = probabilities.argmax(1)
    for label in labels:
        if (answers == label).any():
            return int(np.where(answers == label, probabilities[:, label], -1).argmax())
    return int(probabilities[:, labels[0]].argmax())
