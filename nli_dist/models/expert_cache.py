"""Fit linear experts on a bounded, seeded sample of a training set, and keep them in the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from nli_dist.data.corpus import one_label_each
from nli_dist.data.groups import Groups, grouping_columns, shuffled_keys
from nli_dist.data.rows import Rows, hash_texts
from nli_dist.data.samples import batches, batches_at, limit_to_bytes, sample_positions
from nli_dist.io.cache import Cache
from nli_dist.io.storage import Location
from nli_dist.models.experts import FOLDS, SAMPLE_ROWS, Expert, LinearExpert, features
from nli_dist.text.words import WORDS_VERSION

WEIGHTS = "expert.safetensors"
SAMPLE_BYTES = 24_000_000
"""An n-gram expert is fitted on at most this much text, which is that of 200,000 ordinary sentences."""
_TEXTS = ("premise", "hypothesis")

Predictor = Callable[[pa.Table], np.ndarray]


@dataclass(frozen=True)
class Predictions:
    """A way to get an expert's log-probabilities. Each task calls `load` once, and `key` is the result's cache key."""

    key: tuple[object, ...]
    load: Callable[[], Predictor]
    runs_a_model: bool = False
    """Whether the expert is a neural model, which runs faster on a GPU."""


def fit_expert(
    kind: str,
    rows: Rows,
    labels: Sequence[str],
    seed: int,
    cache: Cache,
    version: int = WORDS_VERSION,
    *,
    limit_bytes: bool = False,
) -> Location:
    """Fit an expert for scoring rows outside the training set, and return its folder in the cache.

    `limit_bytes` limits the sample to `SAMPLE_BYTES` of text. Runs of formats 1 and 2 have no such limit.
    """

    def build(folder: Location) -> dict[str, Any]:
        inputs, gold = _inputs(kind, rows, _places(kind, rows, seed, SAMPLE_ROWS, limit_bytes), labels, version)
        (folder / WEIGHTS).write(LinearExpert.fit(kind, inputs, gold, len(labels), version=version).to_bytes())
        return {"rows": rows.key, "expert": kind}

    key = kind, rows.key, labels, seed, version, "with label shares", limit_bytes and SAMPLE_BYTES
    return cache.entry("experts", key, build)[0]


def fit_folds(
    kind: str,
    rows: Rows,
    labels: Sequence[str],
    seed: int,
    cache: Cache,
    version: int = WORDS_VERSION,
    most: int = SAMPLE_ROWS,
    *,
    groups: Callable[[], Groups] | None = None,
    by_text: bool = False,
) -> Location:
    """Fit one expert for each fold on the other folds of a sample of at most `most` rows, and return their folder.

    A group of rows is never split between folds. `groups` returns the groups of rows that were mixed from several sets.
    Runs of formats 1 and 2 set `by_text`, which assigns folds by the text that the expert reads, with no limit on bytes.
    """

    def build(folder: Location) -> dict[str, Any]:
        places = _places(kind, rows, seed, most, limit_bytes=not by_text)
        inputs, gold = _inputs(kind, rows, places, labels, version)
        row_groups = None if by_text else groups() if groups else Groups.of([rows])
        if row_groups is not None and len(np.unique(_at(rows, places, row_groups.keys))) < FOLDS:
            row_groups = None  # with so few groups, some experts would have almost no rows to fit on
        if row_groups is not None:
            row_groups.store_in(folder)
        folds = _at(rows, places, lambda table: _folds(kind, table, seed, row_groups))
        for fold in range(FOLDS):
            others = np.flatnonzero(folds != fold)
            expert = LinearExpert.fit(kind, inputs[others], gold[others], len(labels), version=version)
            (folder / f"{fold}-{WEIGHTS}").write(expert.to_bytes())
        return {"rows": rows.key, "expert": kind}

    key = kind, rows.key, labels, seed, version, FOLDS, min(most, len(rows)), by_text, SAMPLE_BYTES
    return cache.entry("experts", key, build)[0]


def predictor(kind: str, folder: Location) -> Predictor:
    return text_predictor(LinearExpert.from_bytes(kind, (folder / WEIGHTS).read()))


def text_predictor(expert: Expert) -> Predictor:
    return _in_batches(
        lambda table: expert.log_probabilities(table["premise"].to_pylist(), table["hypothesis"].to_pylist())
    )


def out_of_fold_predictor(kind: str, folder: Location, seed: int) -> Predictor:
    """Return a function that predicts each training row with the expert that saw no row of its group."""
    experts = [LinearExpert.from_bytes(kind, (folder / f"{fold}-{WEIGHTS}").read()) for fold in range(FOLDS)]
    groups = Groups.stored_in(folder)

    def predict(table: pa.Table) -> np.ndarray:
        inputs = _features(kind, table, experts[0].version)
        by_fold = np.stack([expert.predict(inputs) for expert in experts])
        return by_fold[_folds(kind, table, seed, groups), np.arange(len(table))]

    return _in_batches(predict)


def _in_batches(predict: Predictor) -> Predictor:
    return lambda table: np.concatenate([predict(batch) for batch in batches([table])])


def _folds(kind: str, table: pa.Table, seed: int, groups: Groups | None) -> np.ndarray:
    if groups is None:
        return (hash_texts(table["premise" if kind == "premise" else "hypothesis"], seed) % FOLDS).astype(np.int64)
    return (shuffled_keys(groups.keys(table), seed) % FOLDS).astype(np.int64)


def _features(kind: str, table: pa.Table, version: int) -> Any:
    return features(kind, table["premise"].to_pylist(), table["hypothesis"].to_pylist(), version=version)


def _places(kind: str, rows: Rows, seed: int, most: int, limit_bytes: bool) -> np.ndarray:
    """Return the indices of the rows to fit on. Only n-gram experts need the byte limit, as their features grow with text."""
    places = sample_positions(rows, most, seed)
    return limit_to_bytes(rows, places, [kind], SAMPLE_BYTES) if limit_bytes and kind in _TEXTS else places


def _inputs(kind: str, rows: Rows, places: np.ndarray, labels: Sequence[str], version: int) -> tuple[Any, np.ndarray]:
    inputs = _at(rows, places, lambda table: _features(kind, table, version))
    return inputs, _at(rows, places, lambda table: one_label_each(table, labels))


def _at(rows: Rows, places: np.ndarray, compute: Callable[[pa.Table], Any]) -> Any:
    """Apply `compute` to the rows at `places` batch by batch, to save memory, and return the results in that order."""
    parts = [compute(batch) for batch in batches_at(rows, places, [*grouping_columns(rows), "label"])]
    whole = sparse.vstack(parts, "csr") if sparse.issparse(parts[0]) else np.concatenate(parts)
    parts.clear()
    return whole[np.searchsorted(np.sort(places), places)]
