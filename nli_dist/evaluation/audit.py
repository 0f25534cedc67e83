"""Measure a corpus's shortcuts without a trained model, by one pass over all rows and linear models of a sample."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.data.corpus import label_indices
from nli_dist.data.overlap import Overlap
from nli_dist.data.repeats import Repeats, loose_hashes, pair_hashes
from nli_dist.data.rows import Rows, take
from nli_dist.data.samples import batches, sample_positions, sample_texts
from nli_dist.evaluation.cue_words import cue_words
from nli_dist.evaluation.partial_input import TEXTS, TextSample, scores_on
from nli_dist.evaluation.repetition import Repetition
from nli_dist.evaluation.significance import SIGNIFICANCE_LEVEL, binomial_p_value
from nli_dist.io.readers.columns import slice_masks, user_values
from nli_dist.labels import align, label_set
from nli_dist.text.artifacts import ARTIFACTS, Artifacts
from nli_dist.text.words import WordCounts, looks_english

SAMPLE_ROWS = 100_000
_EXAMPLES = 3
_SHOWN = ["id", "premise", "hypothesis", "label"]


@dataclass
class Counted:
    """The statistics of consecutive rows of a set. The arrays take 29 bytes a row, and 4 more for each slice column."""

    words: WordCounts
    gold: np.ndarray
    hashes: np.ndarray
    """The hashes of each row's pair, premise and hypothesis, with the shape `[3, rows]`."""
    flags: np.ndarray
    """Whether each row has each of `ARTIFACTS`, with the shape `[artifacts, rows]`."""
    slices: dict[tuple[str, str], np.ndarray]
    """The indices of the rows in each slice, by the slice's column and value."""

    @staticmethod
    def joined(parts: Iterable["Counted"], rows: int, labels: int, on_rows: Callable[[int], None]) -> "Counted":
        """Join consecutive parts that have `rows` rows in all. `on_rows` is called with the number of rows done so far."""
        words, gold = WordCounts.of([], [], labels), np.empty(rows, np.int8)
        hashes, flags, done = np.empty((3, rows), np.uint64), np.empty((len(ARTIFACTS), rows), bool), 0
        slices: dict[tuple[str, str], list[np.ndarray]] = {}
        for part in parts:
            span = slice(done, done + len(part.gold))
            done = span.stop
            words += part.words
            gold[span], hashes[:, span], flags[:, span] = part.gold, part.hashes, part.flags
            for key, places in part.slices.items():
                slices.setdefault(key, []).append((places + span.start).astype(np.uint32))
            on_rows(done)
        return Counted(words, gold, hashes, flags, {key: np.concatenate(each) for key, each in slices.items()})


def labels_of(rows: Rows) -> tuple[str, ...]:
    """Return the labels that the audit of a set uses."""
    return align(label_set(rows.label_counts), rows.label_counts).labels


def count_shards(rows: Rows, labels: Sequence[str], indices: range) -> Counted:
    def count(table: pa.Table) -> Counted:
        gold, hypotheses = label_indices(table["label"], alignment), table["hypothesis"].to_pylist()
        return Counted(
            WordCounts.of(hypotheses, gold.tolist(), len(labels)),
            gold,
            np.stack([pair_hashes(table), loose_hashes(table["premise"]), loose_hashes(table["hypothesis"])]),
            np.stack(list(Artifacts.of(table["premise"].to_pylist(), hypotheses).flags().values())),
            {key: np.flatnonzero(mask) for key, mask in slice_masks(table).items()},
        )

    alignment, total = align(labels, rows.label_counts), sum(rows.shards.sizes[index] for index in indices)
    return Counted.joined(map(count, batches(map(rows.shards.read, indices))), total, len(labels), lambda _: None)


def audit_rows(
    rows: Rows,
    labels: Sequence[str],
    parts: Iterable[Counted],
    against: dict[str, Rows],
    on_rows: Callable[[int], None],
) -> dict[str, Any]:
    """Return the audit of a set as JSON data. `parts` are the results of `count_shards` for all its shards, in order."""
    counted = Counted.joined(parts, len(rows), len(labels), on_rows)
    gold, flags, (pairs, premises, hypotheses) = counted.gold, counted.flags, counted.hashes
    prior, repetition = np.array(counted.words.rows) / len(rows), Repetition.of(rows, premises, hypotheses)
    drawn, held_out, experts = sample_positions(rows, SAMPLE_ROWS, 0), {}, []
    for text in TEXTS:
        sample = TextSample.of(text, rows, drawn, labels, gold, repetition.groups)
        held_out[text] = sample.places, *sample.held_out()
        if against:
            experts.append(sample.fit())
        del sample  # so that both texts' features are never held at once
    places, _, right = held_out["hypothesis"]
    cues, examples = cue_words(rows, places, counted.words, labels, gold, repetition)
    balance = _Balance(labels, prior, gold, repetition)
    return {
        "n": len(rows),
        "skipped": rows.unlabelled,
        "bad_rows": rows.bad,
        "columns": dict(rows.names),
        "english": all(map(looks_english, sample_texts(rows))),
        "labels": {name: {"n": counted.words.rows[k], "share": prior[k]} for k, name in enumerate(labels)},
        "majority": float(prior.max()),
        "groups": repetition.summary,
        **{f"{text}_only": scores for text, (_, scores, _) in held_out.items()},
        "words": cues,
        "word_examples": _word_examples(rows, examples),
        "artifacts": {name: balance.of(np.flatnonzero(has)) for name, has in zip(ARTIFACTS, flags, strict=True)},
        "co_occurrence": {
            name: {other: int(np.count_nonzero(flags[a] & flags[b])) for b, other in enumerate(ARTIFACTS)}
            for a, name in enumerate(ARTIFACTS)
        },
        "slices": _slices(counted, balance, places, right),
        **_repeats(rows, Repeats.of(pairs, gold)),
        "leakage": {
            name: _leakage(rows, pairs, other) | scores_on(other, experts, labels) for name, other in against.items()
        },
    }


