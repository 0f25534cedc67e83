"""A corpus's shortcuts, measured without a trained model. One streaming pass, and experts on a bounded sample."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import stats

from nli_dist.data.artifacts import ARTIFACTS, Artifacts
from nli_dist.data.columns import SLICE, own_values, slice_masks
from nli_dist.data.corpus import label_indices
from nli_dist.data.repeats import Repeats, pair_hashes, text_hashes
from nli_dist.data.rows import Rows, sample, take
from nli_dist.data.words import Cue, WordCounts, looks_english, terms, words
from nli_dist.evaluation.chance import CHANCE
from nli_dist.evaluation.intervals import wilson
from nli_dist.labels import Alignment, align, label_set
from nli_dist.models.experts import LinearExpert, features

TOP_WORDS = 15
SAMPLE_ROWS = 100_000
_EXAMPLES = 3
_SHOWN = ["id", "premise", "hypothesis", "label"]
_HELD_OUT_FOLDS = 8
_ENOUGH_HELD_OUT = 200


@dataclass(frozen=True)
class Counted:
    """What the pass finds in some of a set's shards."""

    words: WordCounts
    artifact_labels: np.ndarray
    artifact_pairs: np.ndarray
    slices: dict[tuple[str, str], np.ndarray]
    """By column and value: the rows with each label, and then those with each artifact."""
    hashes: np.ndarray
    gold: np.ndarray
    """These two have a value for each row, 9 bytes together. Nothing else grows with the set."""


def labels_of(rows: Rows) -> tuple[str, ...]:
    """The labels that a set is audited in."""
    return align(label_set(rows.label_counts), rows.label_counts).labels


def count_shards(rows: Rows, labels: Sequence[str], indices: range) -> Counted:
    table = pa.concat_tables(rows.shards.read(index) for index in indices)
    gold, hypotheses = label_indices(table["label"], align(labels, rows.label_counts)), table["hypothesis"].to_pylist()
    flags = np.array(list(Artifacts.of(table["premise"].to_pylist(), hypotheses).flags().values()), int)
    per_row = np.hstack([np.eye(len(labels), dtype=int)[gold], flags.T])
    return Counted(
        WordCounts.of(hypotheses, gold.tolist(), len(labels)),
        flags @ np.eye(len(labels), dtype=int)[gold],
        flags @ flags.T,
        {key: per_row[own].sum(0) for key, own in slice_masks(table).items()},
        pair_hashes(table),
        gold.astype(np.int8),
    )


def audit_rows(
    rows: Rows,
    labels: Sequence[str],
    parts: Iterable[Counted],
    against: dict[str, Rows],
    on_rows: Callable[[int], None],
) -> dict[str, Any]:
    """`parts` cover the set's shards, in order."""
    alignment, counts = align(labels, rows.label_counts), WordCounts.of([], [], len(labels))
    by_label, together = np.zeros((len(ARTIFACTS), len(labels)), int), np.zeros((len(ARTIFACTS),) * 2, int)
    hashes, gold, done = np.empty(len(rows), np.uint64), np.empty(len(rows), np.int8), 0
    slices: dict[tuple[str, str], np.ndarray] = {}
    for part in parts:
        slices |= {key: slices.get(key, 0) + own for key, own in part.slices.items()}
        counts += part.words
        by_label += part.artifact_labels
        together += part.artifact_pairs
        own = slice(done, done := done + len(part.gold))
        hashes[own], gold[own] = part.hashes, part.gold
        on_rows(done)
    prior = np.array(counts.rows) / len(rows)
    drawn = sample(rows, SAMPLE_ROWS, 0, [*_SHOWN, *dict.fromkeys(SLICE + column for column, _ in slices)])
    alone = {kind: _one_text_accuracy(kind, drawn, alignment) for kind in ("hypothesis", "premise")}
    cues = _cues(counts, labels)
    return {
        "n": len(rows),
        "skipped": rows.unlabelled,
        "bad_rows": rows.bad,
        "columns": dict(rows.names),
        "english": all(looks_english(drawn[text][:1000].to_pylist()) for text in ("premise", "hypothesis")),
        "labels": {name: {"n": counts.rows[k], "share": prior[k]} for k, name in enumerate(labels)},
        "majority": float(prior.max()),
        **{f"{kind}_only": scores for kind, (scores, _) in alone.items()},
        "words": cues,
        "word_examples": _word_examples(drawn, cues),
        "artifacts": {name: _artifact(by_label[a], prior, labels, len(rows)) for a, name in enumerate(ARTIFACTS)},
        "co_occurrence": {
            name: dict(zip(ARTIFACTS, together[a].tolist(), strict=True)) for a, name in enumerate(ARTIFACTS)
        },
        "slices": _slices(slices, labels, prior, len(rows), drawn, alone["hypothesis"][1]),
        **_repeats(rows, Repeats.of(hashes, gold)),
        "leakage": {name: _leakage(rows, hashes, other) for name, other in against.items()},
    }


