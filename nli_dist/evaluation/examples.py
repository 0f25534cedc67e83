"""Collect the errors that a report shows as examples: the most confident few of each kind."""

from collections.abc import Iterable, Iterator

import numpy as np

from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import ErrorRow
from nli_dist.io.readers.columns import slice_masks, user_values

SUREST, HARD = ("surest",), ("hard",)
ENTAILED = ("entailment", "supports", "supported")
"""The usual names of the label that says a claim is true. Errors that give it are kept by their gold label."""

Kind = tuple[str, ...]
"""A kind of error: `SUREST`, `HARD`, (answer, GOLD, PREDICTED), (artifact, NAME, PREDICTED) or (slice, COLUMN, VALUE)."""


class Examples:
    def __init__(self) -> None:
        self._kept: dict[Kind, list[ErrorRow]] = {}

    def __getitem__(self, kind: Kind) -> list[ErrorRow]:
        return self._kept.get(kind, [])

    def watch(self, stream: Iterable[Scored]) -> Iterator[Scored]:
        """Pass a stream of scored rows through unchanged, and keep its most confident errors."""
        for scored in stream:
            self._add(scored)
            yield scored

    def _add(self, scored: Scored) -> None:
        kinds: dict[Kind, np.ndarray] = {SUREST: ~scored.correct} | ({} if scored.hard is None else {HARD: scored.hard})
        kinds |= {("slice", *key): rows for key, rows in slice_masks(scored.table).items()}
        labels = scored.alignment.labels
        for name, flag in scored.artifacts.flags().items():
            for label in np.unique(scored.predicted[scored.answered]):
                kinds["artifact", name, labels[label]] = flag & (scored.predicted == label)
        for gold, label in {*zip(scored.gold.tolist(), scored.predicted.tolist(), strict=True)}:
            if labels[label] in ENTAILED:
                kinds["answer", labels[gold], labels[label]] = (scored.gold == gold) & (scored.predicted == label)
        order, wrong = np.argsort(-scored.confidence, kind="stable"), ~scored.correct & scored.answered
        for kind, rows in kinds.items():
            most = 5 if kind == SUREST else 3
            new = [_error_row(scored, row) for row in order[(rows & wrong)[order]][:most].tolist()]
            self._kept[kind] = sorted(self[kind] + new, key=lambda error: -error.confidence)[:most]


def _error_row(scored: Scored, row: int) -> ErrorRow:
    table, labels, evidence = scored.table.slice(row, 1), scored.alignment.labels, scored.evidence
    premise = table["premise"][0].as_py()
    return ErrorRow(
        id=user_values(table.select(["id"]))[0]["id"],
        premise=premise[slice(*evidence[row])] if row in evidence else premise,
        hypothesis=table["hypothesis"][0].as_py(),
        gold=scored.gold_name(row),
        label=labels[scored.predicted[row]],
        confidence=float(scored.confidence[row]),
    )
