"""Score the network on the validation data during training. These scores choose the best checkpoint."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from nli_dist.data.corpus import Corpus, column_matrix, possible_labels
from nli_dist.data.suites import class_counts
from nli_dist.evaluation.scored import gold_labels, scoring_alignment
from nli_dist.evaluation.scores import Headline
from nli_dist.evaluation.tally import Tally
from nli_dist.labels import BINARY
from nli_dist.methods.base import Method, Outputs
from nli_dist.models.batch import Batch
from nli_dist.models.experts import is_hard
from nli_dist.training.dataloader import pack_rows
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group

_ROWS_PER_PASS = 128

Passes = Callable[[pa.Table], Iterator[tuple[np.ndarray, np.ndarray]]]
"""A function that runs the network on a table, and yields the positions of this worker's rows with their logits."""


@torch.no_grad()
def validate(run: PreparedRun, method: Method[Any], forward: Callable[[Batch], Outputs], group: Group) -> Headline:
    """Return the scores of the logits without debiasing. All workers make equally many passes, as ZeRO stage 3 needs."""
    passes = partial(_passes, method, forward, group)
    method.eval()
    scores = _headline(run, passes, group)
    if run.validation_suite:
        scores.suite = fmean(_balanced_accuracy(corpus, run.labels, passes, group) for corpus in run.validation_suite)
    method.train()
    return scores


def _passes(
    method: Method[Any], forward: Callable[[Batch], Outputs], group: Group, table: pa.Table
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    size = _ROWS_PER_PASS * group.size
    for start in range(0, len(table), size):
        rows = np.arange(start + group.rank, min(start + size, len(table)), group.size)
        logits = forward(pack_rows(table.take(rows), method, training=False))["logits"]
        if len(rows):
            yield rows, logits.float().cpu().numpy()


def _headline(run: PreparedRun, passes: Passes, group: Group) -> Headline:
    corpus = run.validation
    alignment = scoring_alignment(run.labels, corpus.rows.label_counts)
    local, total = Tally(alignment), Tally(alignment)
    for index, texts in enumerate(corpus.rows.shards):
        table, possible = corpus.read(index), possible_labels(texts["label"], alignment.labels)
        hard = is_hard(column_matrix(table["expert"]), possible[:, alignment.from_model], run.label_shares)
        for rows, logits in passes(table):
            local.add_logits(logits, gold_labels(possible[rows], logits), hard[rows], texts.take(rows))
    for tally in group.gather(local):
        total += tally
    return total.headline()


def _balanced_accuracy(corpus: Corpus, labels: tuple[str, ...], passes: Passes, group: Group) -> float:
    """Return the entailed-or-not balanced accuracy on one set of the validation suite."""
    counts, hits = class_counts(corpus.rows), np.zeros(2, np.int64)
    from_model = np.array(scoring_alignment(labels, counts).from_model)
    for index, texts in enumerate(corpus.rows.shards):
        gold = possible_labels(texts["label"], BINARY).argmax(1)
        for rows, logits in passes(corpus.read(index)):
            hits += np.bincount(gold[rows][from_model[logits.argmax(1)] == gold[rows]], minlength=2)
    return float((np.sum(group.gather(hits), axis=0) / list(counts.values())).mean())
