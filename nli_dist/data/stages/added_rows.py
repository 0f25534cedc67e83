"""A summary, for a run's report, of the training rows that the user did not label."""

import json
from collections import Counter, defaultdict

from nli_dist.data.corpus import BY_TEACHER, DERIVED, ID, SOURCE_ID
from nli_dist.data.rows import Rows
from nli_dist.evaluation.scores import AddedRow, AddedRows

_SAMPLES, _LONGEST_TEXT = 10, 500


def added_rows(rows: Rows) -> dict[str, AddedRows]:
    """Return the number of derived or teacher-labelled rows of each kind, with a few examples."""
    marks = [name for name in (DERIVED, BY_TEACHER) if name in rows.shards.read(0).column_names]
    counts, samples = Counter[str](), defaultdict[str, list[AddedRow]](list)
    for index in range(len(rows.shards.sizes) if marks else 0):
        kinds = [_kind(row) for row in rows.shards.read(index, marks).to_pylist()]
        counts.update(filter(None, kinds))
        if any(len(samples[kind]) < _SAMPLES for kind in set(filter(None, kinds))):
            for kind, row in zip(kinds, rows.shards.read(index).to_pylist(), strict=True):
                if kind and len(samples[kind]) < _SAMPLES:
                    texts = {name: row[name][:_LONGEST_TEXT] for name in ("premise", "hypothesis", "label")}
                    samples[kind].append(AddedRow(source_id=json.loads(row.get(SOURCE_ID, row[ID])), **texts))
    return {kind: AddedRows(n=count, samples=samples[kind]) for kind, count in counts.items()}


def _kind(row: dict[str, str]) -> str | None:
    if row.get(DERIVED, "null") != "null":
        return row[DERIVED].strip('"')
    return "unlabelled" if row.get(BY_TEACHER) else None
