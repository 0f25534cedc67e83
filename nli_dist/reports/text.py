"""Formatting of numbers and names, for both the terminal and the pages. `--help` imports this, so it must stay quick."""

import json
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from nli_dist.evaluation.debias import Debias


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1
    """The number of columns at the left that hold text. The others hold numbers, and are aligned to the right."""


def json_text(value: Any, **options: Any) -> str:
    """Return the same as `json.dumps`, but write null for NaN and infinity, which are not valid JSON."""
    try:
        return json.dumps(value, allow_nan=False, **options)
    except ValueError:
        return json.dumps(json.loads(json.dumps(value), parse_constant=lambda name: None), **options)


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}"


def points(difference: float | None) -> str:
    """Format a difference between two fractions in percentage points, with its sign."""
    return "–" if difference is None else f"{100 * difference:+z.1f}"


def interval_text(bounds: Sequence[float] | None) -> str:
    return " to ".join(map(percent, bounds)) if bounds else "–"


def difference_text(value: float | None, interval: Sequence[float] | None) -> str:
    return "" if value is None else points(value) + (f" ({' to '.join(map(points, interval))})" if interval else "")


def p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def debias_text(debias: "Debias | Mapping[str, Any]") -> str:
    """Describe a debiasing rule and its strength, from the object or from its JSON form."""
    rule, strength = (
        (debias["rule"], debias["strength"]) if isinstance(debias, Mapping) else (debias.rule, debias.strength)
    )
    return "none" if rule == "none" else f"{rule} at {strength:g}"


def column_titles(names: Mapping[str, str]) -> dict[str, str]:
    """Return what a report calls the id, the two texts and the label. These are the set's column names, if it has any."""
    roles = ("id", "premise", "hypothesis", "label")
    return {role: role if names.get(role, "1").isdigit() else names[role] for role in roles}


def checked_artifacts(audit: Mapping[str, Any]) -> dict[str, Any]:
    """Return the artifacts of an audit, without negation if the text is not English. Portuguese "no" means "in the"."""
    return {name: part for name, part in audit["artifacts"].items() if audit["english"] or name != "negation"}


def join_findings(findings: Mapping[Any, list[str]]) -> list[str]:
    """Join the findings of several sets into one list. If there is more than one set, each starts with its set's name."""
    return [text if len(findings) == 1 else f"[{name}] {text}" for name, texts in findings.items() for text in texts]
