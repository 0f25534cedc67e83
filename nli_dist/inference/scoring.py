"""Run a classifier over a labelled set. Training's final scores and `evaluate` both come from here."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.data.artifacts import Artifacts
from nli_dist.data.corpus import label_indices
from nli_dist.data.rows import SLICE_PREFIX, Rows
from nli_dist.evaluation.debias import EXPERT, Debias, Frontier, Logits
from nli_dist.evaluation.tally import Scored, Tally
from nli_dist.inference.classifier import Classifier
from nli_dist.labels import Alignment
from nli_dist.models.experts import Expert, is_hard


@dataclass(frozen=True)
class Answers:
    """A model's logits, under every rule, for one table of labelled rows."""

    table: pa.Table
    alignment: Alignment
    logits: Logits
    gold: np.ndarray
    hard: np.ndarray | None

    @staticmethod
    def of(model: Classifier, table: pa.Table, alignment: Alignment, expert: Expert | None = None) -> "Answers":
        """`expert` decides the hard subset, in place of the model's own."""
        texts = table["premise"].to_pylist(), table["hypothesis"].to_pylist()
        logits = model.logits(*texts, model.rules)
        gold = label_indices(table["label"], alignment)
        own = logits.rules[EXPERT][1] if EXPERT in logits.rules else None
        shortcut = own if expert is None else expert.log_probabilities(*texts)
        hard = None if shortcut is None else is_hard(shortcut, gold, alignment.from_model)
        return Answers(table, alignment, logits, gold, hard)

    def frontier(self, strengths: Iterable[float] = ()) -> Frontier:
        if self.hard is None:
            return Frontier()
        return Frontier.of(self.logits, self.gold, self.hard, self.alignment.from_model, strengths)

    def scored(self, debias: Debias) -> Scored:
        columns = [name for name in self.table.column_names if name.startswith(SLICE_PREFIX)]
        return Scored(
            alignment=self.alignment,
            probabilities=Classifier.probabilities(self.logits, debias),
            gold=self.gold,
            artifacts=Artifacts.of(self.table["premise"].to_pylist(), self.table["hypothesis"].to_pylist()),
            hard=self.hard,
            slices={name.removeprefix(SLICE_PREFIX): self.table[name].fill_null("").to_numpy() for name in columns},
            frontier=self.frontier([debias.strength]),
            truncated=self.logits.truncated,
        )


def set_scores(tally: Tally, rows: Rows, aligned_labels: Mapping[str, str] | None) -> dict[str, Any]:
    """A set's entry under `sets`."""
    scores = tally.scores(aligned_labels)
    return {"n": scores["n"], "skipped": rows.unlabelled, "bad_rows": rows.bad} | scores
