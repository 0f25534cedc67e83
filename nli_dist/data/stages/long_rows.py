"""The stages for `data.long`, which see to it that no training row is cut. Rows that all fit pass through untouched.

A row whose evidence was cut off still has its label, so it would teach the model to guess.
"""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.config.schema import DataSection
from nli_dist.data.corpus import SECOND_TWIN, Corpus, LongRows
from nli_dist.data.groups import Groups
from nli_dist.data.rows import Rows
from nli_dist.data.samples import sample_texts
from nli_dist.data.stages.mixture import Mixture
from nli_dist.data.stages.teachers import open_teacher
from nli_dist.data.stages.tokens import tokenise
from nli_dist.data.stages.window_choice import Choice, Pair, WindowChooser, least_room
from nli_dist.data.stages.workspace import LoadOnce, Teacher, Workspace, without_empty
from nli_dist.data.tokens import PairLimit
from nli_dist.errors import InputError
from nli_dist.io.cache import Shards, write_shard
from nli_dist.io.readers.columns import KEEP
from nli_dist.io.storage import Location
from nli_dist.labels import DROP, NOT_ENTAILMENT, is_nli, listed
from nli_dist.plurals import counted
from nli_dist.text.claims import claims
from nli_dist.text.evidence import alternatives

logger = logging.getLogger("nli_dist")

_CHECKED_ROWS, _REFUSED_SHARE = 200, 0.65
_ADVICE = "Raise data.max_length, or set data.long=cut to truncate such rows."


def check_long(data: DataSection, sets: Sequence[Rows], labels: Sequence[str]) -> None:
    """Refuse settings for long rows that do not suit the labels, and evidence of a form that is not known."""
    if (data.long == "window" or data.evidence) and not is_nli(labels):
        setting = "data.evidence" if data.evidence else "data.long=window"
        raise InputError(
            f"{setting} needs NLI's labels, which say how windows combine, and this run's are {listed(labels)}. "
            "If they mean NLI's, rename them with data.labels={A: entailment, ...}."
        )
    for table in (rows.shards.read(0) for rows in sets if data.evidence):
        for cell in table[name].to_pylist() if (name := f"{KEEP}{data.evidence}") in table.column_names else ():
            try:
                alternatives(json.loads(cell))
            except ValueError as error:
                raise InputError(f"data.evidence: the column {data.evidence!r} has {cell[:60]}. {error}") from None


def check_room(limit: PairLimit, mixture: Mixture, labels: Sequence[str], *, splits_claims: bool) -> None:
    """Refuse early, from a sample, training rows of which `fit_rows` would leave out well over half."""
    shares = []
    for rows in mixture.sets if is_nli(labels) else ():
        premises, hypotheses = sample_texts(rows, _CHECKED_ROWS)
        long = limit.exceeded_by(pa.table({"premise": premises, "hypothesis": hypotheses}))
        texts = [
            [claim.statement for claim in (claims(text) if splits_claims else ())] or [text]
            for text in compress(hypotheses, long)
        ]
        shares.append(sum(limit.room - limit.count(each).max() < least_room(limit) for each in texts) / len(long))
    if shares and (share := np.average(shares, weights=mixture.sizes)) > _REFUSED_SHARE:
        raise InputError(
            f"About {share:.0%} of the training rows are too long: the claim leaves no room in {limit.max_length} "
            f"tokens. {_ADVICE}"
        )


def has_long(workspace: Workspace, rows: Rows, limit: PairLimit) -> bool:
    """Return whether a row exceeds the limit. A labelled set is tokenised in any case, so its statistics tell."""
    if DROP in rows.label_counts:
        return workspace.exceeds(rows, limit)
    return Corpus(rows, tokenise(workspace, rows)).statistics().longer_than(limit.room) > 0


