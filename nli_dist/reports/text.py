"""Numbers and tables as text, for the terminal and the pages alike."""

import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:  # `--help` imports this module, and must stay quick
    from nli_dist.evaluation.debias import Debias
    from nli_dist.evaluation.scores import Comparison, Evaluation, RowCounts, SetScores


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


def debias_text(debias: "Debias") -> str:
    return "none" if debias.rule == "none" else f"{debias.rule} at {debias.strength:g}"


def _with_f1_and_slices(
    header: list[str], rows: list[list[str]], scores: Iterable["SetScores"], text_columns: int = 1
) -> Grid:
    """A table with a row for each of `scores`, and added columns for macro F1 and, if any has slices, the worst slice."""
    added = [[percent(own.macro_f1), percent(own.worst_slice)] for own in scores]
    width = 1 + any(worst != percent(None) for _, worst in added)
    rows = [row + cells[:width] for row, cells in zip(rows, added, strict=True)]
    return Grid(header + ["macro F1 %", "worst slice %"][:width], rows, text_columns)


def sets_grid(evaluation: "Evaluation") -> Grid:
    rows = [
        [
            str(name),
            f"{scores.n:,}",
            f"{scores.skipped:,}",
            percent(scores.accuracy),
            " to ".join(map(percent, scores.interval)),
            percent(scores.hard_accuracy),
        ]
        for name, scores in evaluation.sets.items()
    ]
    header = ["set", "rows", "unlabelled", "accuracy %", "95% interval", "hard subset %"]
    return _with_f1_and_slices(header, rows, evaluation.sets.values())


def set_notes(evaluation: "Evaluation") -> list[str]:
    """What was done to rows that could not be taken as they were, and which hard subsets would mislead."""
    counts: list[tuple[Hashable, RowCounts | None]] = [("train", evaluation.train), *evaluation.sets.items()]
    return [note for name, own in counts if own for note in count_notes(name, own)] + [
        f"{name}: the hard subset is easier for this model than the whole set, so its score is no sign of robustness."
        for name, scores in evaluation.sets.items()
        if (scores.hard_accuracy or 0) > scores.interval[1]
    ]


def precision_notes(name: Hashable, precision: str | None) -> list[str]:
    return [] if precision in (None, "fp32") else [f"{name} was scored in {precision}."]


def comparison_notes(comparison: "Comparison") -> list[str]:
    return [note for name, own in comparison.models.items() for note in precision_notes(name, own.precision)] + [
        note
        for name, models in comparison.sets.items()
        for model, scores in models.items()
        for note in count_notes(f"{name}, for {model}", scores)
    ]


def count_notes(name: Hashable, counts: "RowCounts") -> list[str]:
    kinds = {"pairs were truncated": counts.truncated, "bad rows were skipped": counts.bad_rows}
    return [f"{name}: {count:,} {what}." for what, count in kinds.items() if count]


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


def comparison_grid(comparison: "Comparison") -> Grid:
    rows, shown = [], []
    for name, models in comparison.sets.items():
        for model, scores in models.items():
            found = {part: _difference(own.accuracy, own.interval) for part, own in scores.difference.items()}
            every, hard = (found.get(part, "") for part in ("all", "hard"))
            rows.append([str(name), str(model), percent(scores.accuracy), every, percent(scores.hard_accuracy), hard])
            shown.append(scores)
    return _with_f1_and_slices(["set", "model", "accuracy %", "difference", "hard %", "difference"], rows, shown, 2)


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
