"""`--long window`: score every part of a long premise against the whole hypothesis, and let one part decide."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from nli_dist.errors import InputError
from nli_dist.evaluation.debias import Logits
from nli_dist.inference.unreadable import find_unreadable
from nli_dist.labels import label_key, listed
from nli_dist.text.windows import MAX_WINDOWS, Span, windows

if TYPE_CHECKING:
    from nli_dist.inference.classifier import Classifier

LEAST_ROOM = 8
"""The tokens that a hypothesis must leave for a window."""
_WINDOWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Windowing:
    size: int | None = None
    """The premise's tokens in a window. None takes all that the hypothesis leaves."""
    label: str | None = None
    """The label that one window can establish, if it is not entailment."""

    def deciding_labels(self, labels: Sequence[str]) -> list[int]:
        """The labels by which a window can decide, the strongest first."""
        keys, name = [label_key(label) for label in labels], label_key(self.label or "entailment")
        if name not in keys:
            raise InputError(
                f"--long window needs the label that one window can establish, and this model has no '{name}'. "
                f"Name one of {listed(labels)} with --window-label."
            )
        return [keys.index(each) for each in (name, *["contradiction"] * (name == "entailment")) if each in keys]

    def spans(
        self, model: "Classifier", premises: Sequence[str], hypotheses: Sequence[str]
    ) -> Iterator[list[Span] | str]:
        """Each pair's windows, or why it can have none. A premise that fits is its own window."""
        rooms = model.max_length - model.overhead - model.count_tokens(hypotheses)
        for premise, hypothesis, own, room in zip(
            premises, hypotheses, model.count_tokens(premises), rooms, strict=True
        ):
            if own <= room or not premise.strip():
                yield [(0, len(premise))]
            elif room < LEAST_ROOM:
                yield (
                    f"the hypothesis {hypothesis[:40]!r}... leaves no room for a window in {model.max_length} tokens, and "
                    f"is never cut. Shorten it, or raise --max-length (this encoder takes {model.architecture.longest:,})."
                )
            else:
                found = windows(premise, model.count_tokens, self.size or int(room), int(room))
                yield (
                    found
                    if len(found) <= MAX_WINDOWS
                    else (
                        f"the premise {premise[:40]!r}... makes {len(found):,} windows, and the limit is {MAX_WINDOWS:,}. "
                        "Split it, or raise --window and --max-length."
                    )
                )

    def logits(
        self, model: "Classifier", premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str]
    ) -> Logits:
        """Of each pair's deciding window, under the model's debiasing."""
        parts, waiting, count = [], [], 0
        for row, spans in enumerate(self.spans(model, premises, hypotheses)):
            if isinstance(spans, str):
                raise InputError(f"A pair cannot be read in windows: {spans}")
            waiting.append((premises[row], hypotheses[row], spans))
            if (count := count + len(spans)) >= _WINDOWS_AT_ONCE or row == len(premises) - 1:
                parts.append(self._decided(model, waiting, {*rules, model.debias.rule}))
                waiting, count = [], 0
        return Logits.joined(parts)

    def _decided(self, model: "Classifier", pairs: list[tuple[str, str, list[Span]]], rules: Collection[str]) -> Logits:
        """A window that the model cannot read does not decide, and its pair counts as truncated."""
        premises = [premise[start:end] for premise, _, spans in pairs for start, end in spans]
        hypotheses = [hypothesis for _, hypothesis, spans in pairs for _ in spans]
        logits = model.cut_logits(premises, hypotheses, rules)
        unread = np.array([bool(reason) for reason in find_unreadable(model, premises, hypotheses, whole=True)])
        starts, labels = np.cumsum([0, *(len(spans) for *_, spans in pairs)])[:-1], self.deciding_labels(model.labels)
        probabilities, chosen = model.probabilities(logits, model.debias), []
        for own in np.split(np.arange(len(premises)), starts[1:]):
            able = own if unread[own].all() else own[~unread[own]]
            chosen.append(able[deciding_window(probabilities[able], labels)])
        evidence = np.array([span for *_, spans in pairs for span in spans])[chosen]
        cut = np.logical_or.reduceat(logits.cut_rows | unread, starts)
        return replace(logits.take(np.array(chosen)), cut=cut, evidence=evidence)


def deciding_window(probabilities: np.ndarray, labels: Sequence[int]) -> int:
    """Of the windows that answer the first of `labels` that any does, the surest. Else the one nearest to the first."""
    answers = probabilities.argmax(1)
    for label in labels:
        if (answers == label).any():
            return int(np.where(answers == label, probabilities[:, label], -1).argmax())
    return int(probabilities[:, labels[0]].argmax())