@dataclass(frozen=True)
class _Balance:
    """A comparison of the label distribution in a part of a set with that in the whole set."""

    labels: Sequence[str]
    prior: np.ndarray
    gold: np.ndarray
    repetition: Repetition

    def of(self, places: np.ndarray, tried: int = 1) -> dict[str, Any]:
        """Describe the labels of the rows at the indices `places`, and test whether one label is too common there.

        The significance level is divided by `tried`, the number of parts that are tested. A large part is sampled.
        """
        if not len(places):
            return {"n": 0, "share": 0.0, "labels": None, "leans_to": None, "significant": False}
        shares = np.bincount(self.gold[places], minlength=len(self.labels)) / len(places)
        leans = int((shares - self.prior).argmax())
        tested = np.random.default_rng(0).choice(places, min(len(places), SAMPLE_ROWS), replace=False)
        hits = self.gold[tested] == leans
        effect = self.repetition.design_effect(tested, hits - self.prior[leans])
        p_value = binomial_p_value(int(hits.sum()), len(tested), self.prior[leans], effect)
        return {
            "n": len(places),
            "share": len(places) / len(self.gold),
            "labels": dict(zip(self.labels, shares.tolist(), strict=True)),
            "leans_to": self.labels[leans],
            "significant": p_value < SIGNIFICANCE_LEVEL / len(self.labels) / tried,
        }


def _word_examples(rows: Rows, places: dict[tuple[str, str], int]) -> list[dict[str, str]]:
    keys = sorted(places)
    shown = _shown(take(rows, np.array([places[key] for key in keys]), _SHOWN)) if keys else []
    return [row | {"word": word} for row, (_, word) in zip(shown, keys, strict=True)]


def _slices(counted: Counted, balance: _Balance, sampled: np.ndarray, right: np.ndarray) -> dict[str, dict[str, Any]]:
    """Return, for each slice, its label distribution, its artifacts, and the accuracy of the hypothesis-only model.

    `right` is the per-row result of `TextSample.held_out` for the rows at the indices `sampled`.
    """
    result: dict[str, dict[str, Any]] = {}
    for (column, value), places in sorted(counted.slices.items()):
        held = right[~np.isnan(right) & np.isin(sampled, places)]
        result.setdefault(column, {})[value] = {
            **balance.of(places, len(counted.slices)),
            "artifacts": dict(zip(ARTIFACTS, counted.flags[:, places].mean(1).tolist(), strict=True)),
            "hypothesis_only": {"n": len(held), "accuracy": float(held.mean()) if len(held) else None},
        }
    return result


def _repeats(rows: Rows, repeats: Repeats) -> dict[str, Any]:
    """Count duplicate rows and pairs with conflicting labels. An example is listed once for each label that it has."""

    def examples(chosen: np.ndarray) -> list[dict[str, Any]]:
        firsts = [np.flatnonzero((repeats.pair == pair) & (repeats.original < 0)) for pair in chosen[:_EXAMPLES]]
        return [row for at in firsts for row in sorted(_shown(take(rows, at, _SHOWN)), key=lambda row: row["label"])]

    pairs, conflicting = np.arange(repeats.pair.max() + 1), np.unique(repeats.pair[repeats.conflict])
    duplicates = int((repeats.pair >= 0).sum()) - len(pairs)
    return {
        "duplicates": {"n": duplicates, "examples": examples(np.setdiff1d(pairs, conflicting))},
        "conflicts": {"n": len(conflicting), "examples": examples(conflicting)},
    }


def _leakage(rows: Rows, hashes: np.ndarray, other: Rows) -> dict[str, Any]:
    """Count the rows of `other` whose pair, premise or hypothesis also occurs in `rows`.

    The shared pairs are those that `curate` drops. The examples come from `rows`, and have its ids.
    """
    theirs = np.concatenate([pair_hashes(batch) for batch in batches(other.shards)])
    leaked, shared = theirs[np.isin(theirs, hashes)], Overlap.of(other, [rows])
    places = np.array([(hashes == value).argmax() for value in leaked[:_EXAMPLES]])
    return {
        "n": len(leaked),
        "of": len(other),
        "shared_premise": shared.premises,
        "shared_hypothesis": shared.hypotheses,
        "examples": _shown(take(rows, places, _SHOWN)) if len(places) else [],
    }


def _shown(table: pa.Table) -> list[dict[str, Any]]:
    return [start | row for start, row in zip(user_values(table), table.select(_SHOWN[1:]).to_pylist(), strict=True)]
