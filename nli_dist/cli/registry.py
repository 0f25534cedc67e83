"""Commands that move a registered model's `champion` alias."""

from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer

import nli_dist
from nli_dist.cli import options
from nli_dist.cli.display import out, print_json, print_table, progress_bar
from nli_dist.cli.reading_flags import reads_data

app = Typer()

Name = Annotated[str, Argument(metavar="NAME", help="A model in MLflow's registry.")]


@app.command()
@reads_data()
def promote(
    name: Name,
    on: Annotated[list[str], Option(metavar="DATA", help="A set on which the candidate must beat the champion.")],
    version: Annotated[int | None, Option(help="The candidate. Default: the `challenger`.")] = None,
    margin: Annotated[float, Option(help="How much plain accuracy it may lose: 0.02 is 2 points.")] = 0.02,
    minimums: Annotated[
        list[str] | None, Option("--min", metavar="SET[.COLUMN.VALUE]=SCORE", help="A least score, such as hans=0.6.")
    ] = None,
    also: Annotated[list[str] | None, Option(metavar="NAME=DATA", help="A set that only --min applies to.")] = None,
    slices: options.Slices = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Decide, but change nothing.")] = False,
    force: Annotated[bool, Option("--force", help="Promote even if a check fails, and record that.")] = False,
    json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Make a version the champion, if it is better. A refusal exits 1."""
    least = dict(map(_minimum, minimums or ()))
    with progress_bar() as show:
        result = nli_dist.promote(
            name,
            on,
            version=version,
            margin=margin,
            minimums=least,
            also=also or (),
            slices=slices or (),
            dry_run=dry_run,
            force=force,
            reading=reading,
            on_progress=show,
        )
    if json:
        print_json(asdict(result))
    else:
        if result.checks:
            rows = [[check.name, "passed" if check.passed else "FAILED", check.evidence] for check in result.checks]
            print_table(["check", "result", "evidence"], rows, text_columns=3)
        before = "There was no champion." if result.champion is None else f"The champion was version {result.champion}."
        if result.decision == "refused" or dry_run:
            before = "No alias has changed."
        verb = {"forced": "promoted by force"}.get(result.decision, result.decision)
        out.print(f"Version {result.candidate} of {name} {'would be' if dry_run else 'is'} {verb}. {before}")
    if result.decision == "refused":
        raise Exit(1)


@app.command()
def rollback(name: Name, json: options.Json = False) -> None:
    """Restore the previous champion. Run it again to go further back."""
    before, after = nli_dist.rollback(name)
    if json:
        return print_json({"name": name, "before": before, "champion": after})
    out.print(f"The champion of {name} is version {after} again. It was version {before}.")


def _minimum(text: str) -> tuple[str, float]:
    path, _, score = text.rpartition("=")
    with suppress(ValueError):
        if path:
            return path, float(score)
    raise nli_dist.InputError(f"--min {text} should be SET=SCORE, such as hans=0.6.")
