"""The function `nli_dist.export`."""

import logging
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from nli_dist.arguments.models import Model, load_model
from nli_dist.errors import InputError, RunError, first_line, suggestion
from nli_dist.inference.export import export_model
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.inference.onnx_file import check_installed
from nli_dist.inference.trained import TrainedClassifier
from nli_dist.io.storage import Location
from nli_dist.models.devices import loading_on_cpu
from nli_dist.wording import argument

logger = logging.getLogger("nli_dist")

_PRECISIONS = {"transformers": ("fp32",), "onnx": ("fp32", "int8")}


def export(
    model: Model,
    folder: str | os.PathLike[str],
    *,
    rule: str | None = None,
    format: str = "transformers",
    precision: str = "fp32",
    model_labels: ModelLabels | None = None,
) -> None:
    """Write a model that loads without nli-dist. Nothing is written unless it gives the same probabilities as the model.

    Args:
        model: A run's folder, an MLflow URI or a model from `load_model`. For ONNX, also a Hugging Face classifier.
        folder: A new or empty folder, which receives the model, its tokenizer and `config.json`.
        rule: A debiasing rule to use instead of the one saved with the model. "none" leaves the debiasing out.
        format: "transformers" for `AutoModelForSequenceClassification`, or "onnx" for ONNX Runtime.
        precision: "fp32", or for ONNX also "int8".
        model_labels: The model's labels in the order of its logits, or a mapping that renames them.

    Example:
        >>> nli_dist.export("runs/baseline", "exported", format="onnx", precision="int8")
    """
    if format not in _PRECISIONS:
        raise InputError(f"There is no format '{format}'. {suggestion(str(format), _PRECISIONS)}")
    if precision not in _PRECISIONS[format]:
        raise InputError(
            f"An export is in fp32, or with {argument('--format', 'onnx')} in int8. It cannot be {format} in {precision}."
        )
    if format == "onnx":
        check_installed()
    target = Location.of(folder)
    _check_empty(target)
    with loading_on_cpu():
        classifier = load_model(model, labels=model_labels)
    if format == "transformers" and not isinstance(classifier, TrainedClassifier):
        raise InputError(
            f"This is a stock Transformers classifier already. {argument('--format', 'onnx')} exports it to ONNX."
        )
    if classifier.precision != "fp32":
        raise InputError(f"This model was opened in {classifier.precision}. Export it from its files.")
    with tempfile.TemporaryDirectory() as scratch:
        onnx = precision if format == "onnx" else None
        difference = export_model(classifier, classifier.debias_with(rule, None), Path(scratch), onnx)
        _check_empty(target)  # The export can take minutes, so the folder is checked again.
        _copy_all_or_nothing(Location.of(scratch), target)
    logger.info(
        "On the pairs that it was checked with, no probability differs from the model's by over %.1g.", difference
    )


def _check_empty(target: Location) -> None:
    if target.exists() and (not target.is_folder() or target.children()):
        raise InputError(f"{target} is not empty. Export to a new folder.")


def _copy_all_or_nothing(source: Location, target: Location) -> None:
    """Copy all files, or leave the target as it was. The config goes last, because Transformers loads no model without it."""
    written = [target / file.name for file in source.children()] if target.exists() else [target]
    try:
        source.copy_to(target, last="config.json")
    except BaseException as error:
        for each in written:
            with suppress(OSError):
                each.delete()
        if isinstance(error, OSError) and not isinstance(error, PermissionError | NotADirectoryError | FileExistsError):
            raise RunError(f"Cannot write the exported model in {target}: {first_line(error)}") from None
        raise
