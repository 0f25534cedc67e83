"""The terminal: results on standard output; progress and notices on standard error."""

import logging
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Table
from rich.text import Text

from nli_dist.reports.text import (
    compared_slice_grids,
    comparison_grid,
    comparison_notes,
    debias_text,
    json_text,
    set_notes,
    sets_grid,
    slice_grid,
)

if TYPE_CHECKING:
    from nli_dist.progress import OnProgress, Progress

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _visible(text: str) -> str:
    """Spell out each character that would move the cursor, command the terminal or reorder a line, as Python does."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(_visible(text), **options)


# Both keep the real streams while Ray's output is sent to a file. Users' text is never read as markup.
out = _Console(file=sys.stdout, markup=False, highlight=False, emoji=False, soft_wrap=True)
err = _Console(file=sys.stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)

_PLAIN_LINE_SECONDS = 30


class Notices(logging.Handler):
    """Prints the package's log. A warning is shown once, though each trial of a search would give it again."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.levelno < logging.WARNING:
            err.print(message)
        elif message not in self._warned:
            self._warned.add(message)
            err.print(f"Warning: {message}", style="yellow")


def print_json(value: Any) -> None:
    out.file.write(json_text(value, indent=2) + "\n")


def print_table(header: Sequence[str], rows: Sequence[Sequence[str]], text_columns: int = 1) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for number, name in enumerate(header):
        table.add_column(Text(_visible(name)), justify="left" if number < text_columns else "right", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_visible(cell)) for cell in row))
    console = out if out.is_terminal else Console(file=out.file, width=200)
    console.print(table)


def print_findings(findings: Sequence[str]) -> None:
    if findings:
        out.print("\n".join(findings), end="\n\n")


def print_scores(result: dict[str, Any], lead: str = "") -> None:
    """A table and notes, from what `evaluate` returns or a run's metrics. `lead` begins the sentence under the table."""
    from nli_dist.evaluation.scores import Evaluation

    evaluation = Evaluation.model_validate(result)
    print_findings(evaluation.findings)
    print_table(*sets_grid(evaluation))
    for name, scores in evaluation.sets.items():
        for column, values in scores.slices.items():
            out.print()
            print_table(*slice_grid(f"{name}: {column}", values))
    out.print("\n".join(["", f"{lead}Debiasing: {debias_text(evaluation.debias)}.", *set_notes(evaluation)]))


def print_comparison(result: dict[str, Any]) -> None:
    from nli_dist.evaluation.scores import Comparison

    comparison = Comparison.model_validate(result)
    print_findings(comparison.findings)
    print_table(*comparison_grid(comparison))
    for name, models in comparison.sets.items():
        for grid in compared_slice_grids(name, models):
            out.print()
            print_table(*grid)
    for note in comparison_notes(comparison):
        out.print(note)


def print_page(folder: str) -> None:
    out.print(f"\nThe full report is {folder}/report.html")


@contextmanager
def progress_bar() -> Iterator["OnProgress"]:
    """One bar in a terminal. In a log, a line when the activity changes, and now and then."""
    columns = (
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(None),
        TextColumn("{task.fields[facts]}"),
    )
    bar = Bar(
        *columns,
        console=err,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not err.is_terminal,
    )
    task = bar.add_task("starting", total=None, facts="")
    clock = _Clock()
    printed: dict[str, float] = {}

    def show(progress: "Progress") -> None:
        facts = _facts(progress, clock.seconds_left(progress))
        bar.update(
            task,
            description=_visible(progress.activity),
            completed=progress.done,
            total=progress.total or 1,
            facts="\n".join([facts, *progress.parts]),
        )
        last = printed.get(progress.activity)
        if not err.is_terminal and (last is None or time.monotonic() - last > _PLAIN_LINE_SECONDS):
            printed[progress.activity] = time.monotonic()
            err.print("; ".join([f"{progress.activity}  {facts}".strip(), *progress.parts]))

    with bar:
        yield show


class _Clock:
    """The time left, from the pace since counting last began."""

    def __init__(self) -> None:
        self._start: tuple[float, int] | None = None

    def seconds_left(self, progress: "Progress") -> float | None:
        if progress.total is None or self._start is None or progress.done < self._start[1]:
            self._start = None if progress.total is None else (time.monotonic(), progress.done)
            return None
        began, done = self._start
        return (
            (time.monotonic() - began) / (progress.done - done) * (progress.total - progress.done)
            if progress.done > done
            else None
        )


def _facts(progress: "Progress", seconds_left: float | None) -> str:
    facts = [] if progress.total is None else [f"{progress.done:,}/{progress.total:,}"]
    if progress.loss is not None:
        facts.append(f"loss {progress.loss:.3f}")
    if progress.pairs_per_second:
        facts.append(f"{progress.pairs_per_second:,.0f} pairs/s")
    if seconds_left:
        facts.append(f"{timedelta(seconds=round(seconds_left))} left")
    return "  ".join(facts)
