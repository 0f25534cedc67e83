"""The files of a local model that a job needs. They are checked without loading the network, which may not fit here."""

import json
from collections.abc import Callable
from pathlib import Path

from safetensors import safe_open

from nli_dist.arguments.models import is_stock, locate_saved
from nli_dist.commands.submit.recipe_paths import Kind
from nli_dist.inference.saved import MODEL_EXPERT, SavedExpert, check_model
from nli_dist.io.storage import Location, is_bucket_uri
from nli_dist.models.adapters import Adapter
from nli_dist.models.model_files import (
    ADAPTER_CONFIG,
    ADAPTER_WEIGHTS,
    WEIGHT_FILES,
    check_copies_agree,
    check_not_ours,
    files_to_copy,
    shard_names,
)
from nli_dist.models.pretrained import Architecture, loading, read_config, read_tokenizer
from nli_dist.models.revisions import is_hub_model


def model_files(name: str, kind: Kind, place_base: Callable[[str], str]) -> dict[str, Location | bytes]:
    """Return the files that the model is loaded from, by their paths in its folder. A run gives only its model's.

    `place_base` takes the folder of an adapter's base model, and returns where the cluster will find that.
    """
    if kind is Kind.SAVED_MODEL or not is_stock(name):
        folder = locate_saved(name)
        check_model(folder)
        return {path.removeprefix("expert/"): file for path, file in SavedExpert(MODEL_EXPERT, folder).files().items()}
    folder = Location.of(name)
    with loading("model", name):
        files = dict[str, Location | bytes](checked_files(folder))
        adapter = Adapter.find(folder.path)
        if adapter and (is_bucket_uri(adapter.base) or is_hub_model(adapter.base)):
            return files  # The other checks would download the base model.
        if adapter and not Path(adapter.base).is_dir():
            raise ValueError(adapter.missing_base())
        _check_settings(folder.path, kind)
    if adapter:  # The base model's name is no part of the adapter's digest, so the copy is the same model.
        settings = adapter.settings | {"base_model_name_or_path": place_base(adapter.base)}
        files[ADAPTER_CONFIG] = json.dumps(settings, indent=2).encode()
    return files


def checked_files(folder: Location) -> dict[str, Location]:
    """Return the files that Transformers reads from a folder, after checking its weights. Call this within `loading`."""
    check_not_ours(folder.path)
    names = files_to_copy(folder)
    weights = [name for name in names if name.endswith((".safetensors", ".bin"))]
    shards = [shard for name in names if name.endswith(".index.json") for shard in shard_names((folder / name).read())]
    if missing := sorted(set(shards) - set(names)):
        raise ValueError(f"its weights lack the file {missing[0]}.")
    if not weights:
        raise ValueError("it holds no weights.")
    for name in weights:
        if name.endswith(".safetensors"):
            with safe_open((folder / name).path, "pt"):  # This reads the header, and notices a file that is cut short.
                pass
    for formats in (WEIGHT_FILES, ADAPTER_WEIGHTS):  # Only one format is sent, so the cluster could not compare them.
        check_copies_agree(folder.path, formats)
    return {name: folder / name for name in names}


def _check_settings(folder: str, kind: Kind) -> None:
    if kind is Kind.ENCODER:
        Architecture.named(folder)
        return
    config = read_config(folder)
    if not any(network.endswith("ForSequenceClassification") for network in config.architectures or ()):
        raise ValueError("it is not a sequence classifier: it has no trained head.")
    read_tokenizer(folder, config)
