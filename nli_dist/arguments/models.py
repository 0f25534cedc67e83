"""What a MODEL argument names."""

import os
import re

from nli_dist.errors import InputError
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels, renamed
from nli_dist.inference.precision import at_precision, check_precision
from nli_dist.inference.saved import find_model, load_saved, missing_files
from nli_dist.inference.stock import StockClassifier
from nli_dist.io.storage import Location
from nli_dist.models.adapters import ADAPTER_CONFIG
from nli_dist.models.folders import CONFIG
from nli_dist.run.folder import RunFolder
from nli_dist.tracking.registry import download, is_mlflow_uri

Model = str | os.PathLike[str] | Classifier


def load_model(
    model: Model,
    *,
    labels: ModelLabels | None = None,
    precision: str | None = None,
    long: str | None = None,
    max_length: int | None = None,
    window: int | None = None,
    window_label: str | None = None,
) -> Classifier:
    """Open a run's folder, its `model/` folder, an MLflow URI, or a Hugging Face classifier or LoRA adapter.

    `labels` names a Hugging Face model's logits, in order, if its config does not. As a mapping, it renames the labels
    of any model: `{"SUPPORTS": "entailment"}`. `precision` is "fp32", "bf16" or "int8"; without it, a model opens in fp32.

    A pair of more than `max_length` tokens is cut. With `long="window"`, its premise is read instead in overlapping
    windows of up to `window` tokens, and one of them decides. `window_label` is the label that one window can establish,
    for a model that has no `entailment`.

    A model that is already open is left as it is, and a copy gets the new settings.
    """
    check_precision(precision)
    return at_precision(_open(model, labels).reading(long, max_length, window, window_label), precision)


def _open(model: Model, labels: ModelLabels | None) -> Classifier:
    if isinstance(model, Classifier):
        return _relabelled(model, model.method_name, labels)
    name = os.fspath(model)
    if is_mlflow_uri(name):
        with download(name) as folder:
            return _relabelled(load_saved(folder), name, labels)
    if is_stock(name):
        return StockClassifier(Location.of(name).path if Location.of(name).exists() else name, labels)
    return _relabelled(load_saved(locate_saved(name)), name, labels)


def is_stock(name: str) -> bool:
    """Whether a name is that of a Hugging Face model or adapter, in a folder or on the Hub."""
    if is_mlflow_uri(name):
        return False
    where = Location.of(name)
    # `runs/typo` has the form of a Hub name too, but its first part is a folder here.
    on_the_hub = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) and not Location.of(name.split("/")[0]).exists()
    return bool(on_the_hub) or (where.is_local and any((where / file).exists() for file in (CONFIG, ADAPTER_CONFIG)))


def _relabelled(model: Classifier, name: str, labels: ModelLabels | None) -> Classifier:
    names = model.labels if labels is None else renamed(name, model.labels, labels)
    return model if names == model.labels else model.with_labels(names)


def locate_saved(name: str) -> Location:
    """The folder of a model that nli-dist saved."""
    where = Location.of(name)
    found = find_model(where)
    run = RunFolder(Location(where.uri.removesuffix("/model")))
    if found in (None, run.model) and run.metrics.exists() and (missing := missing_files(run.model)):
        lacks = f": model/ lacks {', '.join(missing)}" if run.model.exists() else ""
        raise InputError(
            f"The run in {run.root} has finished, but its model is missing{lacks}. "
            "The same train command rebuilds it from the checkpoints."
        )
    if found:
        return found
    if RunFolder(where).config.exists():
        raise InputError(f"The run in {name} has not finished, so it has no model yet. The same command resumes it.")
    raise InputError(f"There is no model in {name}.")
