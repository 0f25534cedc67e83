"""How far a trained model doubts each row's label, and how it came to answer the row while it trained."""

import copy
import os
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from nli_dist.arguments.models import Model, is_stock, load_model
from nli_dist.cluster.on_request import Spreader
from nli_dist.data.rows import Rows
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.scoring import score_rows
from nli_dist.io.storage import Location
from nli_dist.labels import align
from nli_dist.run.folder import RunFolder
from nli_dist.tracking.registry import is_mlflow_uri
from nli_dist.training.dynamics import Dynamics


@dataclass(frozen=True)
class Doubts:
    """A value for each labelled row."""

    doubt: np.ndarray
    """1 less the finished model's probability of the row's label. NaN for a row that the model cannot read."""
    suggested: np.ndarray
    """The likeliest of `labels`."""
    labels: tuple[str, ...]
    confidence: np.ndarray
    variability: np.ndarray
    """The mean and deviation of the label's probability over the training passes and the last one. NaN without passes."""
    truncated: int

    @property
    def unreadable(self) -> int:
        """The number of rows that the model cannot read."""
        return int(np.isnan(self.doubt).sum())


@dataclass(frozen=True)
class Judge:
    """A model without its debiasing, which would doubt every row that a shortcut gets right."""

    model: Classifier
    dynamics: Dynamics | None

    @staticmethod
    def of(run: Model, labels: ModelLabels | None) -> "Judge":
        model = copy.copy(load_model(run, labels=labels))
        model.debias, model.temperature = Debias(), 1.0
        if isinstance(run, Classifier) or is_mlflow_uri(os.fspath(run)) or is_stock(os.fspath(run)):
            return Judge(model, None)
        return Judge(model, Dynamics.read(RunFolder(Location(Location.of(run).uri.removesuffix("/model")))))

    def doubts(self, rows: Rows, spread: Spreader, on_rows: Callable[[int], None]) -> Doubts:
        alignment = align(self.model.labels, rows.label_counts)
        doubt, confidence, variability = np.full((3, len(rows)), np.nan, np.float32)
        suggested, done, truncated = np.zeros(len(rows), np.int8), 0, 0
        with spread.pool(self.model) as pool:
            for scored in score_rows(self.model, rows.shards, pool=pool):
                own, aligned = slice(done, done := done + len(scored.table)), replace(scored, alignment=alignment)
                last = aligned.merged[np.arange(len(scored.table)), aligned.gold]
                reasons = self.model.unreadable(*scored.table.select(["premise", "hypothesis"]).to_pydict().values())
                last = np.where([reason is None for reason in reasons], last, np.nan)
                doubt[own], suggested[own] = 1 - last, aligned.merged.argmax(1)
                if self.dynamics is not None:
                    passes, total, squares = self.dynamics.of(scored.table).T
                    confidence[own] = mean = np.where(passes > 0, (total + last) / (passes + 1), np.nan)
                    variability[own] = np.sqrt(np.maximum((squares + last**2) / (passes + 1) - mean**2, 0))
                truncated += scored.logits.truncated
                on_rows(done)
        return Doubts(doubt, suggested, alignment.labels, confidence, variability, truncated)
