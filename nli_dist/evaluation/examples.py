"""The errors that a report shows: those of which the model was surest, of each kind."""

from collections.abc import Iterable, Iterator

import numpy as np

from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import ErrorRow
from nli_dist.io.readers.columns import own_values, slice_masks

SUREST, HARD = ("surest",), ("hard",)
ENTAILED = ("entailment", "supports", "supported")
"""The usual names of the label that says a claim is true. Errors that give it are kept by their gold label."""

Kind = tuple[str, ...]
"""`SUREST`, `HARD`, `("answer", GOLD, PREDICTED)`, `("artifact", NAME, PREDICTED)` or `("slice", COLUMN, VALUE)`."""


class Examples:
    def __init__(self) -> None:
        self._kept: dict[Kind, list[ErrorRow]] = {}

    def __getitem__(self, kind: Kind) -> list[ErrorRow]:
        return self._kept.get(kind, [])

    def watch(self, stream: Iterable[Scored]) -> Iterator[Scored]:
        for scored in stream:
            self._add(scored)
            yield scored

    def _add(self, scored: Scored) -> None:
        kinds: dict[Kind, np.ndarray] = {SUREST: ~scored.correct} | ({} if scored.hard is None else {HARD: scored.hard})
        kinds |= {("slice", *key): rows for key, rows in slice_masks(scored.table).items()}
        for name, flag in scored.artifacts.flags().items():
            for label in np.unique(scored.predicted[scored.answered]):
                kinds["artifact", name, scored.alignment.labels[label]] = flag & (scored.predicted == label)
        labels = scored.alignment.labels
        for gold, predicted in {*zip(scored.gold.tolist(), scored.predicted.tolist(), strict=True)}:
            if labels[predicted] in ENTAILED:
                kinds["answer", labels[gold], labels[predicted]] = (scored.gold == gold) & (
                    scored.predicted == predicted
                )
        order = np.argsort(-scored.confidence, kind="stable")
        for kind, rows in kinds.items():
            most = 5 if kind == SUREST else 3
            new = [
                _error_row(scored, row)
                for row in order[(rows & ~scored.correct & scored.answered)[order]][:most].tolist()
            ]
            self._kept[kind] = sorted(self[kind] + new, key=lambda error: -error.confidence)[:most]


def _error_row(scored: Scored, row: int) -> ErrorRow:
    table, labels, evidence = scored.table.slice(row, 1), scored.alignment.labels, scored.logits.evidence
    premise = table["premise"][0].as_py()
    return ErrorRow(
        id=own_values(table.select(["id"]))[0]["id"],
        premise=premise if evidence is None else premise[slice(*evidence[row])],
        hypothesis=table["hypothesis"][0].as_py(),
        gold=scored.gold_name(row),
        label=labels[scored.predicted[row]],
        confidence=float(scored.confidence[row]),
    )