def _one_text_accuracy(kind: str, table: pa.Table, alignment: Alignment) -> tuple[dict[str, Any] | None, np.ndarray]:
    """An n-gram model's, on a held-out eighth of the rows, and for each row 1 if right, 0 if wrong, or NaN if not held out.

    No premise is on both sides.
    An eighth of a small set proves nothing, so further eighths are held out in turn, until enough rows are scored.
    """
    gold, folds = label_indices(table["label"], alignment), text_hashes(table["premise"]) % _HELD_OUT_FOLDS
    used, right = np.unique(folds), np.full(len(gold), np.nan)
    if len(used) < 2:
        return None, right
    inputs = features(kind, table["premise"].to_pylist(), table["hypothesis"].to_pylist())
    scored, turns = np.zeros(len(gold), bool), 0
    while turns < len(used) and scored.sum() < _ENOUGH_HELD_OUT:
        held = folds == used[turns]
        expert = LinearExpert.fit(kind, inputs[~held], gold[~held], len(alignment.labels))
        right[held] = expert.predict(inputs[held]).argmax(1) == gold[held]
        scored, turns = scored | held, turns + 1
    n, correct = int(scored.sum()), int(np.nansum(right))
    majority = np.bincount(gold[scored]).max() / n
    # Folds that trained one another's models are not independent. With all of them, the variance can double.
    inflation = 1 + (turns - 1) / (len(used) - 1)
    trials = round(n / inflation)
    hits = round(correct / n * trials)
    significant = stats.binom.sf(hits - 1, trials, majority) < CHANCE
    return {
        "n": n,
        "accuracy": correct / n,
        "interval": list(wilson(hits, trials)),
        "significant": bool(significant),
    }, right


