"""A teacher's answers: as labels for rows that have none, and as the column `teacher`. Its debiasing rule is applied."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.data.cache import Shards, write_shard
from nli_dist.data.corpus import BY_RULE, BY_TEACHER, DERIVED, TEACHER, column_matrix, matrix_column
from nli_dist.data.rows import Rows
from nli_dist.labels import DROP, align
from nli_dist.stages.deriving import marks_of
from nli_dist.stages.workspace import Compute, Teacher, Workspace
from nli_dist.storage import Location

_SHARDS_PER_TASK = 4  # a model is slow, so small tasks share the work more evenly
_LEAST_PROBABILITY = 1e-30

_Ask = Callable[[pa.Table], np.ndarray]


def label_rows(workspace: Workspace, rows: Rows) -> Rows:
    """The rows, with the labeller's likeliest label in place of each "-". Its probabilities are kept beside them."""
    if DROP not in rows.label_counts:
        return rows
    labeller, labels = workspace.labeller, workspace.labels
    assert labeller is not None

    def build(folder: Location) -> dict[str, Any]:
        work = partial(_write_labelled, rows.shards, folder, labeller, labels)
        found = workspace.map_shards(work, len(rows.shards.sizes), gpus=workspace.gpus, per_task=_SHARDS_PER_TASK)
        return {
            "source": "labelled by a teacher",
            "sizes": rows.shards.sizes,
            "label_counts": sum(found, Counter[str]()),
        }

    entry = workspace.cache.entry("rows", ("labelled", rows.key, labeller.key, labels), build)
    return replace(Rows.of(*entry, rows.fingerprint), unlabelled=rows.unlabelled, bad=rows.bad)


def answers(workspace: Workspace, rows: Rows) -> Shards:
    """The columns `TEACHER`, `BY_TEACHER` and `BY_RULE`. A row labelled by rule is not put to the teacher."""
    teacher, labeller = workspace.teacher, workspace.labeller
    if teacher is None:
        return workspace.add_columns(rows, (BY_TEACHER,), lambda: _flags)
    load = partial(_load, teacher, workspace.labels, labeller is not None and labeller.key == teacher.key)
    key = (TEACHER, teacher.key, workspace.labels)
    return workspace.add_columns(rows, key, load, gpus=workspace.gpus, kind="predictions", per_task=_SHARDS_PER_TASK)


def _flags(table: pa.Table) -> dict[str, np.ndarray]:
    guessed = table[BY_TEACHER].to_numpy() if BY_TEACHER in table.column_names else np.zeros(len(table))
    by_rule = np.asarray(pc.equal(marks_of(table)[DERIVED], json.dumps("word_order")))
    return {BY_TEACHER: guessed.astype(np.float32), BY_RULE: by_rule.astype(np.float32)}


def _load(teacher: Teacher, labels: Sequence[str], is_labeller: bool) -> Compute:
    ask = _open(teacher, labels)

    def compute(table: pa.Table) -> dict[str, Any]:
        flags, found = _flags(table), _uniform(table, labels)
        answered = (flags[BY_TEACHER] > 0) & is_labeller
        if answered.any():
            found[answered] = column_matrix(table[TEACHER])[answered]
        if (asked := ~answered & (flags[BY_RULE] == 0)).any():
            found[asked] = ask(table.filter(asked))
        return {TEACHER: found, **flags}

    return compute


def _write_labelled(
    shards: Shards, folder: Location, teacher: Teacher, labels: Sequence[str], indices: range
) -> Counter[str]:
    ask, counts = _open(teacher, labels), Counter[str]()
    for index in indices:
        table = shards.read(index)
        names, found = np.array(table["label"].to_pylist(), object), _uniform(table, labels)
        if (asked := names == DROP).any():
            found[asked] = ask(table.filter(asked))
            names[asked] = np.array(labels, object)[found[asked].argmax(1)]
        table = table.set_column(table.column_names.index("label"), "label", pa.array(names, pa.string()))
        table = table.append_column(TEACHER, matrix_column(found)).append_column(BY_TEACHER, pa.array(asked))
        write_shard(folder, index, table)
        counts.update(names)
    return counts


def _uniform(table: pa.Table, labels: Sequence[str]) -> np.ndarray:
    return np.full((len(table), len(labels)), -np.log(len(labels)), np.float32)


def _open(teacher: Teacher, labels: Sequence[str]) -> _Ask:
    """A function from rows to log-probabilities of `labels`. A two-way student gets the sum of the teacher's other two."""
    from nli_dist.inference.scoring import score_rows  # here, so that other stages' tasks start without torch

    model = teacher.load()
    alignment = align(model.labels, labels)
    shares = np.array([[alignment.labels[place] == label for label in labels] for place in alignment.from_model])

    def ask(table: pa.Table) -> np.ndarray:
        scored = score_rows(model, [table.select(["premise", "hypothesis"])])
        return np.log(np.maximum(np.concatenate([own.probabilities for own in scored]) @ shares, _LEAST_PROBABILITY))

    return ask
