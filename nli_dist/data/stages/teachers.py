"""A teacher's answers: as labels for rows that have none, and as the column `teacher`. Its debiasing rule is applied.

A teacher has no answer for a row that its tokenizer cannot read. Such a row learns its own label, or is dropped if it has
none. Runs of formats 1 and 2 took the teacher's answer all the same, and go on doing so when they are resumed.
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
from nli_dist.data.stages.augmentation import marks_of
from nli_dist.data.stages.workspace import Compute, Teacher, Workspace
from nli_dist.errors import InputError
from nli_dist.io.cache import Shards, write_shard
from nli_dist.io.storage import Location
from nli_dist.labels import DROP, align
from nli_dist.plurals import counted

logger = logging.getLogger("nli_dist")

_UNREAD = "unread_by_teacher"
_SHARDS_PER_TASK = 4  # a model is slow, so small tasks share the work more evenly
_LEAST_PROBABILITY = 1e-30

_Ask = Callable[[pa.Table], tuple[np.ndarray, np.ndarray]]
"""From rows to their log-probabilities, and whether the teacher could not read each."""


def label_rows(workspace: Workspace, rows: Rows) -> Rows:
    """The rows, with the labeller's likeliest label in place of each "-". Its probabilities are kept beside them."""
    if DROP not in rows.label_counts:
        return rows
    labeller, labels, checks = workspace.labeller, workspace.labels, workspace.run_format >= 3
    assert labeller is not None

    def build(folder: Location) -> dict[str, Any]:
        work = partial(_write_labelled, rows.shards, folder, labeller, labels, checks)
        found = workspace.map_shards(work, len(rows.shards.sizes), gpus=workspace.gpus, per_task=_SHARDS_PER_TASK)
        counts = [shard for task in found for shard in task]
        return {
            "source": "labelled by a teacher",
            "sizes": _without_empty(Shards(folder, tuple(shard.total() for shard in counts))),
            "label_counts": sum(counts, Counter[str]()),
        }

    entry = workspace.cache.entry("rows", ("labelled", rows.key, labeller.key, labels, checks), build)
    labelled = Rows.of(*entry, rows.fingerprint)
    if dropped := len(rows) - len(labelled):
        logger.warning(
            "%s left out of training, because %s no label and the teacher's tokenizer knows no word of the premise or "
            "of the hypothesis.",
            counted(dropped, "row is", "rows are"),
            "it has" if dropped == 1 else "they have",
        )
    return replace(labelled, unlabelled=rows.unlabelled + dropped, bad=rows.bad)


def _without_empty(shards: Shards) -> list[int]:
    """Renumber the shards so that none is empty, and give their sizes. Files after the last one are never read."""
    kept = [index for index, size in enumerate(shards.sizes) if size]
    for new, old in enumerate(kept):
        if new != old:
            write_shard(shards.folder, new, shards.read(old))
    return [shards.sizes[index] for index in kept]


def answers(workspace: Workspace, rows: Rows) -> Shards:
    """The columns `TEACHER`, `BY_TEACHER` and `BY_RULE`. A row labelled by rule is not put to the teacher."""
    teacher, labeller, checks = workspace.teacher, workspace.labeller, workspace.run_format >= 3
    if teacher is None:
        return workspace.add_columns(rows, (BY_TEACHER,), lambda: _flags)
    load = partial(_load, teacher, workspace.labels, labeller is not None and labeller.key == teacher.key, checks)
    key = (TEACHER, teacher.key, workspace.labels, checks)
    found = workspace.add_columns(rows, key, load, gpus=workspace.gpus, kind="predictions", per_task=_SHARDS_PER_TASK)
    unread = sum(int(found.read(index, [_UNREAD])[_UNREAD].to_numpy().sum()) for index in range(len(found.sizes)))
    if unread == len(rows):
        raise InputError("The teacher's tokenizer can read none of the training rows. Use one made for this language.")
    if unread:
        logger.warning(
            "The teacher's tokenizer knows no word of the premise or of the hypothesis in %s. There, the row's own "
            "label stands in for the teacher's answer.",
            counted(unread, "training row"),
        )
    return found


def _flags(table: pa.Table) -> dict[str, np.ndarray]:
    guessed = table[BY_TEACHER].to_numpy() if BY_TEACHER in table.column_names else np.zeros(len(table))
    by_rule = np.asarray(pc.equal(marks_of(table)[DERIVED], json.dumps("word_order")))
    return {BY_TEACHER: guessed.astype(np.float32), BY_RULE: by_rule.astype(np.float32)}


def _load(teacher: Teacher, labels: Sequence[str], is_labeller: bool, checks: bool) -> Compute:
    ask = _open(teacher, labels, checks)

    def compute(table: pa.Table) -> dict[str, Any]:
        flags, found = _flags(table), _uniform(table, labels)
        unread = np.zeros(len(table), bool)
        answered = (flags[BY_TEACHER] > 0) & is_labeller
        if answered.any():
            found[answered] = column_matrix(table[TEACHER])[answered]
        if (asked := ~answered & (flags[BY_RULE] == 0)).any():
            found[asked], unread[asked] = ask(table.filter(asked))
        if unread.any():
            own = possible_labels(table["label"], labels)[unread]
            found[unread] = _log(own / own.sum(1, keepdims=True))
        return {TEACHER: found, _UNREAD: unread, **flags}

    return compute


def _write_labelled(
    shards: Shards, folder: Location, teacher: Teacher, labels: Sequence[str], checks: bool, indices: range
) -> list[Counter[str]]:
    """Returns each shard's count of each label."""
    ask, counts = _open(teacher, labels, checks), []
    for index in indices:
        table = shards.read(index)
        names, found = np.array(table["label"].to_pylist(), object), _uniform(table, labels)
        unread = np.zeros(len(table), bool)
        if (asked := names == DROP).any():
            found[asked], unread[asked] = ask(table.filter(asked))
            names[asked] = np.array(labels, object)[found[asked].argmax(1)]
        table = table.set_column(table.column_names.index("label"), "label", pa.array(names, pa.string()))
        table = table.append_column(TEACHER, matrix_column(found)).append_column(BY_TEACHER, pa.array(asked))
        write_shard(folder, index, table.filter(~unread))
        counts.append(Counter(names[~unread]))
    return counts


def _log(probabilities: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(probabilities, _LEAST_PROBABILITY))


def _uniform(table: pa.Table, labels: Sequence[str]) -> np.ndarray:
    return np.full((len(table), len(labels)), -np.log(len(labels)), np.float32)


def _open(teacher: Teacher, labels: Sequence[str], checks: bool) -> _Ask:
    """A two-way student gets the sum of the teacher's other two labels. Without `checks`, every row counts as read."""
    from nli_dist.inference.scoring import score_rows  # here, so that other stages' tasks start without torch

    model = teacher.load()
    alignment = align(model.labels, labels)
    shares = np.array([[alignment.labels[place] == label for label in labels] for place in alignment.from_model])

    def ask(table: pa.Table) -> tuple[np.ndarray, np.ndarray]:
        scored = score_rows(model, [table.select(["premise", "hypothesis"])])
        found, unread = _log(np.concatenate([own.probabilities for own in scored]) @ shares), np.zeros(len(table), bool)
        if checks:
            reasons = model.unreadable(table["premise"].to_pylist(), table["hypothesis"].to_pylist())
            unread = np.array([reason is not None for reason in reasons])
        return found, unread

    return ask