def _cues(counts: WordCounts, labels: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    """Words whose tie to a label passes an exact test, corrected for the number of words and labels tried."""
    ranked, found = counts.cues(), {}
    threshold = CHANCE / max(1, sum(map(len, ranked)))
    for name, cues, rows in zip(labels, ranked, counts.rows, strict=True):
        chance = stats.binom.sf([cue.count - 1 for cue in cues], [cue.total for cue in cues], rows / sum(counts.rows))
        found[name] = _strongest(cue for cue, p in zip(cues, chance, strict=True) if p < threshold)
    return found


def _strongest(cues: Iterable[Cue]) -> list[dict[str, Any]]:
    """The top cues, less those that only repeat a commoner one above them, as 没吃 and 没跑 repeat 没.

    Of equally strong ones the longest comes first, since a reader knows ไม่ (not) better than its halves.
    """
    listed: dict[str, Cue] = {}
    for cue in sorted(cues, key=lambda cue: (-cue.pmi, -len(words(cue.word)))):
        parts = words(cue.word)
        within = [*parts, *map("".join, pairwise(parts))]
        if len(listed) < TOP_WORDS and not any(part in listed and listed[part].total > cue.total for part in within):
            listed[cue.word] = cue
    return [asdict(cue) for cue in listed.values()]


def _word_examples(table: pa.Table, cues: dict[str, list[dict[str, Any]]]) -> list[dict[str, str]]:
    wanted = {(label, cue["word"]) for label, ranked in cues.items() for cue in ranked[:2]}
    found: dict[tuple[str, str], dict[str, str]] = {}
    for batch in table.to_batches(1024):
        for row in _shown(pa.table(batch)) if len(found) < len(wanted) else ():
            for key in wanted.intersection((row["label"], word) for word in terms(row["hypothesis"])):
                found.setdefault(key, row | {"word": key[1]})
    return [found[key] for key in sorted(found)]


def _artifact(
    counts: np.ndarray, prior: np.ndarray, labels: Sequence[str], rows: int, tried: int = 1
) -> dict[str, Any]:
    """The labels of a part of the set, which is one of `tried` such parts."""
    n = int(counts.sum())
    if not n:
        return {"n": 0, "share": 0.0, "labels": None, "leans_to": None, "significant": False}
    leans = int((counts / n - prior).argmax())
    significant = stats.binom.sf(counts[leans] - 1, n, prior[leans]) < CHANCE / len(labels) / tried
    shares = dict(zip(labels, (counts / n).tolist(), strict=True))
    return {"n": n, "share": n / rows, "labels": shares, "leans_to": labels[leans], "significant": bool(significant)}


def _slices(
    counts: dict[tuple[str, str], np.ndarray],
    labels: Sequence[str],
    prior: np.ndarray,
    rows: int,
    drawn: pa.Table,
    right: np.ndarray,
) -> dict[str, dict[str, Any]]:
    """For each value of each slice column: its labels, its artifacts, and how well its hypotheses alone are answered."""
    found: dict[str, dict[str, Any]] = {}
    masks, scored = slice_masks(drawn), ~np.isnan(right)
    for (column, value), own in sorted(counts.items()):
        by_label, held = own[: len(labels)], right[scored & masks.get((column, value), False)]
        found.setdefault(column, {})[value] = {
            **_artifact(by_label, prior, labels, rows, len(counts)),
            "artifacts": dict(zip(ARTIFACTS, (own[len(labels) :] / by_label.sum()).tolist(), strict=True)),
            "hypothesis_only": {"n": len(held), "accuracy": float(held.mean()) if len(held) else None},
        }
    return found


def _repeats(rows: Rows, repeats: Repeats) -> dict[str, Any]:
    """Rows whose pair has stood before, and pairs with more than one label. An example stands once with each label."""

    def examples(chosen: np.ndarray) -> list[dict[str, Any]]:
        firsts = [np.flatnonzero((repeats.pair == pair) & (repeats.original < 0)) for pair in chosen[:_EXAMPLES]]
        return [row for own in firsts for row in sorted(_shown(take(rows, own, _SHOWN)), key=lambda row: row["label"])]

    pairs, conflicting = np.arange(repeats.pair.max() + 1), np.unique(repeats.pair[repeats.conflict])
    again = int((repeats.pair >= 0).sum()) - len(pairs)
    return {
        "duplicates": {"n": again, "examples": examples(np.setdiff1d(pairs, conflicting))},
        "conflicts": {"n": len(conflicting), "examples": examples(conflicting)},
    }


def _leakage(rows: Rows, hashes: np.ndarray, other: Rows) -> dict[str, Any]:
    """The other set's rows that are in this one. The examples are this set's, with its ids."""
    theirs = np.concatenate([pair_hashes(table) for table in other.shards])
    leaked = theirs[np.isin(theirs, hashes)]
    places = np.array([(hashes == value).argmax() for value in leaked[:_EXAMPLES]])
    return {"n": len(leaked), "of": len(other), "examples": _shown(take(rows, places, _SHOWN)) if len(places) else []}


def _shown(table: pa.Table) -> list[dict[str, Any]]:
    return [start | row for start, row in zip(own_values(table), table.select(_SHOWN[1:]).to_pylist(), strict=True)]
