"""A trained model as the expert that chooses the hard subset. This is the only part of an audit that needs torch."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from nli_dist.arguments.models import Model
from nli_dist.arguments.scoring import load_copy
from nli_dist.data.rows import Rows
from nli_dist.data.samples import sample_texts
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.scoring import score_rows
from nli_dist.plurals import counted

logger = logging.getLogger("nli_dist")


def load_expert(model: Model, labels: ModelLabels | None) -> Classifier:
    classifier = load_copy(model, labels, {})
    classifier.debias = Debias()
    return classifier


def log_probabilities(model: Classifier, name: str, rows: Rows) -> Iterator[tuple[pa.Table, np.ndarray]]:
    model.warn_of_unknown(name, *sample_texts(rows, 1000))
    truncated = 0
    for scored in score_rows(model, rows.shards):
        truncated += scored.logits.truncated
        yield scored.table, np.log(np.maximum(scored.probabilities, 1e-30))
    if truncated:
        logger.warning("%s: %s truncated for the expert model.", name, counted(truncated, "pair was", "pairs were"))
