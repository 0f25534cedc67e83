"""Commands that score models on labelled sets."""

from typing import Annotated, Any

from typer import Argument, Option, Typer

import nli_dist
from nli_dist.cli import options
from nli_dist.cli.display import out, print_comparison, print_json, print_page, print_scores, progress_bar
from nli_dist.cli.reading_flags import parse_labels, reads_data
from nli_dist.reports.text import model_notes

app = Typer()


@app.command()
@reads_data()
def evaluate(
    model: options.Model,
    data: Annotated[list[str], Argument(metavar="DATA...", help="Labelled sets. NAME=DATA names one.")],
    rule: options.Rule = None,
    strength: options.Strength = None,
    out_dir: options.Out = "reports/evaluate",
    slices: options.Slices = None,
    stress_rows: Annotated[
        int, Option(help="Rows of each set for the stress tests and probes. 0 leaves them out.")
    ] = 1000,
    expert_data: options.ExpertData = None,
    keep: options.Keep = None,
    model_labels: options.ModelLabels = None,
    precision: options.Precision = "fp32",
    long: options.Long = "cut",
    max_length: options.MaxLength = None,
    window: options.Window = None,
    window_label: options.WindowLabel = None,
    json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score one model, and say what it leans on."""
    from nli_dist.evaluation.scores import ModelSummary

    with progress_bar() as show:
        result = nli_dist.evaluate(
            model,
            data,
            rule=rule,
            strength=strength,
            out=out_dir,
            stress_rows=stress_rows,
            expert_data=expert_data,
            model_labels=parse_labels(model_labels, "--model-labels"),
            precision=precision,
            long=long,
            max_length=max_length,
            window=window,
            window_label=window_label,
            slices=slices or (),
            keep=keep or (),
            reading=reading,
            on_progress=show,
        )
    if json:
        return print_json(result)
    print_scores(result)
    for note in model_notes("The model", ModelSummary.model_validate(result)):
        out.print(note)
    print_page(out_dir)


@app.command()
@reads_data()
def compare(
    models: Annotated[list[str], Argument(metavar="MODEL MODEL...", help="The others are compared with the first.")],
    on: Annotated[list[str], Option(metavar="DATA", help="A labelled set. NAME=DATA names it.")],
    out_dir: options.Out = "reports/compare",
    slices: options.Slices = None,
    expert_data: options.ExpertData = None,
    keep: options.Keep = None,
    model_labels: options.ModelLabels = None,
    precision: options.Precision = "fp32",
    long: options.Long = "cut",
    max_length: options.MaxLength = None,
    window: options.Window = None,
    window_label: options.WindowLabel = None,
    json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Compare models on the same rows."""
    with progress_bar() as show:
        result = nli_dist.compare(
            models,
            on,
            slices=slices or (),
            out=out_dir,
            expert_data=expert_data,
            model_labels=parse_labels(model_labels, "--model-labels"),
            precision=precision,
            long=long,
            max_length=max_length,
            window=window,
            window_label=window_label,
            keep=keep or (),
            reading=reading,
            on_progress=show,
        )
    if json:
        return print_json(result)
    print_comparison(result)
    print_page(out_dir)
