"""Open the model that a MODEL argument names: a run's folder, a registry URI or a Hugging Face model."""

import os

from nli_dist.errors import InputError
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels, renamed
from nli_dist.inference.precision import at_precision, check_precision
from nli_dist.inference.saved import find_model, load_saved, missing_files
from nli_dist.inference.stock import StockClassifier
from nli_dist.io.storage import Location
from nli_dist.models.model_files import ADAPTER_CONFIG, CONFIG
from nli_dist.models.revisions import is_hub_model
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
    """Load a model for prediction in this process. It needs no Ray cluster.

    Args:
        model: A run's folder or its `model/` folder; an MLflow URI such as `models:/nli@champion`; or a Hugging Face
            classifier or LoRA adapter, as a folder or a Hub name. A folder may be on disk or in a bucket. It can also be
            a model that is already loaded. That model is not changed, and the new settings apply to a copy.
        labels: A list names the logits of a Hugging Face model in order, for a model whose config does not name them.
            A mapping renames the labels of any model, as in `{"SUPPORTS": "entailment"}`.
        precision: "fp32", "bf16" or "int8". By default, a model is loaded in fp32.
        long: What to do with a pair of more than `max_length` tokens. "auto", the default, reads all of the premise in
            windows, and gives no label to a pair that it would have to cut. "window" does the same, but refuses a model
            whose labels give no way to combine windows. "cut" truncates the pair.
        max_length: The most tokens to read at once, from 8 up to the encoder's limit. The default is the length that
            the model was trained with, or at most 512 for a Hugging Face model, and more only for a long claim.
        window: The largest number of premise tokens in a window. If it is given, a longer premise is split even if it
            fits. The default is the size that was saved with the model, or else all the room that the claim leaves.
        window_label: The label that one window is enough to prove. The default is "entailment".

    Returns:
        A `Classifier`, with the attributes `labels` and `precision` and the methods `predict`, `check` and `unreadable`.

    Raises:
        InputError: If the model is missing or damaged, or a setting does not suit it.

    Examples:
        >>> model = nli_dist.load_model("runs/first", precision="int8")
        >>> model.predict(["A man plays a guitar."], ["Nobody is making music."])[0]["label"]
        'contradiction'
        >>> for_documents = nli_dist.load_model(model, window=64)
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
        return StockClassifier(Location.of(name).uri if Location.of(name).exists() else name, labels)
    return _relabelled(load_saved(locate_saved(name)), name, labels)


def is_stock(name: str) -> bool:
    """Return whether a name refers to a Hugging Face model or adapter, in a folder or on the Hub."""
    if is_mlflow_uri(name):
        return False
    where = Location.of(name)
    return is_hub_model(name) or any((where / file).exists() for file in (CONFIG, ADAPTER_CONFIG))


def _relabelled(model: Classifier, name: str, labels: ModelLabels | None) -> Classifier:
    names = model.labels if labels is None else renamed(name, model.labels, labels)
    return model if names == model.labels else model.with_labels(names)


def locate_saved(name: str) -> Location:
    """Return the folder of a model that nli-dist saved, or raise an error that explains why there is none."""
    where = Location.of(name)
    folder = find_model(where)
    run = RunFolder(Location(where.uri.removesuffix("/model")))
    if folder in (None, run.model) and run.metrics.exists() and (missing := missing_files(run.model)):
        lacks = f": model/ lacks {', '.join(missing)}" if run.model.exists() else ""
        raise InputError(
            f"The run in {run.root} has finished, but its model is missing{lacks}. "
            "The same train command rebuilds it from the checkpoints."
        )
    if folder:
        return folder
    if RunFolder(where).config.exists():
        raise InputError(f"The run in {name} has not finished, so it has no model yet. The same command resumes it.")
    raise InputError(f"There is no model in {name}.")
