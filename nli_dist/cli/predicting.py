"""Commands that put a model to use."""

import sys
from contextlib import closing, redirect_stdout
from typing import Annotated, Any

from typer import Argument, Option, Typer

import nli_dist
from nli_dist.cli import options
from nli_dist.cli.display import out
from nli_dist.cli.reading_flags import parse_labels, reads_data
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
    long: options.Long = "cut",
    max_length: options.MaxLength = None,
    window: options.Window = None,
    window_label: options.WindowLabel = None,
    min_confidence: Annotated[
        float | None, Option(metavar="P", help="Below this probability, the label is null.")
    ] = None,
    on_error: Annotated[
        str, Option(metavar="raise|report", help="`report` gives a pair that cannot be scored a line with its error.")
    ] = "raise",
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
        long=long,
        max_length=max_length,
        window=window,
        window_label=window_label,
        min_confidence=min_confidence,
        on_error=on_error,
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
    format: Annotated[str, Option(metavar="transformers|onnx", help="What is to load it.")] = "transformers",
    precision: Annotated[str, Option(metavar="fp32|int8", help="int8 is for ONNX.")] = "fp32",
    model_labels: options.ModelLabels = None,
) -> None:
    """Write a model that stock Transformers or ONNX Runtime loads, and check it against this one."""
    labels = parse_labels(model_labels, "--model-labels")
    nli_dist.export(model, folder, rule=rule, format=format, precision=precision, model_labels=labels)
    how = {
        "transformers": "Load it with AutoModelForSequenceClassification, or a text-classification pipeline.",
        "onnx": "Give model.onnx the arrays of the tokenizer beside it. config.json names its logits.",
    }
    out.print(f"Exported to {folder}. {how[format]}")
