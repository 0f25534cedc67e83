"""The function `nli_dist.curate`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from nli_dist.arguments.kept_columns import KeptColumns
from nli_dist.arguments.output import CLEAN, Output
from nli_dist.arguments.sets import InputSet, OneSet, Reading, Sets, named_sets, takes_sets
from nli_dist.cluster.on_request import Spreader, spreader
from nli_dist.commands.curate.dropping import REASONS, Drop, choose_reasons, highest, parse_drop
from nli_dist.commands.curate.findings import findings
from nli_dist.commands.curate.lines import KEYS, RUN_KEYS, Curation, DroppedRows
from nli_dist.commands.curate.marks import mark_rows
from nli_dist.commands.curate.result import CurateResult
from nli_dist.data.rows import Rows, labelled_part, take, write_rows
from nli_dist.data.samples import sample_texts
from nli_dist.errors import InputError
from nli_dist.evaluation.audit import audit_rows, count_shards, labels_of
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.io.cache import Cache, digest
from nli_dist.io.readers.columns import user_values
from nli_dist.io.readers.filtered_copy import Copy
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import as_files
from nli_dist.io.storage import Location
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.wording import argument

if TYPE_CHECKING:
    from nli_dist.arguments.models import Model

_ROWS, _RESULT = "rows.jsonl", "curation.json"
_EXAMPLES, _DOUBTED_EXAMPLES = 8, 25


@takes_sets
def curate(
    data: OneSet,
    *,
    run: "Model | None" = None,
    against: Sets = (),
    drop: Drop = (),
    out: str | os.PathLike[str] | None = None,
    model_labels: ModelLabels | None = None,
    cluster: bool = False,
    keep: Sequence[str] = (),
    reading: Reading = None,
    on_progress: OnProgress = ignore,
) -> CurateResult:
    """Mark the faults of each row of a labelled set, and write a copy of the set without its repeats and leaks.

    Args:
        data: A labelled set.
        run: A run that was trained on this set, or another model. Each row then gets that model's doubt about its label.
        against: Other sets, such as test sets. A row whose pair is in one of them is a leak.
        drop: More kinds of row to leave out: "conflicts", "doubted=SHARE" and "z-filter=SHARE".
        out: A folder for the clean copy `clean.EXT`, `rows.jsonl` with each row's marks, `curation.json` and
            `report.html`. By default, nothing is written.
        model_labels: The labels of `run` in the order of its logits, or a mapping that renames them.
        cluster: Whether to process the rows in parallel on Ray.
        keep: Columns to copy into each row's marks, after its `id`.
        reading: How to read the sets. See below.
        on_progress: A function that is called with each `Progress` update.

    Returns:
        The content of `curation.json`. `findings` is a list of sentences. `flagged`, `dropped` and `kept` count the rows,
        and `before` and `after` are audits of the set and of its clean copy. A notebook displays it as the report.
        `to_pandas()` has each row's marks, with or without `out`, under the index of a set that is a DataFrame.

    Example:
        >>> result = nli_dist.curate("train.csv", against="test.csv", drop="conflicts", out="reports/curate")
        >>> result["kept"], result["clean"]["file"]
        >>> clean = frame[nli_dist.curate(frame).to_pandas()["dropped"].isna()]
    """
    limits, dataset = parse_drop(drop), InputSet.of(data, reading)
    if "doubted" in limits and run is None:
        raise InputError(
            f"{argument('--drop', 'doubted')} needs a model that doubts. "
            f"Train on this set, and name the run with {argument('--run')}."
        )
    others = named_sets(against, reading, ids=False)
    kept_columns = KeptColumns.of(keep, [*KEYS, *RUN_KEYS])
    checker = None
    if run is not None:
        # These import torch.
        from nli_dist.arguments.scoring import read_as_in_training
        from nli_dist.commands.curate.doubt import LabelChecker

        checker = LabelChecker.of(run, model_labels, for_cluster=cluster)
        dataset = read_as_in_training(dataset, checker.model)
    on_progress(Progress("reading the data"))
    allowed = checker.model.labels if checker else None
    all_rows = dataset.load(allowed, keep=kept_columns.names, every_row=True)
    copy = Copy(PairReader(as_files(dataset.source, Cache.at()), dataset.options).files())
    output = Output.at(out, [_ROWS, CLEAN + copy.suffix, _RESULT], [dataset, *others.values()], [run])
    readers = [PairReader(other.source, other.options, labelled=False) for other in others.values()]
    for reader in readers:
        next(iter(reader))  # This reports a wrong column before any work is done.
    rows, doubts = labelled_part(all_rows, Cache.at()), None
    labels = labels_of(rows)

    def step(activity: str, total: int, done: int) -> None:
        on_progress(Progress(activity, done, total))

    def audited(activity: str, rows: Rows, spread: Spreader) -> dict[str, Any]:
        parts = spread.over(rows.shards, partial(count_shards, rows, labels))
        return audit_rows(rows, labels, parts, {}, partial(step, activity, len(rows)))

    with spreader(cluster) as spread:
        on_progress(Progress("marking the rows"))
        marks = mark_rows(rows, labels, readers, spread)
        if checker:
            checker.model.warn_of_unknown(dataset.source.spec, *sample_texts(rows))
            doubts = checker.doubts(rows, spread, partial(step, "scoring the rows", len(rows)))
        on_progress(Progress("choosing the rows to drop"))
        curation = Curation(marks, doubts, choose_reasons(rows, marks, doubts.doubt if doubts else None, limits))
        before, kept = audited("auditing the set", rows, spread), curation.reasons == 0
        after = before if kept.all() else None
        if after is None and kept.any():
            after = audited("auditing what is kept", _kept_rows(rows, kept), spread)
    counts = _counts(rows, curation, limits, list(others)) | {"before": before, "after": after}
    result = CurateResult(findings=findings(counts), **counts, examples=_examples(rows, curation))
    result.title, result.doubts = dataset.source.spec, doubts
    given = data["path"] if isinstance(data, Mapping) else data
    result.index = given.index if isinstance(given, pd.DataFrame) else None
    for each in (dataset, *others.values()):
        each.check_unchanged()
    if output.folder is not None:
        on_progress(Progress("writing the files"))
        with output.writer(CLEAN + copy.suffix) as file, _checked_unchanged(dataset, all_rows):
            copy.write(file, DroppedRows(rows, curation.reasons))
        with output.lines(_ROWS) as write:
            for lines in curation.lines(all_rows, kept_columns):
                write(lines)
        result["clean"], result.rows_file = output.file_record(CLEAN + copy.suffix), output.file_record(_ROWS)
    else:
        result.keep_marks(curation.lines(all_rows, kept_columns))
    output.finish(_RESULT, result, result._page)
    return result


@contextmanager
def _checked_unchanged(dataset: InputSet, rows: Rows) -> Iterator[None]:
    """Raise an error if the set has changed by the end of the block. Rows are dropped by position, so it must not change."""
    try:
        yield
    except Exception:
        dataset.check_unchanged()  # If the file was being saved, report that instead of the error that it caused.
        raise
    dataset.check_unchanged(rows)


def _kept_rows(rows: Rows, kept: np.ndarray) -> Rows:
    def build(folder: Location) -> dict[str, Any]:
        masks = np.split(kept, np.cumsum(rows.shards.sizes)[:-1])
        tables = (table.filter(mask) for table, mask in zip(rows.shards, masks, strict=True))
        return {"source": "a curated set", **write_rows(folder, tables)}

    entry = Cache.at().entry("rows", (rows.key, "curated", digest(np.packbits(kept).tobytes().hex())), build)
    return replace(Rows.of(*entry, rows.fingerprint), unlabelled=rows.unlabelled, bad=rows.bad, names=rows.names)


def _counts(rows: Rows, curation: Curation, limits: dict[str, float], against: list[str]) -> dict[str, Any]:
    marks, doubts, dropped = curation.marks, curation.doubts, np.bincount(curation.reasons, minlength=len(REASONS))
    return {
        "format_version": 1,
        "n": len(rows),
        "skipped": rows.unlabelled,
        "bad_rows": rows.bad,
        "kept": int(dropped[0]),
        **({"unreadable": doubts.unreadable} if doubts else {}),
        "against": against,
        "flagged": {name: int(flag.sum()) for name, flag in marks.flags.items()}
        | ({"doubted": int((doubts.doubt > 0.9).sum())} if doubts else {}),
        "dropped": {
            reason: {"n": int(count), "share": float(count / len(rows))}
            for reason, count in zip(REASONS, dropped, strict=True)
            if reason in limits
        },
    }


def _examples(rows: Rows, curation: Curation) -> dict[str, list[dict[str, Any]]]:
    """Return the rows that a person should look at first, for each kind of fault."""
    marks, first = curation.marks, curation.marks.repeats.original < 0
    conflicts = np.flatnonzero(marks.repeats.conflict & first)
    chosen = {
        **({"doubted": highest(curation.doubts.doubt, first, _DOUBTED_EXAMPLES)} if curation.doubts else {}),
        "conflict": conflicts[np.argsort(marks.repeats.pair[conflicts], kind="stable")[: 2 * _EXAMPLES]],
        "leak": np.flatnonzero(marks.leak)[:_EXAMPLES],
        "repeat": np.flatnonzero(~first)[:_EXAMPLES],
        "shortcut": highest(marks.shortcut, first, _EXAMPLES),
    }
    examples = {}
    for kind, positions in chosen.items():
        if len(positions):
            table = take(rows, positions, ["id", "premise", "hypothesis", "label"])
            parts = user_values(table), table.drop_columns("id").to_pylist(), curation.values(positions)
            examples[kind] = [ids | texts | values for ids, texts, values in zip(*parts, strict=True)]
    return examples
