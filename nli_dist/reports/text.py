"""Numbers and tables as text, for the terminal and the pages alike."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Grid(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}"


def points(difference: float | None) -> str:
    return "–" if difference is None else f"{100 * difference:+.1f}"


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
    """What was done to rows that could not be taken as they were."""
    kinds = {"truncated": "pairs were truncated", "bad_rows": "bad rows were skipped"}
    return [
        f"{name}: {scores[key]:,} {what}."
        for name, scores in sets.items()
        for key, what in kinds.items()
        if scores.get(key)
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
    return Grid(["trial", "status", *keys, "accuracy %", "hard %", "score %"], rows)
