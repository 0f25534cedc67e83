"""Numbers and tables as text, for the terminal and the pages alike."""

import json
from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from nli_dist.plurals import counted

if TYPE_CHECKING:  # `--help` imports this module, and must stay quick
    from nli_dist.evaluation.debias import Debias
    from nli_dist.evaluation.scores import Comparison, Evaluation, ModelSummary, RowCounts, SetScores, SliceScores

_NOTABLE_DESIGN_EFFECT = 1.5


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


def p_text(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"


def column_titles(names: Mapping[str, str]) -> dict[str, str]:
    """What a page calls the id, the two texts and the label: the set's own column names, where it has any."""
    return {
        role: role if names.get(role, "1").isdigit() else names[role]
        for role in ("id", "premise", "hypothesis", "label")
    }


def debias_text(debias: "Debias") -> str:
    return "none" if debias.rule == "none" else f"{debias.rule} at {debias.strength:g}"


def _with_more_scores(
    header: list[str], rows: list[list[str]], scores: Sequence["SetScores"], text_columns: int = 1
) -> Grid:
    """A table with a row for each of `scores`, and added columns for macro F1 and for the scores that only some sets have."""
    titles = {
        "macro_f1": "macro F1 %",
        "worst_slice": "worst slice %",
        "balanced_accuracy": "balanced %",
        "auroc": "AUROC %",
    }
    keys = [key for key in titles if any(getattr(own, key) is not None for own in scores)]
    rows = [row + [percent(getattr(own, key)) for key in keys] for row, own in zip(rows, scores, strict=True)]
    return Grid(header + [titles[key] for key in keys], rows, text_columns)


def named_findings(findings: Mapping[Any, list[str]]) -> list[str]:
    """Several sets' sentences in one list. Where there is more than one set, each begins with its set's name."""
    return [text if len(findings) == 1 else f"[{name}] {text}" for name, own in findings.items() for text in own]


def _interval(bounds: Sequence[float] | None) -> str:
    return " to ".join(map(percent, bounds)) if bounds else "–"


def slice_grid(title: str, values: Mapping[str, "SliceScores"]) -> Grid:
    rows = [
        [
            *(value, f"{own.n:,}", percent(own.accuracy), _interval(own.interval), percent(own.macro_f1)),
            *(f"{percent(label.accuracy)} ({label.n:,})" for label in own.labels.values()),
        ]
        for value, own in values.items()
    ]
    return Grid([title, "rows", "accuracy %", "95% interval", "macro F1 %", *next(iter(values.values())).labels], rows)


def compared_slice_grids(name: Hashable, models: Mapping[Any, "SetScores"]) -> list[Grid]:
    """For each slice column of the set called `name`, every model's accuracy with its interval."""
    grids = []
    for column, values in next(iter(models.values())).slices.items():
        rows = []
        for value, first in values.items():
            each = [scores.slices[column][value] for scores in models.values()]
            rows.append(
                [value, f"{first.n:,}", *(f"{percent(own.accuracy)} ({_interval(own.interval)})" for own in each)]
            )
        grids.append(Grid([f"{name}: {column}", "rows", *(f"{model} %" for model in models)], rows))
    return grids


def sets_grid(evaluation: "Evaluation") -> Grid:
    rows = [
        [
            str(name),
            f"{scores.n:,}",
            f"{scores.skipped:,}",
            percent(scores.accuracy),
            _interval(scores.interval),
            percent(scores.commonest),
            percent(scores.hard_accuracy),
        ]
        for name, scores in evaluation.sets.items()
    ]
    header = ["set", "rows", "unlabelled", "accuracy %", "95% interval", "commonest label %", "hard subset %"]
    return _with_more_scores(header, rows, list(evaluation.sets.values()))


def set_notes(evaluation: "Evaluation") -> list[str]:
    """What was done to rows that could not be taken as they were, and which hard subsets would mislead."""
    training = [*count_notes("train", evaluation.train), *_strength_notes(evaluation)] if evaluation.train else []
    return training + [note for name, scores in evaluation.sets.items() for note in _scored_notes(name, scores)]


def _strength_notes(run: "Evaluation") -> list[str]:
    """Say so if a run's validation set is too small to show that its debiasing gains anything."""
    scores = run.sets.get("validation")
    if not (run.debias.strength and scores and scores.hard and scores.hard.n):
        return []
    gain, noise = (
        (scores.hard_accuracy or 0) - (scores.frontier["none"][0].hard_accuracy or 0),
        scores.margin("hard_accuracy"),
    )
    if gain > noise:
        return []
    return [
        f"validation: the debiasing ({debias_text(run.debias)}) changes the accuracy on {counted(scores.hard.n, 'hard row')} "
        f"by {points(gain)} points, which is within noise (±{percent(noise)}). More validation rows would choose it better."
    ]


def _scored_notes(name: Hashable, scores: "SetScores") -> list[str]:
    notes = count_notes(name, scores)
    if scores.truncated:
        notes[0] += " --long window reads all of a long premise."
    if scores.groups and scores.groups.too_few:
        notes.append(
            f"{name}: its {scores.n:,} rows come in only {counted(scores.groups.n, 'group')}, so its intervals hold for "
            "new rows of those groups, and not for other groups."
        )
    elif scores.groups and scores.design_effect >= _NOTABLE_DESIGN_EFFECT:
        notes.append(
            f"{name}: its {scores.n:,} rows come in {counted(scores.groups.n, 'group')}, and tell about as much as "
            f"{scores.n / scores.design_effect:,.0f} independent rows would. Its intervals and tests allow for that."
        )
    if (scores.hard_accuracy or 0) > scores.interval[1]:
        notes.append(
            f"{name}: the hard subset is easier for this model than the whole set, so its score is no sign of robustness."
        )
    return notes


def model_notes(name: Hashable, model: "ModelSummary") -> list[str]:
    """How `evaluate` or `compare` ran a model, where that is not the usual way."""
    notes = [] if model.precision in (None, "fp32") else [f"{name} was scored in {model.precision}."]
    if model.windows:
        size = model.windows["size"] or model.windows["max_length"]
        notes.append(f"{name} read long premises in windows of up to {counted(size or 0, 'token')}.")
    return notes


def comparison_notes(comparison: "Comparison") -> list[str]:
    return [note for name, own in comparison.models.items() for note in model_notes(name, own)] + [
        note
        for name, models in comparison.sets.items()
        for model, scores in models.items()
        for note in _scored_notes(f"{name}, for {model}", scores)
    ]


def count_notes(name: Hashable, counts: "RowCounts") -> list[str]:
    kinds = {"truncated": (counts.truncated, "pair"), "skipped": (counts.bad_rows, "bad row")}
    return [f"{name}: {counted(n, f'{noun} was', f'{noun}s were')} {what}." for what, (n, noun) in kinds.items() if n]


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
    return _with_more_scores(["set", "model", "accuracy %", "difference", "hard %", "difference"], rows, shown, 2)


def audit_grid(audit: Mapping[str, Any]) -> Grid:
    rows = [
        [
            label,
            ", ".join(cue["word"] for cue in audit["words"][label][:6]) or "–",
            f"{own['n']:,}",
            percent(own["share"]),
        ]
        for label, own in audit["labels"].items()
    ]
    return Grid(["label", "give-away words", "rows", "%"], rows, 2)


def audit_slice_grids(audit: Mapping[str, Any]) -> list[Grid]:
    grids, alone = [], f"{column_titles(audit['columns'])['hypothesis']} only %"
    for column, values in audit["slices"].items():
        artifacts = [name for name in audit["artifacts"] if audit["english"] or name != "negation"]
        rows = [
            [
                *(value, f"{own['n']:,}", *map(percent, own["labels"].values())),
                *(percent(own["artifacts"][name]) for name in artifacts),
                f"{percent(own['hypothesis_only']['accuracy'])} ({own['hypothesis_only']['n']:,})",
            ]
            for value, own in values.items()
        ]
        grids.append(Grid([column, "rows", *(f"% {name}" for name in (*audit["labels"], *artifacts)), alone], rows))
    return grids


def curation_grid(curation: Mapping[str, Any]) -> Grid:
    """The audit's figures before and after."""
    before = curation["before"]
    titles = column_titles(before["columns"])

    def figures(audit: Mapping[str, Any]) -> dict[str, str]:
        found = {"labelled rows": f"{audit['n']:,}"}
        found |= {f"% {label}": percent(own["share"]) for label, own in audit["labels"].items()}
        for text in ("hypothesis", "premise"):
            found[f"accuracy from the {titles[text]} alone, %"] = percent((audit[f"{text}_only"] or {}).get("accuracy"))
        for name, own in before["artifacts"].items():
            if own["significant"] and (before["english"] or name != "negation"):
                share = (audit["artifacts"][name]["labels"] or {}).get(own["leans_to"])
                found[f"% {own['leans_to']} among rows with the {name} artifact"] = percent(share)
        found["rows that repeat an earlier pair"] = f"{audit['duplicates']['n']:,}"
        return found | {"pairs with conflicting labels": f"{audit['conflicts']['n']:,}"}

    after = figures(curation["after"]) if curation["after"] else {}
    return Grid(["", "before", "after"], [[name, cell, after.get(name, "–")] for name, cell in figures(before).items()])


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
