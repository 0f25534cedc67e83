"""Numbers and tables as text, for the terminal and the pages alike."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Grid(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """How many columns hold text, before those of numbers."""


def json_text(value: Any, **options: Any) -> str:
    """As `json.dumps`, with null for NaN and the infinities, which JSON does not have."""
    try:
        return json.dumps(value, allow_nan=False, **options)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=lambda name: None), **options)


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}"


def points(difference: float | None) -> str:
    return "–" if difference is None else f"{100 * difference:+z.1f}"


def debias_text(debias: Mapping[str, Any]) -> str:
    return "none" if debias["rule"] == "none" else f"{debias['rule']} at {debias['strength']:g}"


def sets_grid(sets: Mapping[str, Any]) -> Grid:
    rows = [
        [
            name,
            f"{scores['n']:,}",
            f"{scores['skipped']:,}",
            percent(scores["accuracy"]),
            " to ".join(map(percent, scores["interval"])),
            percent(scores.get("hard", {}).get("accuracy")),
        ]
        for name, scores in sets.items()
    ]
    return Grid(["set", "rows", "unlabelled", "accuracy %", "95% interval", "hard subset %"], rows)


def set_notes(sets: Mapping[str, Any]) -> list[str]:
    """What was done to rows that could not be taken as they were, and which hard subsets would mislead."""
    kinds = {"truncated": "pairs were truncated", "bad_rows": "bad rows were skipped"}
    return [
        f"{name}: {scores[key]:,} {what}."
        for name, scores in sets.items()
        for key, what in kinds.items()
        if scores.get(key)
    ] + [
        f"{name}: the hard subset is easier for this model than the whole set, so its score is no sign of robustness."
        for name, scores in sets.items()
        if (hard := scores.get("hard", {}).get("accuracy")) and hard > scores["interval"][1]
    ]


def trials_grid(trials: Sequence[Mapping[str, Any]], best: int) -> Grid:
    keys = list(trials[0]["params"])
    rows = [
        [
            f"{trial['number']}{' *' * (trial['number'] == best)}",
            trial["status"],
            *(f"{value:.3g}" if isinstance(value, float) else str(value) for value in map(trial["params"].get, keys)),
            *(percent(trial[key]) for key in ("accuracy", "hard_accuracy", "score")),
        ]
        for trial in trials
    ]
    return Grid(["trial", "status", *keys, "accuracy %", "hard %", "score %"], rows, 2)


def _difference(value: float | None, interval: Sequence[float] | None) -> str:
    return "" if value is None else points(value) + (f" ({' to '.join(map(points, interval))})" if interval else "")


def comparison_grid(result: Mapping[str, Any]) -> Grid:
    rows = []
    for name, models in result["sets"].items():
        for model, scores in models.items():
            every, hard = (scores.get("difference", {}).get(part, {}) for part in ("all", "hard"))
            ordinary = [percent(scores["accuracy"]), _difference(every.get("accuracy"), every.get("interval"))]
            on_hard = [
                percent(scores.get("hard", {}).get("accuracy")),
                _difference(hard.get("accuracy"), hard.get("interval")),
            ]
            rows.append([name, model, *ordinary, *on_hard])
    return Grid(["set", "model", "accuracy %", "difference", "hard %", "difference"], rows, 2)


def audit_grid(audit: Mapping[str, Any]) -> Grid:
    rows = [
        [label, ", ".join(cue["word"] for cue in audit["words"][label][:6]), f"{own['n']:,}", percent(own["share"])]
        for label, own in audit["labels"].items()
    ]
    return Grid(["label", "give-away words", "rows", "%"], rows, 2)


def study_grid(study: Mapping[str, Any]) -> Grid:
    rows = []
    for name, own in study["variants"].items():
        cells = []
        for column in study["columns"]:
            found = own["scores"].get(column, {})
            spread = "" if found.get("deviation") is None else f" ± {percent(found['deviation'])}"
            cells += [percent(found.get("mean")) + spread, _difference(found.get("difference"), found.get("interval"))]
        rows.append([name, *cells])
    return Grid(["variant", *(title for column in study["columns"] for title in (column, "difference"))], rows)


def narrow_study_grid(study: Mapping[str, Any]) -> Grid:
    """Each difference under its score, so that several sets fit across a page or a terminal."""
    wide = study_grid(study)
    rows = [
        [name, *(f"{score}\n{difference}".strip() for score, difference in zip(cells[::2], cells[1::2], strict=True))]
        for name, *cells in wide.rows
    ]
    return Grid(["variant", *study["columns"]], rows)
