"""What a MODEL argument names."""

import os
import re
from collections.abc import Sequence

from nli_dist.errors import InputError
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.saved import find_model
from nli_dist.inference.saved import load_model as load_saved
from nli_dist.inference.stock import StockClassifier
from nli_dist.storage import Location
from nli_dist.tracking.registry import download, is_mlflow_uri
from nli_dist.training.folder import RunFolder

Model = str | os.PathLike[str] | Classifier


def load_model(model: Model, *, labels: Sequence[str] | None = None) -> Classifier:
    """Open a run's folder, its `model/` folder, an MLflow URI, or a Hugging Face sequence classifier.

    `labels` names a Hugging Face model's logits, in order, if its config does not.
    """
    if isinstance(model, Classifier):
        return model
    name = os.fspath(model)
    if is_mlflow_uri(name):
        with download(name) as folder:
            return load_saved(folder)
    where = Location.of(name)
    if where.is_local and (where / "config.json").exists():
        return StockClassifier(where.path, labels)
    # `runs/typo` has the form of a Hub name too, but its first part is a folder here.
    if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) and not Location.of(name.split("/")[0]).exists():
        return StockClassifier(name, labels)
    return load_saved(locate_saved(name))


def locate_saved(name: str) -> Location:
    """The folder of a model that nli-dist saved."""
    where = Location.of(name)
    if found := find_model(where):
        return found
    if RunFolder(where).config.exists():
        raise InputError(f"The run in {name} has not finished, so it has no model yet. The same command resumes it.")
    raise InputError(f"There is no model in {name}.")
