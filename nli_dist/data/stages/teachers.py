"""The stages that run a teacher: one labels the rows that have no label, and one makes the column `teacher`.

The predictions include the teacher's debiasing rule. A teacher reads a row that is too long for it as `predict` does,
unless `data.long` is `cut`. It makes no prediction for a row that it cannot read in full. Such a row is trained on its
own label, or is dropped if it has none. Runs of formats 1 and 2 used the teacher's output for those rows too, and they
still do when they are resumed.
"""

import json
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.data.corpus import BY_RULE, BY_TEACHER, DERIVED, TEACHER, column_matrix, matrix_column, possible_labels
from nli_dist.data.rows import Rows
from nli_dist.data.stages.augmentation import KINDS, derived_markers
from nli_dist.data.stages.workspace import Compute, LoadOnce, Teacher, Workspace, without_empty
from nli_dist.errors import InputError
from nli_dist.io.cache import Shards, write_shard
from nli_dist.io.storage import Location
from nli_dist.labels import DROP, align
from nli_dist.plurals import counted

logger = logging.getLogger("nli_dist")

_UNREAD = "unread_by_teacher"
_MIN_PROBABILITY = 1e-30

Predict = Callable[[pa.Table], tuple[np.ndarray, np.ndarray]]
"""Returns a teacher's log-probabilities for a table's rows, and a mask of the rows that it could not read."""


def label_rows(workspace: Workspace, rows: Rows) -> Rows:
    """Return the rows with each missing label replaced by the labeller's prediction, and with its log-probabilities."""
    if DROP not in rows.label_counts:
        return rows
    labeller, labels, skip_unreadable = workspace.labeller, workspace.labels, workspace.rules.skips_unreadable
    assert labeller is not None
    reads_long = _reads_long_rows(workspace, labeller, rows)

    def build(folder: Location) -> dict[str, Any]:
        load = LoadOnce(partial(open_teacher, labeller, labels, skip_unreadable, cuts=not reads_long))
        work = partial(_write_labelled, rows.shards, folder, load, labels)
        counts = [shard for task in workspace.map_with_model(work, len(rows.shards.sizes)) for shard in task]
        return {
            "source": "labelled by a teacher",
            "sizes": without_empty(Shards(folder, tuple(shard.total() for shard in counts))),
            "label_counts": sum(counts, Counter[str]()),
        }

    key = ("labelled", rows.key, labeller.key, labels, skip_unreadable, *(["uncut"] if reads_long else []))
    entry = workspace.cache.entry("rows", key, build)
    labelled = Rows.of(*entry, rows.fingerprint)
    if dropped := len(rows) - len(labelled):
        logger.warning(
            "%s left out of training, because %s no label and the teacher cannot read it: the hypothesis is too long, "
            "or its tokenizer knows no word of one text.",
            counted(dropped, "row is", "rows are"),
            "it has" if dropped == 1 else "they have",
        )
    return replace(labelled, unlabelled=rows.unlabelled + dropped, bad=rows.bad)


def _reads_long_rows(workspace: Workspace, teacher: Teacher, rows: Rows) -> bool:
    """Return whether the teacher must read a row that does not fit it. Only then does `data.long` change its answers."""
    return workspace.config.data.long != "cut" and (teacher.limit is None or workspace.exceeds(rows, teacher.limit))


def answers(workspace: Workspace, rows: Rows) -> Shards:
    """Return the columns `TEACHER`, `BY_TEACHER` and `BY_RULE`. The teacher skips rows that were labelled by a rule."""
    teacher, labeller, skip_unreadable = workspace.teacher, workspace.labeller, workspace.rules.skips_unreadable
    if teacher is None:
        return workspace.add_columns(rows, (BY_TEACHER,), lambda: _flags)
    reads_long = _reads_long_rows(workspace, teacher, rows)
    open_it = partial(open_teacher, teacher, workspace.labels, skip_unreadable, cuts=not reads_long)
    load = partial(_load, open_it, workspace.labels, labeller is not None and labeller.key == teacher.key)
    key = (TEACHER, teacher.key, workspace.labels, skip_unreadable, *(["uncut"] if reads_long else []))
    shards = workspace.add_columns(rows, key, load, kind="predictions", runs_model=True)
    unread = sum(int(shards.read(index, [_UNREAD])[_UNREAD].to_numpy().sum()) for index in range(len(shards.sizes)))
    if unread == len(rows):
        raise InputError("The teacher can read none of the training rows. Use one made for this language and length.")
    if unread:
        logger.warning(
            "The teacher's tokenizer knows no word of one text, or the text is too long for it, in %s. There, the row's "
            "own label stands in for the teacher's answer.",
            counted(unread, "training row"),
        )
    return shards


