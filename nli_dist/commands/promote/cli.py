"""The flags and the printing of `nli-dist promote` and `nli-dist rollback`."""

from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Exit, Option

import nli_dist
from nli_dist.reports.suites import suite_table
from nli_dist.terminal import flags, options
from nli_dist.terminal.display import out, print_json, print_table, progress_bar

Name = Annotated[str, Argument(metavar="NAME", help="A model in MLflow's registry.")]


@flags.include(flags.suites, flags.reading)
def promote(
    name: Name,
    on: Annotated[
        list[str] | None, Option(metavar="DATA", help="A set on which the candidate must beat the champion.")
    ] = None,
    version: Annotated[int | None, Option(help="The version to promote. Default: the `challenger`.")] = None,
    margin: Annotated[
        float, Option(help="How much accuracy, or of a suite's mean, it may lose: 0.02 is 2 points.")
    ] = 0.02,
    minimums: Annotated[
        list[str] | None,
        Option("--min", metavar="SET[.COLUMN.VALUE]=SCORE", help="A minimum for a set or a suite, such as hans=0.6."),
    ] = None,
    also: Annotated[list[str] | None, Option(metavar="NAME=DATA", help="A set that only --min applies to.")] = None,
    slices: options.Slices = None,
    allow_worse_sets: Annotated[
        bool, Option("--allow-worse-sets", help="Let single sets of a suite get significantly worse.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Decide, but change nothing.")] = False,
    force: Annotated[bool, Option("--force", help="Promote even if a check fails, and record that.")] = False,
    json: options.Json = False,
    **shared: Any,
) -> None:
    """Make a version the champion, if it is better. If it is refused, the exit code is 1."""
    parsed_minimums = dict(map(_parse_minimum, minimums or ()))
    with progress_bar() as show:
        result = nli_dist.promote(
            name,
            on,
            version=version,
            margin=margin,
            minimums=parsed_minimums,
            also=also or (),
            slices=slices or (),
            allow_worse_sets=allow_worse_sets,
            dry_run=dry_run,
            force=force,
            on_progress=show,
            **shared,
        )
    if json:
        print_json(asdict(result))
    else:
        _print_suites(result.suites)
        for check in result.checks:  # A table's column would leave the evidence a third of the terminal's width.
            out.print(f"{'passed' if check.passed else 'FAILED'}  {check.name}\n        {check.evidence}")
        out.print(result.summary)
    if result.decision == "refused":
        raise Exit(1)


def rollback(name: Name, json: options.Json = False) -> None:
    """Restore the previous champion. Run it again to go further back."""
    before, after = nli_dist.rollback(name)
    if json:
        return print_json({"name": name, "before": before, "champion": after})
    out.print(f"The champion of {name} is version {after} again. It was version {before}.")


def _print_suites(suites: dict[str, Any]) -> None:
    from nli_dist.evaluation.scores import SuiteScores  # This import would slow down `--help`.

    for name, scores in suites.items():
        print_table(*suite_table(name, {"": SuiteScores.model_validate(scores)}))
        out.print()


def _parse_minimum(text: str) -> tuple[str, float]:
    path, _, score = text.rpartition("=")
    with suppress(ValueError):
        if path:
            return path, float(score)
    raise nli_dist.InputError(f"--min {text} should be SET=SCORE, such as hans=0.6.")