def fit_rows(workspace: Workspace, rows: Rows, model: Teacher | None, longest: int) -> tuple[Rows, LongRows]:
    """Return the user's rows with each long one replaced by its windows, for which `model` is asked.

    Labels other than NLI's give no way to choose a window. Such a row stays whole if it has at most `longest` tokens,
    which is how the model will read it when it predicts.
    """
    data, labels, limit = workspace.config.data, workspace.labels, workspace.limit
    if not has_long(workspace, rows, limit):
        return rows, LongRows(limit.max_length)
    if is_nli(labels):
        load = LoadOnce(partial(open_teacher, model, labels, skip_unreadable=True, cuts=False)) if model else None
        two_way = bool(data.evidence) or NOT_ENTAILMENT in rows.label_counts
        chooser = WindowChooser(limit, labels, data.evidence and KEEP + data.evidence, data.seed, load, two_way)
        fitted, found = _rewritten(
            workspace, rows, limit, chooser, (labels, data.evidence, data.seed, model and model.key)
        )
        reason, advice = (
            f"the claim, or the claim with its evidence, leaves no room in {limit.max_length} tokens",
            _ADVICE,
        )
        by = "the model's answers" if model else "their claims' words"
        logger.info(
            "%s in windows: %s chosen by gold evidence, and %s by %s.",
            counted(found.windowed, "long training row is read", "long training rows are read"),
            *(f"{count:,}" for count in (found.by_evidence, found.windowed - found.by_evidence)),
            by,
        )
        if data.evidence and found.windowed and not found.by_evidence:
            logger.warning("No long row has evidence in the column %r that is part of its premise.", data.evidence)
    else:
        fitted, found = _rewritten(workspace, rows, replace(limit, max_length=longest))
        reason = f"the encoder reads at most {longest:,} tokens, and these labels give no way to use windows"
        advice = "Set data.long=cut to truncate such rows."
        logger.warning(
            "Training rows of over data.max_length=%d tokens are read whole, up to %s tokens, which takes more memory. %s",
            *(limit.max_length, f"{longest:,}", advice),
        )
    if 2 * found.too_long > len(rows):
        raise InputError(f"{found.too_long:,} of the {len(rows):,} training rows are too long: {reason}. {advice}")
    if found.too_long:
        left_out = counted(found.too_long, "row is", "rows are")
        logger.warning("%s left out of training, because %s. %s", left_out, reason, advice)
    return fitted, found


def without_long(workspace: Workspace, rows: Rows, before: LongRows) -> tuple[Rows, LongRows]:
    """Leave out the derived rows that do not fit, such as a window that an edit has made longer."""
    limit = replace(workspace.limit, max_length=before.max_length)
    if not has_long(workspace, rows, limit):
        return rows, before
    fitted, found = _rewritten(workspace, rows, limit)
    logger.info("%s too long, and left out.", counted(found.too_long, "derived row is", "derived rows are"))
    return fitted, replace(before, too_long=before.too_long + found.too_long)


def _rewritten(
    workspace: Workspace, rows: Rows, limit: PairLimit, chooser: WindowChooser | None = None, key: object = None
) -> tuple[Rows, LongRows]:
    """Replace each row that exceeds the limit by what the chooser gives, or by nothing. `key` identifies the chooser."""

    def build(folder: Location) -> dict[str, Any]:
        work = partial(_write_shards, rows.shards, workspace.groups(), folder, limit, chooser)
        map_shards = workspace.map_with_model if chooser and chooser.model else workspace.map_shards
        labels, counts = zip(*(each for task in map_shards(work, len(rows.shards.sizes)) for each in task), strict=True)
        return {
            "source": "with its long rows fitted",
            "sizes": without_empty(Shards(folder, tuple(each.total() for each in labels))),
            "label_counts": sum(labels, Counter[str]()),
            "long": sum(counts, Counter[str]()),
        }

    folder, manifest = workspace.cache.entry("rows", ("long rows", rows.key, limit.key, key), build)
    fitted = replace(Rows.of(folder, manifest, rows.fingerprint), unlabelled=rows.unlabelled, bad=rows.bad)
    return fitted, LongRows(limit.max_length, **manifest["long"])


def _write_shards(
    shards: Shards, groups: Groups, folder: Location, limit: PairLimit, chooser: WindowChooser | None, indices: range
) -> list[tuple[Counter[str], Counter[str]]]:
    """Write these shards. Return, for each, the counts of its labels and the counts that `LongRows` has."""
    results = []
    for index in indices:
        table = groups.with_keys(shards.read(index))  # A window stays in its document's group.
        long = limit.exceeded_by(table)
        if SECOND_TWIN in table.column_names:  # Twins stay or go together.
            seconds = np.flatnonzero(table[SECOND_TWIN].to_numpy())
            long[seconds] = long[seconds - 1] = long[seconds] | long[seconds - 1]
        choices = chooser.choose(table.filter(long)) if chooser else [Choice([], False)] * int(long.sum())
        table = _with_pairs(table, long, [choice.pairs for choice in choices])
        write_shard(folder, index, table)
        counts = Counter("windowed" if choice.pairs else "too_long" for choice in choices)
        counts["by_evidence"] = sum(choice.by_evidence for choice in choices)
        results.append((Counter(table["label"].to_pylist()), counts))
    return results


def _with_pairs(table: pa.Table, long: np.ndarray, pairs: Sequence[list[Pair]]) -> pa.Table:
    """Put each long row's pairs in its place. They inherit its other columns, such as its id and its weight."""
    sources = np.repeat(np.flatnonzero(long), np.array([len(each) for each in pairs], int))
    new = table.drop_columns(list(Pair._fields)).take(sources)
    for at, name in enumerate(Pair._fields):
        new = new.append_column(table.field(name), pa.array([pair[at] for own in pairs for pair in own], pa.string()))
    joined = pa.concat_tables([table.filter(~long), new.select(table.column_names)])
    return joined.take(np.argsort(np.concatenate([np.flatnonzero(~long), sources]), kind="stable"))
