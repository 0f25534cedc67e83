"""A suite's table, findings and notes, for both the terminal and the pages."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

from nli_dist.plurals import counted
from nli_dist.reports.text import Table, difference_text, interval_text, p_text, percent

if TYPE_CHECKING:  # `--help` imports this module, and must stay quick.
    from nli_dist.evaluation.scores import SuiteScores, SuiteSetScores

FLOOR_TITLES = {"commonest": "commonest label", "overlap": "word overlap"}


def suite_table(name: Hashable, models: Mapping[Any, "SuiteScores"]) -> Table:
    """Return a table with each set and then the mean. With several models, each of those has a row for every model."""
    first, several = next(iter(models.values())), len(models) > 1
    compares = any(scores.difference for scores in models.values())
    rows = []
    for set_name in (*first.sets, None):
        for model, suite in models.items():
            scores: SuiteScores | SuiteSetScores = suite if set_name is None else suite.sets[set_name]
            row = [set_name or f"mean of {counted(len(suite.sets), 'set')}", str(model) if several else f"{scores.n:,}"]
            row += [percent(scores.balanced_accuracy), interval_text(scores.interval)]
            if change := scores.difference:
                p_value = p_text(change.p_value).removeprefix("p ").removeprefix("= ")
                row += [difference_text(change.balanced_accuracy, change.interval), p_value]
            elif compares or set_name is None:
                row += ["", ""]
            else:
                row += [
                    percent(part.accuracy)
                    for part in (suite.sets[set_name].entailed, suite.sets[set_name].not_entailed)
                ]
            rows.append([*row, *(percent(getattr(scores.floors, floor)) for floor in FLOOR_TITLES)])
    header = [f"suite {name}", "model" if several else "rows", "balanced %", "95% interval"]
    header += ["difference", "p"] if compares else ["entailed %", "not entailed %"]
    return Table([*header, *(f"{title} %" for title in FLOOR_TITLES.values())], rows, 2 if several else 1)


def suite_finding(name: Hashable, scores: "SuiteScores", owner: str = "the model") -> str:
    """Say what a model's mean is beside the floors, and on which sets it does not clearly beat them."""
    floors = scores.floors
    text = (
        f"On the suite {name}, {owner} has a mean balanced accuracy of {scores.mean:.1%} "
        f"(95% interval {interval_text(scores.interval)}). The commonest label has {floors.commonest:.1%}, and word "
        f"overlap has {floors.overlap:.1%}."
    )
    weak = [key for key, each in scores.sets.items() if each.interval[0] <= max(dict(each.floors).values())]
    if not weak:
        return f"{text} It clearly beats both on every set."
    where = "any set" if len(weak) == len(scores.sets) else ", ".join(weak)
    return f"{text} It does not clearly beat the higher floor on {where}."


def suite_notes(name: Hashable, scores: "SuiteScores") -> list[str]:
    """Return a note for each kind of row that was cut, skipped or not read, with its count in each set that has any."""
    kinds = {
        "truncated": ("pair", "truncated"),
        "unreadable": ("row", "unreadable, and counted as wrong"),
        "too_long": ("unreadable row", "too long to read either whole or in windows"),
        "skipped": ("row", "left out for having no label"),
        "bad_rows": ("bad row", "skipped"),
    }
    notes = []
    for key, (noun, verb) in kinds.items():
        if counts := {set_name: count for set_name, each in scores.sets.items() if (count := getattr(each, key))}:
            total = counted(sum(counts.values()), f"{noun} was", f"{noun}s were")
            where = ", ".join(f"{count:,} in {set_name}" for set_name, count in counts.items())
            notes.append(f"Suite {name}: {total} {verb} ({where}).")
    if few := [set_name for set_name, each in scores.sets.items() if each.groups and each.groups.too_few]:
        notes.append(
            f"Suite {name}: the rows of {', '.join(few)} come in very few groups, so the intervals hold for new rows of "
            "those groups, and not for other groups."
        )
    return notes
