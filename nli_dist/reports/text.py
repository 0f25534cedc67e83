"""Numbers and tables as text, for the terminal and the pages alike."""

from collections.abc import Mapping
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
