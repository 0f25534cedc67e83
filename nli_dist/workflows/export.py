"""`nli-dist export`."""

import os
import tempfile
from pathlib import Path

from nli_dist.errors import InputError
from nli_dist.inference.classifier import TrainedClassifier
from nli_dist.inference.export import export_model
from nli_dist.storage import Location
from nli_dist.workflows.models import Model, load_model


def export(model: Model, folder: str | os.PathLike[str], *, rule: str | None = None) -> None:
    """Write a classifier that stock Transformers loads, with the same logits. `rule="none"` leaves the debiasing out."""
    target = Location.of(folder)
    if target.exists() and (not target.is_folder() or target.children()):
        raise InputError(f"{target} is not empty. Export to a new folder.")
    classifier = load_model(model)
    if not isinstance(classifier, TrainedClassifier):
        raise InputError("This is a stock Transformers classifier already.")
    with tempfile.TemporaryDirectory() as scratch:
        export_model(classifier, classifier.debias_with(rule, None), Path(scratch))
        Location.of(scratch).copy_to(target, last="config.json")
