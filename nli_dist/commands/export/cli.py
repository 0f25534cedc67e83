"""The flags and the printing of `nli-dist export`."""

from typing import Annotated, Any

from typer import Argument, Option

import nli_dist
from nli_dist.terminal import flags, options
from nli_dist.terminal.display import out

_HOW_TO_LOAD = {
    "transformers": "Load it with AutoModelForSequenceClassification, or a text-classification pipeline.",
    "onnx": "The inputs of model.onnx come from the tokenizer in the same folder. config.json names its logits.",
}


@flags.include(flags.model_labels)
def export(
    model: options.Model,
    folder: Annotated[str, Argument(metavar="DIR", help="A new or empty folder.")],
    rule: Annotated[str | None, Option(help="`none` exports the model without its debiasing rule.")] = None,
    format: Annotated[str, Option(metavar="transformers|onnx", help="The format to write.")] = "transformers",
    precision: Annotated[str, Option(metavar="fp32|int8", help="int8 is only for ONNX.")] = "fp32",
    **shared: Any,
) -> None:
    """Write a model for Transformers or ONNX Runtime, and check that it gives the same answers."""
    nli_dist.export(model, folder, rule=rule, format=format, precision=precision, **shared)
    out.print(f"Exported to {folder}. {_HOW_TO_LOAD[format]}")
