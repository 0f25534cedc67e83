"""Score the network on the validation data during training. These scores choose the best checkpoint."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from nli_dist.data.corpus import TOKENS, Corpus, column_matrix, possible_labels, token_pairs
from nli_dist.data.suites import class_counts
from nli_dist.evaluation.debias import Debias, Logits
from nli_dist.evaluation.scored import gold_labels, scoring_alignment
from nli_dist.evaluation.scores import Headline
from nli_dist.evaluation.tally import Tally
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.trained import TrainedClassifier
from nli_dist.labels import BINARY
from nli_dist.methods.base import Method, Outputs
from nli_dist.models.batch import Batch
from nli_dist.models.experts import is_hard
from nli_dist.models.pretrained import Architecture
from nli_dist.training.dataloader import pack_rows
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group

_ROWS_PER_PASS, _TOKENS_PER_PASS = 128, 128 * 512

Forward = Callable[[Batch], Outputs]


class _Answers(NamedTuple):
    """This worker's answers for some rows of a shard. The highest of a row's `scores` is that of its label."""

    rows: np.ndarray
    scores: np.ndarray
    answered: np.ndarray


Passes = Callable[[pa.Table, pa.Table], Iterator[_Answers]]
"""A function that runs the network on a shard, of which it takes the tokens and the texts."""


class _SharedClassifier(TrainedClassifier):
    """The network in training, as a classifier. Every worker must make the same calls, and runs a share of the pairs."""

    def __init__(
        self, run: PreparedRun, method: Method[Any], forward: Forward, group: Group, architecture: Architecture
    ) -> None:
        super().__init__(method, architecture, run.labels, None, None, Debias())
        self._forward, self._group, self.default_window = forward, group, run.window

    def _network_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Sequence[str]) -> Logits:
        pairs = self.method.encoder.tokenizer.pairs(premises, hypotheses)
        table = pa.table([pairs.premise.to_arrow(), pairs.hypothesis.to_arrow()], list(TOKENS))
        logits = np.zeros((len(pairs), len(self.labels)), np.float32)
        for share in self._group.gather(list(_run(self.method, self._forward, self._group, table))):
            for rows, values in share:
                logits[rows] = values
        return Logits(logits, cut=pairs.premise.lengths + pairs.hypothesis.lengths + self.overhead > self.max_length)


@torch.no_grad()
def validate(
    run: PreparedRun, method: Method[Any], forward: Forward, group: Group, architecture: Architecture
) -> Headline:
    """Return the scores of the logits without debiasing. All workers make equally many passes, as ZeRO stage 3 needs."""
    reader = _SharedClassifier(run, method, forward, group, architecture) if run.extra_windows else None
    passes = partial(_passes, method, forward, group, reader)
    method.eval()
    scores = _headline(run, passes, group)
    if run.validation_suite:
        scores.suite = fmean(_balanced_accuracy(corpus, run.labels, passes, group) for corpus in run.validation_suite)
    method.train()
    return scores


def _passes(
    method: Method[Any], forward: Forward, group: Group, reader: Classifier | None, table: pa.Table, texts: pa.Table
) -> Iterator[_Answers]:
    """Answer the rows of a shard. `reader` reads the long ones as `predict` does. Without it, they are cut."""
    long = np.zeros(len(table), bool)
    if reader:
        pairs = token_pairs(table)
        long = pairs.premise.lengths + pairs.hypothesis.lengths + reader.overhead > reader.max_length
    whole = np.flatnonzero(~long)
    for rows, logits in _run(method, forward, group, table.take(whole)):
        yield _Answers(whole[rows], logits, np.ones(len(rows), bool))
    if reader and long.any():
        read = reader.read(*(texts[name].filter(long).to_pylist() for name in ("premise", "hypothesis")))
        scores = reader.probabilities(read, Debias()) + np.eye(len(reader.labels))[read.choices(Debias())]
        if len(rows := np.arange(group.rank, long.sum(), group.size)):
            yield _Answers(np.flatnonzero(long)[rows], scores[rows], ~np.isin(rows, list(read.problems)))


def _run(
    method: Method[Any], forward: Forward, group: Group, table: pa.Table
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the positions of this worker's rows of a table of tokens, with their logits."""
    size = min(_ROWS_PER_PASS, max(1, _TOKENS_PER_PASS // method.encoder.max_length)) * group.size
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
        for rows, scores, answered in passes(table, texts):
            local.add_logits(scores, gold_labels(possible[rows], scores), hard[rows], texts.take(rows), answered)
    for tally in group.gather(local):
        total += tally
    return total.headline()


def _balanced_accuracy(corpus: Corpus, labels: tuple[str, ...], passes: Passes, group: Group) -> float:
    """Return the entailed-or-not balanced accuracy on one set of the validation suite."""
    counts, hits = class_counts(corpus.rows), np.zeros(2, np.int64)
    from_model = np.array(scoring_alignment(labels, counts).from_model)
    for index, texts in enumerate(corpus.rows.shards):
        gold = possible_labels(texts["label"], BINARY).argmax(1)
        for rows, scores, answered in passes(corpus.read(index), texts):
            hits += np.bincount(gold[rows][answered & (from_model[scores.argmax(1)] == gold[rows])], minlength=2)
    return float((np.sum(group.gather(hits), axis=0) / list(counts.values())).mean())
