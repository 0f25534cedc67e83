"""Find the files of a Hugging Face model, in a folder or on the Hub, and check that they describe only one model.

Errors are raised as `ValueError`, and the caller adds the name of the model.
"""

import json
import pickle
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor
from transformers.utils import cached_file

from nli_dist.io.storage import Location
from nli_dist.models.revisions import revision_of

CARD = "nli_dist.json"
"""The file that marks a model that nli-dist saved."""
CONFIG = "config.json"
WEIGHT_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
"""The files that may hold a model's weights. Transformers reads the first of these that it finds."""
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("vocab.txt", "vocab.json", "merges.txt"),
    *("tokenizer.model", "spiece.model", "spm.model", "sentencepiece.bpe.model"),
)
_RARER_TOKENIZER_FILES = (
    *("bpe.codes", "byte_maps.json", "dict.txt", "emoji.json", "entity_vocab.json", "prophetnet.tokenizer"),
    *("sentencepiece.model", "tekken.json", "tiktoken.model", "word_pronunciation.json", "word_shape.json"),
)
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_OUR_MARKS = (CARD, f"model/{CARD}")
WRAPPERS = {r"^(?:(?:module|_orig_mod)\.)+": "", r"_orig_mod\.": ""}
"""Patterns that remove the prefixes that DistributedDataParallel and torch.compile add to the names of weights."""


def find_file(name: str, file: str) -> Path | None:
    """Return the path of one of a model's files, or None if it has no such file. A file on the Hub is downloaded."""
    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    # These private arguments make Transformers return None for a file that is missing or out of reach.
    quiet = {"_raise_exceptions_for_missing_entries": False, "_raise_exceptions_for_connection_errors": False}
    path = cached_file(name, file, revision=revision_of(name), **quiet)
    return Path(path) if path else None


def without_hub_attention(config: Any) -> Any:
    """Return the config, without its choice of an attention kernel if Transformers would download that from the Hub."""
    if config._attn_implementation not in (None, "eager", "sdpa"):
        config._attn_implementation = None
    return config


def unwrapped(key: str) -> str:
    return re.sub("|".join(WRAPPERS), "", key)


def shard_names(index: bytes) -> list[str]:
    return sorted(set(json.loads(index)["weight_map"].values()))


def stock_files(folder: Location) -> list[str]:
    """List the files that Transformers may read. If the weights are there in several formats, it reads only the first."""
    names = [CONFIG, *TOKENIZER_FILES, *_RARER_TOKENIZER_FILES]
    from_config = []
    with suppress(OSError, ValueError, LookupError, TypeError):  # loading the model reports a damaged file
        from_config.append(str(json.loads((folder / CONFIG).read())["transformers_weights"]))
    for formats in ((*from_config, *WEIGHT_FILES), ADAPTER_WEIGHTS):
        for name in formats:
            names.append(name)  # even if it is missing, since a file that appears under that name would be read
            if (folder / name).info().is_file:
                if name.endswith(".index.json"):
                    with suppress(ValueError, LookupError, TypeError, AttributeError):
                        names += shard_names((folder / name).read())
                break
    return names


def files_to_copy(folder: Location) -> list[str]:
    """List the folder's files that a copy needs in order to load as the same model, or to be refused as this one is."""
    names = dict.fromkeys(map(str, (*stock_files(folder), ADAPTER_CONFIG, *_OUR_MARKS)))
    if outside := next((name for name in names if {"", ".."} & set(name.split("/"))), None):
        raise ValueError(f"it names the weights '{outside}', which lie outside its folder.")
    children = {child.name for child in folder.children()}
    return [name for name in names if name.split("/")[0] in children and (folder / name).info().is_file]


def read_weights(file: Path) -> dict[str, Tensor]:
    """Read the tensors of a safetensors file, of a `.bin` file, or of all the shards that an index lists."""
    if file.name.endswith(".index.json"):
        shards = (read_weights(file.parent / name) for name in shard_names(file.read_bytes()))
        return {key: value for shard in shards for key, value in shard.items()}
    is_safetensors = file.suffix == ".safetensors"
    weights = safetensors.torch.load_file(file) if is_safetensors else torch.load(file, "cpu", weights_only=True)
    return {unwrapped(key): value for key, value in weights.items()}


def check_not_ours(name: str) -> None:
    """Refuse a folder that holds a Hugging Face model and also a model, or a run, that nli-dist saved."""
    for card in _OUR_MARKS:
        if Path(name, card).is_file():
            raise ValueError(
                f"it holds a model that nli-dist saved ({card}) as well as a Hugging Face model's config. "
                "Keep each model in a folder of its own."
            )


def check_copies_agree(name: str, files: tuple[str, ...]) -> None:
    """Refuse a folder in which two of `files` hold different weights. A clone from the Hub often has equal copies."""
    present = [Path(name, file) for file in files if Path(name, file).is_file()]
    for other in present[1:]:
        try:
            second = read_weights(other)
        except (OSError, SafetensorError, pickle.UnpicklingError):
            continue  # it holds no weights: an index whose shards were deleted, or a Git LFS pointer
        if not _same_weights(read_weights(present[0]), second):
            raise ValueError(
                f"{present[0].name} and {other.name} hold different weights, so it is unclear which model is meant. "
                "Remove one of them."
            )


def _same_weights(first: dict[str, Tensor], second: dict[str, Tensor]) -> bool:
    """Return whether the weights that both have are equal. One side may omit tied weights, or be rounded to 16 bits."""
    shared = first.keys() & second.keys()
    pairs = (sorted((first[key], second[key]), key=lambda tensor: tensor.element_size()) for key in shared)
    return bool(shared) and all(torch.equal(coarse, fine.to(coarse.dtype)) for coarse, fine in pairs)
