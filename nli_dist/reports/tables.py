"""Tables of a model's scores, for both the terminal and the pages."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from nli_dist.reports.text import Table, interval_text, percent

if TYPE_CHECKING:  # `--help` imports this module, and must stay quick.
    from nli_dist.evaluation.scores import Evaluation, SetScores, SliceScores

_EXTRA_SCORES = {
    "macro_f1": "macro F1 %",
    "worst_slice": "worst slice %",
    "balanced_accuracy": "balanced %",
    "auroc": "AUROC %",
}


def sets_table(evaluation: "Evaluation") -> Table:
    rows = []
    for name, scores in evaluation.sets.items():
        accuracy = percent(scores.accuracy), interval_text(scores.interval)
        others = percent(scores.commonest), percent(scores.hard_accuracy)
        rows.append([str(name), f"{scores.n:,}", f"{scores.skipped:,}", *accuracy, *others])
    header = ["set", "rows", "unlabelled", "accuracy %", "95% interval", "commonest label %", "hard subset %"]
    return with_extra_scores(Table(header, rows), list(evaluation.sets.values()))


def with_extra_scores(table: Table, row_scores: Sequence["SetScores"]) -> Table:
    """Add a column for each further score that at least one row has. `row_scores` has an item for each row."""
    keys = [key for key in _EXTRA_SCORES if any(getattr(scores, key) is not None for scores in row_scores)]
    extra = [[percent(getattr(scores, key)) for key in keys] for scores in row_scores]
    rows = [row + cells for row, cells in zip(table.rows, extra, strict=True)]
    return Table(table.header + [_EXTRA_SCORES[key] for key in keys], rows, table.text_columns)


def slice_table(title: str, values: Mapping[str, "SliceScores"]) -> Table:
    """Return a table with a row for each value of one slice column."""
    rows = []
    for value, scores in values.items():
        overall = percent(scores.accuracy), interval_text(scores.interval), percent(scores.macro_f1)
        by_label = (f"{percent(label.accuracy)} ({label.n:,})" for label in scores.labels.values())
        rows.append([value, f"{scores.n:,}", *overall, *by_label])
    return Table([title, "rows", "accuracy %", "95% interval", "macro F1 %", *next(iter(values.values())).labels], rows)
