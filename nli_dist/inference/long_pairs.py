"""Read pairs of any length without cutting them: whole if they fit, and otherwise in windows."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from nli_dist.evaluation.debias import Logits
from nli_dist.inference.long_settings import Windowing
from nli_dist.inference.windows import Row, too_long_reason
from nli_dist.text.claims import claims
from nli_dist.wording import argument, worded

if TYPE_CHECKING:
    from nli_dist.inference.classifier import Classifier

_CHARACTERS_PER_TOKEN = 3
"""A pair with fewer characters than this for each token of `max_length` nearly always fits."""


def read_pairs(
    model: "Classifier",
    windowing: Windowing,
    premises: Sequence[str],
    hypotheses: Sequence[str],
    rules: Collection[str],
) -> Logits:
    """Return the logits of the pairs that are read whole, the windows of the others, and why any pair has neither."""
    fits = _may_fit(model, windowing, premises, hypotheses)
    whole = _on_rows(model, np.flatnonzero(fits), premises, hypotheses, rules)
    if fits.all() and not whole.truncated:
        return whole
    rows = np.flatnonzero(~fits | whole.cut_rows)
    lengths = _lengths(model, hypotheses, rows)
    logits, problems = replace(whole, cut=np.zeros(len(fits), bool)), dict[int, str]()
    if windowing.proves(model.labels) is None:
        lengths += _lengths(model, premises, rows) + model.overhead
        for row, length in zip(rows.tolist(), lengths.tolist(), strict=True):
            if length > model.longest:
                problems[row] = worded(
                    "The pair has {:,} tokens, and the model can read {:,} at once. Its labels give no way to combine "
                    "windows. Name one with {}, or use {}.",
                    length,
                    model.longest,
                    argument("--window-label"),
                    argument("--long", "cut"),
                )
        rows = rows[lengths <= model.longest]
        logits.fill(rows, _on_rows(model.at_longest(), rows, premises, hypotheses, rules).take(rows))
        return replace(logits, problems=problems)

    reader, splits, wanted = model.window_reader(windowing, rules), windowing.is_nli(model.labels), []
    for row, length in zip(rows.tolist(), lengths.tolist(), strict=True):
        if reader.sizes.beside(length):
            statements = [claim.statement for claim in claims(hypotheses[row])] if splits else []
            wanted.append(Row(row, statements or [hypotheses[row]], [premises[row]]))
        else:
            advice = " `check` takes an answer of any length." if splits else ""
            problems[row] = too_long_reason("hypothesis", length, model.longest) + advice
    parts = list(reader.read(sorted(wanted, key=lambda row: row.passages[0]), all_or_none=True))
    for part in parts:
        problems |= {row: next(filter(None, each)) for row, each in part.problems.items() if any(each)}
        logits.cut_rows[list(part.partly_read)] = True
    return replace(logits, windows=tuple(part.windows for part in parts if part.windows), problems=problems)


def _may_fit(
    model: "Classifier", windowing: Windowing, premises: Sequence[str], hypotheses: Sequence[str]
) -> np.ndarray:
    """Return which pairs to read whole. Short ones are not tokenised for this, so a few may turn out not to fit."""
    sizes = np.array([len(premise) + len(hypothesis) for premise, hypothesis in zip(premises, hypotheses, strict=True)])
    fits = np.ones(len(sizes), bool)
    rows = np.flatnonzero((sizes > _CHARACTERS_PER_TOKEN * model.max_length) | bool(windowing.size)).tolist()
    if rows:
        texts = model.shortened([premises[row] for row in rows], [hypotheses[row] for row in rows])
        first, second = map(model.count_tokens, texts)
        fits[rows] = (first + second + model.overhead <= model.max_length) & (first <= (windowing.size or np.inf))
    return fits


def _lengths(model: "Classifier", texts: Sequence[str], rows: np.ndarray) -> np.ndarray:
    return model.count_tokens([texts[row] for row in rows])


def _on_rows(
    model: "Classifier", rows: np.ndarray, premises: Sequence[str], hypotheses: Sequence[str], rules: Collection[str]
) -> Logits:
    """Run the model on some rows, and return logits for all rows, which are zero for the others."""
    if len(rows) == len(premises):
        return model.logits(premises, hypotheses, rules)
    logits = Logits.zeros(len(premises), len(model.labels), [rule for rule in model.rules if rule in rules])
    if len(rows):
        logits.fill(rows, model.logits([premises[row] for row in rows], [hypotheses[row] for row in rows], rules))
    return logits