def _flags(table: pa.Table) -> dict[str, np.ndarray]:
    guessed = table[BY_TEACHER].to_numpy() if BY_TEACHER in table.column_names else np.zeros(len(table))
    kinds = pa.array([json.dumps(name) for name, kind in KINDS.items() if not kind.needs_teacher])
    by_rule = np.asarray(pc.is_in(derived_markers(table)[DERIVED], kinds))
    return {BY_TEACHER: guessed.astype(np.float32), BY_RULE: by_rule.astype(np.float32)}


def _load(open_it: Callable[[], Predict], labels: Sequence[str], is_labeller: bool) -> Compute:
    """Open the teacher. If it is also the labeller, the predictions that it made as the labeller are reused."""
    predict = open_it()

    def compute(table: pa.Table) -> dict[str, Any]:
        flags, log_p = _flags(table), _uniform(table, labels)
        unread = np.zeros(len(table), bool)
        answered = (flags[BY_TEACHER] > 0) & is_labeller
        if answered.any():
            log_p[answered] = column_matrix(table[TEACHER])[answered]
        if (asked := ~answered & (flags[BY_RULE] == 0)).any():
            log_p[asked], unread[asked] = predict(table.filter(asked))
        if unread.any():
            possible = possible_labels(table["label"], labels)[unread]
            log_p[unread] = _log(possible / possible.sum(1, keepdims=True))
        return {TEACHER: log_p, _UNREAD: unread, **flags}

    return compute


def _write_labelled(
    shards: Shards, folder: Location, load: Callable[[], Predict], labels: Sequence[str], indices: range
) -> list[Counter[str]]:
    """Write these shards with their missing labels filled in, and return each shard's label counts."""
    predict, counts = load(), []
    for index in indices:
        table = shards.read(index)
        names, log_p = np.array(table["label"].to_pylist(), object), _uniform(table, labels)
        unread = np.zeros(len(table), bool)
        if (asked := names == DROP).any():
            log_p[asked], unread[asked] = predict(table.filter(asked))
            names[asked] = np.array(labels, object)[log_p[asked].argmax(1)]
        table = table.set_column(table.column_names.index("label"), "label", pa.array(names, pa.string()))
        table = table.append_column(TEACHER, matrix_column(log_p)).append_column(BY_TEACHER, pa.array(asked))
        write_shard(folder, index, table.filter(~unread))
        counts.append(Counter(names[~unread]))
    return counts


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _MIN_PROBABILITY))


def _uniform(table: pa.Table, labels: Sequence[str]) -> np.ndarray:
    return np.full((len(table), len(labels)), -np.log(len(labels)), np.float32)


def open_teacher(teacher: Teacher, labels: Sequence[str], skip_unreadable: bool, *, cuts: bool) -> Predict:
    """Load the teacher, and return a function that predicts the student's labels with it. With `cuts`, it truncates.

    For a student with two labels, the probabilities of `neutral` and `contradiction` are added up.
    """
    from nli_dist.inference.scoring import score_rows  # This imports torch, which other stages' tasks do not need.

    model = teacher.load().as_teacher() if cuts else teacher.load()
    alignment = align(model.labels, labels)
    shares = np.array([[alignment.labels[place] == label for label in labels] for place in alignment.from_model])

    def predict(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        scored = list(score_rows(model, [table.select(["premise", "hypothesis"])]))
        log_p = _log(np.concatenate([part.probabilities for part in scored]) @ shares)
        unread = np.concatenate([~part.answered for part in scored])
        if not cuts and model.reads_both_texts:
            unread |= np.concatenate([part.logits.cut_rows for part in scored])
        if skip_unreadable:
            reasons = model.unreadable(table["premise"].to_pylist(), table["hypothesis"].to_pylist())
            unread |= np.array([reason is not None for reason in reasons])
        return log_p, unread

    return predict
