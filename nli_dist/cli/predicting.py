"""Commands that run a model."""

import sys
from contextlib import closing, redirect_stdout
from typing import Annotated, Any

from typer import Argument, Option, Typer

import nli_dist
from nli_dist.cli import options
from nli_dist.cli.display import out, print_json, print_page, print_scores, progress_bar
from nli_dist.cli.reading import parse_labels, reads_data
from nli_dist.reports.text import json_text, precision_notes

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
    json: options.Json = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Score one model."""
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
            slices=slices or (),
            keep=keep or (),
            reading=reading,
            on_progress=show,
        )
    if json:
        return print_json(result)
    print_scores(result)
    for note in precision_notes("The model", precision):
        out.print(note)
    print_page(out_dir)


@app.command()
@reads_data(labelled=False)
def predict(
    model: options.Model,
    data: Annotated[str, Argument(metavar="DATA", help="Pairs. They need no labels.")],
    rule: options.Rule = None,
    strength: options.Strength = None,
    keep: options.Keep = None,
    model_labels: options.ModelLabels = None,
    precision: options.Precision = "fp32",
    cluster: options.Cluster = False,
    *,
    reading: dict[str, Any],
) -> None:
    """Label pairs: JSON Lines on standard output, in input order."""
    lines = nli_dist.predict(
        model,
        data,
        rule=rule,
        strength=strength,
        model_labels=parse_labels(model_labels, "--model-labels"),
        precision=precision,
        cluster=cluster,
        keep=keep or (),
        reading=reading,
    )
    with closing(lines), redirect_stdout(sys.stderr):  # standard output holds the lines alone, whatever Ray prints
        for line in lines:
            out.file.write(json_text(line) + "\n")


@app.command()
def export(
    model: options.Model,
    folder: Annotated[str, Argument(metavar="DIR", help="A new or empty folder.")],
    rule: Annotated[str | None, Option(help="`none` exports the model without its debiasing rule.")] = None,
) -> None:
    """Write a classifier that stock Transformers loads, with the same logits."""
    nli_dist.export(model, folder, rule=rule)
    out.print(
        f"Exported to {folder}. Load it with AutoModelForSequenceClassification, or a text-classification pipeline."
    )
