"""A corpus's shortcuts, measured without a trained model. One streaming pass, and experts on a bounded sample."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import stats

from nli_dist.data.artifacts import ARTIFACTS, Artifacts
from nli_dist.data.corpus import label_indices
from nli_dist.data.rows import Rows, hash_texts, sample
from nli_dist.data.words import Cue, WordCounts, looks_english, normalise, terms, words
from nli_dist.evaluation.intervals import wilson
from nli_dist.labels import Alignment, align
from nli_dist.models.experts import SAMPLE_ROWS, LinearExpert, features

TOP_WORDS = 15
_CHANCE = 0.001  # of reporting a word, or an artifact, where labels are random
_EXAMPLES = 3
_HELD_OUT_FOLDS = 8
_ENOUGH_HELD_OUT = 200


@dataclass(frozen=True)
class Counted:
    """What the pass finds in some of a set's shards."""

    words: WordCounts
    artifact_labels: np.ndarray
    artifact_pairs: np.ndarray
    hashes: np.ndarray
    gold: np.ndarray
    """These two have a value for each row, 9 bytes together. Nothing else grows with the set."""


def count_shards(rows: Rows, labels: Sequence[str], indices: range) -> Counted:
    table = pa.concat_tables(rows.shards.read(index, ["premise", "hypothesis", "label"]) for index in indices)
    gold, hypotheses = label_indices(table["label"], align(labels, rows.label_counts)), table["hypothesis"].to_pylist()
    flags = np.array(list(Artifacts.of(table["premise"].to_pylist(), hypotheses).flags().values()), int)
    return Counted(
        WordCounts.of(hypotheses, gold.tolist(), len(labels)),
        flags @ np.eye(len(labels), dtype=int)[gold],
        flags @ flags.T,
        _pair_hashes(table),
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
    for part in parts:
        counts += part.words
        by_label += part.artifact_labels
        together += part.artifact_pairs
        own = slice(done, done := done + len(part.gold))
        hashes[own], gold[own] = part.hashes, part.gold
        on_rows(done)
    prior = np.array(counts.rows) / len(rows)
    drawn = sample(rows, SAMPLE_ROWS, 0, ["premise", "hypothesis", "label"])
    cues = _cues(counts, labels)
    return {
        "n": len(rows),
        "skipped": rows.unlabelled,
        "bad_rows": rows.bad,
        "english": all(looks_english(drawn[text][:1000].to_pylist()) for text in ("premise", "hypothesis")),
        "labels": {name: {"n": counts.rows[k], "share": prior[k]} for k, name in enumerate(labels)},
        "majority": float(prior.max()),
        **{f"{kind}_only": _one_text_accuracy(kind, drawn, alignment) for kind in ("hypothesis", "premise")},
        "words": cues,
        "word_examples": _word_examples(drawn, cues),
        "artifacts": {name: _artifact(by_label[a], prior, labels, len(rows)) for a, name in enumerate(ARTIFACTS)},
        "co_occurrence": {
            name: dict(zip(ARTIFACTS, together[a].tolist(), strict=True)) for a, name in enumerate(ARTIFACTS)
        },
        **_repeats(rows, hashes, gold),
        "leakage": {name: _leakage(hashes, other) for name, other in against.items()},
    }


def _text_hashes(texts: pa.ChunkedArray, seed: int = 0) -> np.ndarray:
    """Equal for texts that differ only in letter case, Unicode form, or spaces at their ends."""
    if pc.all(pc.string_is_ascii(texts)).as_py():
        return hash_texts(texts, seed)
    return hash_texts(pa.array(map(normalise, texts.to_pylist()), texts.type), seed)


def _pair_hashes(table: pa.Table) -> np.ndarray:
    return _text_hashes(table["premise"], 1) ^ _text_hashes(table["hypothesis"], 2)


def _one_text_accuracy(kind: str, table: pa.Table, alignment: Alignment) -> dict[str, Any] | None:
    """An n-gram model's, on a held-out eighth of the rows. No premise is on both sides.

    An eighth of a small set proves nothing, so further eighths are held out in turn, until enough rows are scored.
    """
    gold, folds = label_indices(table["label"], alignment), _text_hashes(table["premise"]) % _HELD_OUT_FOLDS
    used = np.unique(folds)
    if len(used) < 2:
        return None
    inputs = features(kind, table["premise"].to_pylist(), table["hypothesis"].to_pylist())
    scored, correct, turns = np.zeros(len(gold), bool), 0, 0
    while turns < len(used) and scored.sum() < _ENOUGH_HELD_OUT:
        held = folds == used[turns]
        expert = LinearExpert.fit(kind, inputs[~held], gold[~held], len(alignment.labels))
        correct += int((expert.predict(inputs[held]).argmax(1) == gold[held]).sum())
        scored, turns = scored | held, turns + 1
    n = int(scored.sum())
    majority = np.bincount(gold[scored]).max() / n
    # Folds that trained one another's models are not independent. With all of them, the variance can double.
    inflation = 1 + (turns - 1) / (len(used) - 1)
    trials = round(n / inflation)
    hits = round(correct / n * trials)
    significant = stats.binom.sf(hits - 1, trials, majority) < _CHANCE
    return {"n": n, "accuracy": correct / n, "interval": list(wilson(hits, trials)), "significant": bool(significant)}


def _cues(counts: WordCounts, labels: Sequence[str]) -> dict[str, list[dict[str, Any]]]:
    """Words whose tie to a label passes an exact test, corrected for the number of words and labels tried."""
    ranked, found = counts.cues(), {}
    threshold = _CHANCE / max(1, sum(map(len, ranked)))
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
        for row in batch.to_pylist() if len(found) < len(wanted) else ():
            for key in wanted.intersection((row["label"], word) for word in terms(row["hypothesis"])):
                found.setdefault(key, row | {"word": key[1]})
    return [found[key] for key in sorted(found)]


def _artifact(counts: np.ndarray, prior: np.ndarray, labels: Sequence[str], rows: int) -> dict[str, Any]:
    n = int(counts.sum())
    if not n:
        return {"n": 0, "share": 0.0, "labels": None, "leans_to": None, "significant": False}
    leans = int((counts / n - prior).argmax())
    significant = stats.binom.sf(counts[leans] - 1, n, prior[leans]) < _CHANCE / len(labels)
    shares = dict(zip(labels, (counts / n).tolist(), strict=True))
    return {"n": n, "share": n / rows, "labels": shares, "leans_to": labels[leans], "significant": bool(significant)}


def _repeats(rows: Rows, hashes: np.ndarray, gold: np.ndarray) -> dict[str, Any]:
    """Pairs that stand more than once, ignoring letter case and Unicode form; and those among them with more than one label."""
    order = np.argsort(hashes)
    ordered, labels = hashes[order], gold[order]
    again = ordered[1:] == ordered[:-1]
    repeated, conflicting = ordered[1:][again], np.unique(ordered[1:][again & (labels[1:] != labels[:-1])])

    def examples(chosen: np.ndarray) -> list[dict[str, str]]:
        """A few of the pairs, once with each of their labels."""
        places = [np.flatnonzero(hashes == value) for value in chosen[:_EXAMPLES]]
        return [_row(rows, place) for own in places for place in own[np.unique(gold[own], return_index=True)[1]]]

    return {
        "duplicates": {"n": len(repeated), "examples": examples(np.setdiff1d(repeated, conflicting))},
        "conflicts": {"n": len(conflicting), "examples": examples(conflicting)},
    }


def _leakage(hashes: np.ndarray, other: Rows) -> dict[str, Any]:
    leaked = np.flatnonzero(np.isin(np.concatenate([_pair_hashes(table) for table in other.shards]), hashes))
    return {"n": len(leaked), "of": len(other), "examples": [_row(other, place) for place in leaked[:_EXAMPLES]]}


def _row(rows: Rows, place: int) -> dict[str, str]:
    starts = np.cumsum((0, *rows.shards.sizes))
    shard = int(np.searchsorted(starts, place, side="right")) - 1
    return rows.shards.read(shard, ["premise", "hypothesis", "label"]).slice(place - starts[shard], 1).to_pylist()[0]
