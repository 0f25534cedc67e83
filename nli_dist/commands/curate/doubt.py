"""A trained model's doubt about each row's label, and the row's training dynamics."""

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
from nli_dist.labels import align, is_nli
from nli_dist.models.devices import loading_on_cpu
from nli_dist.run.folder import RunFolder
from nli_dist.tracking.registry import is_mlflow_uri
from nli_dist.training.dynamics import Dynamics


@dataclass(frozen=True)
class Doubts:
    """Each array has one value for each labelled row."""

    doubt: np.ndarray
    """This is 1 minus the model's probability of the row's label, or NaN if the model cannot read all of the row."""
    suggested: np.ndarray
    """This is the index in `labels` of the most likely label."""
    labels: tuple[str, ...]
    confidence: np.ndarray
    variability: np.ndarray
    """`confidence` is the mean and `variability` the standard deviation of the label's probability, over the training
    passes and the final model. Both are NaN for a row without training passes."""

    @property
    def unreadable(self) -> int:
        """The number of rows that the model cannot read."""
        return int(np.isnan(self.doubt).sum())


@dataclass(frozen=True)
class LabelChecker:
    """Checks labels with a model whose debiasing is turned off. A debiased model would doubt every row that a shortcut
    gets right."""

    model: Classifier
    dynamics: Dynamics | None

    @staticmethod
    def of(run: Model, labels: ModelLabels | None, *, for_cluster: bool = False) -> "LabelChecker":
        with loading_on_cpu(for_cluster):
            model = copy.copy(load_model(run, labels=labels))
        model.debias, model.temperature = Debias(), 1.0
        if isinstance(run, Classifier) or is_mlflow_uri(os.fspath(run)) or is_stock(os.fspath(run)):
            return LabelChecker(model, None)
        return LabelChecker(model, Dynamics.read(RunFolder(Location(Location.of(run).uri.removesuffix("/model")))))

    def doubts(self, rows: Rows, spread: Spreader, on_rows: Callable[[int], None]) -> Doubts:
        alignment = align(self.model.labels, rows.label_counts)
        doubt, confidence, variability = np.full((3, len(rows)), np.nan, np.float32)
        suggested, done = np.zeros(len(rows), np.int8), 0
        with spread.pool(self.model) as pool:
            for scored in score_rows(self.model, rows.shards, pool=pool):
                span, aligned = slice(done, done := done + len(scored.table)), replace(scored, alignment=alignment)
                final = aligned.merged[np.arange(len(scored.table)), aligned.gold]
                if is_nli(alignment.labels):
                    # Windows tell a contradiction from a neutral pair partly by shared words, which must doubt no label.
                    entailment = alignment.index("entailment")
                    two_way = ~scored.logits.whole & (aligned.gold != entailment)
                    final = np.where(two_way, 1 - aligned.merged[:, entailment], final)
                reasons = self.model.unreadable(*scored.table.select(["premise", "hypothesis"]).to_pydict().values())
                final = np.where(replace(scored, unreadable=reasons).answered & ~scored.logits.cut_rows, final, np.nan)
                doubt[span], suggested[span] = 1 - final, aligned.merged.argmax(1)
                if self.dynamics is not None:
                    passes, total, squares = self.dynamics.of(scored.table).T
                    confidence[span] = mean = np.where(passes > 0, (total + final) / (passes + 1), np.nan)
                    variability[span] = np.sqrt(np.maximum((squares + final**2) / (passes + 1) - mean**2, 0))
                on_rows(done)
        return Doubts(doubt, suggested, alignment.labels, confidence, variability)
