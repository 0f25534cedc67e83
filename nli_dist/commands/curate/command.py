"""`nli-dist curate`."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nli_dist.arguments.kept_columns import OwnColumns
from nli_dist.arguments.output import CLEAN, Output
from nli_dist.arguments.sets import GivenSet, OneSet, Reading, Sets, documents_reading, named_sets, sources_of
from nli_dist.cluster.on_request import Spreader, spreader
from nli_dist.commands.curate.dropping import REASONS, Drop, choose_reasons, highest, parse_drop
from nli_dist.commands.curate.lines import KEYS, RUN_KEYS, Curated, DroppedRows
from nli_dist.commands.curate.marks import mark_rows
from nli_dist.commands.curate.page import curation_page, findings
from nli_dist.data.rows import Rows, labelled_part, take, write_rows
from nli_dist.data.samples import sample_texts
from nli_dist.errors import InputError
from nli_dist.evaluation.audit import audit_rows, count_shards, labels_of
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.io.cache import Cache, digest
from nli_dist.io.readers.columns import own_values
from nli_dist.io.readers.filtered_copy import Copy
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import as_files
from nli_dist.io.storage import Location
from nli_dist.plurals import counted
from nli_dist.progress import OnProgress, Progress, ignore

if TYPE_CHECKING:
    from nli_dist.arguments.models import Model

logger = logging.getLogger("nli_dist")

_ROWS, _RESULT = "rows.jsonl", "curation.json"
_SHOWN, _SHOWN_DOUBTED = 8, 25


@documents_reading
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
) -> dict[str, Any]:
    """Mark each row of a labelled set, and write the set again without its repeats and its leaks into `against`.

    `run` adds that model's doubt about each label. `drop` adds kinds of row to leave out: "conflicts", "doubted=SHARE"
    and "z-filter=SHARE". `out` gets `rows.jsonl`, whose lines have `id` and the columns in `keep`; `clean.EXT`; and a
    page. Returns the counts, and the audit `before` and `after`. `cluster` spreads the passes over the rows on Ray.
    """
    asked, given = parse_drop(drop), GivenSet.of(data, reading)
    if "doubted" in asked and run is None:
        raise InputError("--drop doubted needs a model that doubts. Train on this set, and name the run with --run.")
    others = named_sets(against, reading, ids=False, required=False)
    own = OwnColumns.of(keep, [*KEYS, *RUN_KEYS])
    judge = None
    if run is not None:
        from nli_dist.commands.curate.doubt import Judge  # only here does curate need torch

        judge = Judge.of(run, model_labels)
    on_progress(Progress("reading the data"))
    allowed = judge.model.labels if judge else None
    whole = given.load(allowed, keep=own.names, every_row=True)
    copy = Copy(PairReader(as_files(given.source, Cache.at()), given.options).files())
    output = Output.at(out, [_ROWS, CLEAN + copy.suffix, _RESULT], sources_of(given, *others.values()), [run])
    readers = [PairReader(other.source, other.options, labelled=False) for other in others.values()]
    for reader in readers:
        next(iter(reader))  # a wrong column shows before any work
    rows, doubts = labelled_part(whole, Cache.at()), None
    labels = labels_of(rows)

    def step(activity: str, total: int, done: int) -> None:
        on_progress(Progress(activity, done, total))

    def audited(activity: str, rows: Rows, spread: Spreader) -> dict[str, Any]:
        parts = spread.over(rows.shards, partial(count_shards, rows, labels))
        return audit_rows(rows, labels, parts, {}, partial(step, activity, len(rows)))

    with spreader(cluster) as spread:
        on_progress(Progress("marking the rows"))
        marks = mark_rows(rows, labels, readers, spread)
        if judge:
            judge.model.warn_of_unknown(given.source.spec, *sample_texts(rows))
            doubts = judge.doubts(rows, spread, partial(step, "scoring the rows", len(rows)))
            if doubts.truncated:
                logger.warning("%s truncated for the run's model.", counted(doubts.truncated, "pair was", "pairs were"))
        on_progress(Progress("choosing the rows to drop"))
        curated = Curated(marks, doubts, choose_reasons(rows, marks, doubts.doubt if doubts else None, asked))
        before, kept = audited("auditing the set", rows, spread), curated.reasons == 0
        after = before if kept.all() else None
        if after is None and kept.any():
            after = audited("auditing what is kept", _part(rows, kept), spread)
    result = _counts(rows, curated, asked, list(others)) | {"before": before, "after": after}
    result = {"findings": findings(result), **result, "examples": _examples(rows, curated)}
    for each in (given, *others.values()):
        each.check_unchanged()
    if output.folder is not None:
        on_progress(Progress("writing the files"))
        with output.writer(CLEAN + copy.suffix) as file, _still(given, whole):
            copy.write(file, DroppedRows(rows, curated.reasons))
        with output.lines(_ROWS) as write:
            for lines in curated.lines(whole, own):
                write(lines)
        result["clean"] = output.receipt(CLEAN + copy.suffix)
    output.finish(_RESULT, result, lambda: curation_page(given.source.spec, result, doubts))
    return result


@contextmanager
def _still(given: GivenSet, rows: Rows) -> Iterator[None]:
    """Refuse a set that, after the block, no longer holds `rows`. Rows are dropped by their places in its files."""
    try:
        yield
    except Exception:
        given.check_unchanged()  # a half-saved file fails in many ways, and this is the cause to report
        raise
    given.check_unchanged(rows)


def _part(rows: Rows, kept: np.ndarray) -> Rows:
    def build(folder: Location) -> dict[str, Any]:
        masks = np.split(kept, np.cumsum(rows.shards.sizes)[:-1])
        tables = (table.filter(mask) for table, mask in zip(rows.shards, masks, strict=True))
        return {"source": "a curated set", **write_rows(folder, tables)}

    entry = Cache.at().entry("rows", (rows.key, "curated", digest(np.packbits(kept).tobytes().hex())), build)
    return replace(Rows.of(*entry, rows.fingerprint), unlabelled=rows.unlabelled, bad=rows.bad, names=rows.names)


def _counts(rows: Rows, curated: Curated, asked: dict[str, float], against: list[str]) -> dict[str, Any]:
    marks, doubts, dropped = curated.marks, curated.doubts, np.bincount(curated.reasons, minlength=len(REASONS))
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
            if reason in asked
        },
    }


def _examples(rows: Rows, curated: Curated) -> dict[str, list[dict[str, Any]]]:
    """The rows most worth a person's look, by kind."""
    marks, first = curated.marks, curated.marks.repeats.original < 0
    conflicts = np.flatnonzero(marks.repeats.conflict & first)
    chosen = {
        **({"doubted": highest(curated.doubts.doubt, first, _SHOWN_DOUBTED)} if curated.doubts else {}),
        "conflict": conflicts[np.argsort(marks.repeats.pair[conflicts], kind="stable")[: 2 * _SHOWN]],
        "leak": np.flatnonzero(marks.leak)[:_SHOWN],
        "repeat": np.flatnonzero(~first)[:_SHOWN],
        "shortcut": highest(marks.shortcut, first, _SHOWN),
    }
    examples = {}
    for kind, places in chosen.items():
        if len(places):
            table = take(rows, places, ["id", "premise", "hypothesis", "label"])
            parts = own_values(table), table.drop_columns("id").to_pylist(), curated.values(places)
            examples[kind] = [start | texts | values for start, texts, values in zip(*parts, strict=True)]
    return examples
