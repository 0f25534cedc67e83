"""`nli-dist export`."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path

from nli_dist.arguments.models import Model, load_model
from nli_dist.errors import InputError, RunError, first_line
from nli_dist.inference.classifier import TrainedClassifier
from nli_dist.inference.export import export_model
from nli_dist.storage import Location


def export(model: Model, folder: str | os.PathLike[str], *, rule: str | None = None) -> None:
    """Write a classifier that stock Transformers loads, with the same logits. `rule="none"` leaves the debiasing out."""
    target = Location.of(folder)
    if target.exists() and (not target.is_folder() or target.children()):
        raise InputError(f"{target} is not empty. Export to a new folder.")
    classifier = load_model(model)
    if not isinstance(classifier, TrainedClassifier):
        raise InputError("This is a stock Transformers classifier already.")
    if classifier.precision != "fp32":
        raise InputError(f"This model was opened in {classifier.precision}. Export it from its files.")
    with tempfile.TemporaryDirectory() as scratch:
        export_model(classifier, classifier.debias_with(rule, None), Path(scratch))
        _copy_whole(Location.of(scratch), target)


def _copy_whole(source: Location, target: Location) -> None:
    """Copy all the files, or leave the target as it was. Transformers takes no folder for a model without its config."""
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
