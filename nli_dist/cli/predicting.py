"""Commands that put a model to use."""

import sys
from contextlib import closing, redirect_stdout
from typing import Annotated, Any

from typer import Argument, Option, Typer

import nli_dist
from nli_dist.cli import options
from nli_dist.cli.display import out
from nli_dist.cli.reading import parse_labels, reads_data
from nli_dist.reports.text import json_text

app = Typer()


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
