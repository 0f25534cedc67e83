"""Printing in the terminal. Results go to standard output, and progress and log messages go to standard error."""

import logging
import re
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, SpinnerColumn, TextColumn
from rich.progress import Progress as Bar
from rich.table import Table as RichTable
from rich.text import Text

from nli_dist.progress import OnProgress, Progress
from nli_dist.reports.notes import model_notes, set_notes
from nli_dist.reports.suites import suite_notes, suite_table
from nli_dist.reports.tables import sets_table, slice_table
from nli_dist.reports.text import Table, debias_text, json_text

ERROR_PREFIX = "Error: "
"""The line that reports a command's failure starts with this, so that it can be found in a job's log."""

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def _escape_controls(text: str) -> str:
    """Escape each character that could move the cursor, control the terminal or reorder a line of text."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


class _Console(Console):
    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(_escape_controls(text), **options)


# Both consoles keep the real streams while Ray's output is redirected to a file. They never treat text as markup.
out = _Console(file=sys.stdout, markup=False, highlight=False, emoji=False, soft_wrap=True)
err = _Console(file=sys.stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)

_LOG_INTERVAL_SECONDS = 30


class LogPrinter(logging.Handler):
    """Prints the package's log messages. Each warning is printed only once, even if every trial of a search repeats it."""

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
    table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for number, name in enumerate(header):
        table.add_column(
            Text(_escape_controls(name)), justify="left" if number < text_columns else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(_escape_controls(cell)) for cell in row))
    console = out if out.is_terminal else Console(file=out.file, width=200)
    console.print(table)


def print_summary(findings: Sequence[str], tables: Sequence[Table]) -> None:
    if findings:
        out.print("\n".join(findings), end="\n\n")
    for number, table in enumerate(tables):
        if number:
            out.print()
        print_table(*table)


def print_scores(result: dict[str, Any], prefix: str = "", *, with_model_notes: bool = False) -> None:
    """Print the result of `evaluate`, or the metrics of a run. `prefix` starts the line under the tables."""
    from nli_dist.evaluation.scores import Evaluation  # This import would slow down `--help`.

    evaluation = Evaluation.model_validate(result)
    tables = [sets_table(evaluation)] if evaluation.sets else []
    for name, scores in evaluation.sets.items():
        tables += [slice_table(f"{name}: {column}", values) for column, values in scores.slices.items()]
    notes = set_notes(evaluation)
    for suite, of_suite in evaluation.suites.items():
        tables.append(suite_table(suite, {"": of_suite}))
        notes += suite_notes(suite, of_suite)
    print_summary(evaluation.findings, tables)
    notes += model_notes("The model", evaluation) if with_model_notes else []
    out.print("\n".join(["", f"{prefix}Debiasing: {debias_text(evaluation.debias)}.", *notes]))


def print_model_location(output_dir: str, mlflow_run_id: str, version: int | None) -> None:
    out.print(f"The model is in {output_dir}/model. MLflow run: {mlflow_run_id}.")
    if version is not None:
        out.print(f"It is registered as version {version}. `nli-dist promote` can make it the champion.")


def print_report_path(folder: str) -> None:
    out.print(f"\nThe full report is {folder}/report.html")


@contextmanager
def progress_bar() -> Iterator[OnProgress]:
    """Yield a callback that shows progress.

    A terminal gets a progress bar. A log file gets a line for each new activity, and then a line every 30 seconds.
    """
    bar = Bar(
        SpinnerColumn(),
        TextColumn("{task.description}", markup=False),
        BarColumn(None),
        TextColumn("{task.fields[details]}"),
        console=err,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not err.is_terminal,
    )
    task = bar.add_task("starting", total=None, details="")
    estimate = _TimeEstimate()
    last_printed: dict[str, float] = {}

    def show(progress: Progress) -> None:
        details = _details(progress, estimate.seconds_left(progress))
        bar.update(
            task,
            description=_escape_controls(progress.activity),
            completed=progress.done,
            total=progress.total or 1,
            details="\n".join([details, *progress.parts]),
        )
        last = last_printed.get(progress.activity)
        if not err.is_terminal and (last is None or time.monotonic() - last > _LOG_INTERVAL_SECONDS):
            last_printed[progress.activity] = time.monotonic()
            err.print("; ".join([f"{progress.activity}  {details}".strip(), *progress.parts]))

    with bar:
        yield show


class _TimeEstimate:
    """Estimates the end from the average speed since the count last started, and counts down to it."""

    def __init__(self) -> None:
        self._last = Progress("")
        self._start_time, self._start_count, self._end = 0.0, 0, 0.0

    def seconds_left(self, progress: Progress) -> float | None:
        now, last, self._last = time.monotonic(), self._last, progress
        if progress.total is None or progress.total != last.total or progress.done < last.done:
            self._start_time, self._start_count, self._end = now, progress.done, now
        elif progress.done > last.done:
            seconds_each = (now - self._start_time) / (progress.done - self._start_count)
            self._end = now + seconds_each * (progress.total - progress.done)
        return max(self._end - now, 0) if progress.seconds_left is None else progress.seconds_left


def _details(progress: Progress, seconds_left: float | None) -> str:
    details = [] if progress.total is None else [f"{progress.done:,}/{progress.total:,}"]
    if progress.loss is not None:
        details.append(f"loss {progress.loss:.3f}")
    if progress.pairs_per_second:
        details.append(f"{progress.pairs_per_second:,.0f} pairs/s")
    if seconds_left:
        details.append(f"{timedelta(seconds=round(seconds_left))} left")
    return "  ".join(details)
