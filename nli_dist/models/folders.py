"""The files of a Hugging Face model, in a folder or on the Hub, and the check that they describe only one model.

The errors are `ValueError`s, for the caller to say which model they are about.
"""

import json
import pickle
import re
from pathlib import Path

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import Tensor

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
"""Where a model's full weights may be. Transformers reads the first of these that it finds."""
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *(
        "vocab.txt",
        "vocab.json",
        "merges.txt",
        "tokenizer.model",
        "spiece.model",
        "spm.model",
        "sentencepiece.bpe.model",
    ),
)
WRAPPERS = {r"^(?:(?:module|_orig_mod)\.)+": "", r"_orig_mod\.": ""}
"""What DistributedDataParallel and torch.compile add to the names of the weights that they wrap."""


def find_file(name: str, file: str) -> Path | None:
    """One of the model's files, or None if it has no such file. A file on the Hub is downloaded."""
    from transformers.utils import cached_file

    if Path(name).is_dir():
        return Path(name, file) if Path(name, file).is_file() else None
    found = cached_file(
        name,
        file,
        revision=revision_of(name),
        _raise_exceptions_for_missing_entries=False,
        _raise_exceptions_for_connection_errors=False,
    )
    return Path(found) if found else None


def unwrapped(key: str) -> str:
    return re.sub("|".join(WRAPPERS), "", key)


def read_weights(file: Path) -> dict[str, Tensor]:
    """The tensors of a safetensors file, of a `.bin` file, or of all the shards that an index lists."""
    if file.name.endswith(".index.json"):
        shards = sorted(set(json.loads(file.read_bytes())["weight_map"].values()))
        return {key: value for shard in shards for key, value in read_weights(file.parent / shard).items()}
    weights = (
        safetensors.torch.load_file(file)
        if file.suffix == ".safetensors"
        else torch.load(file, "cpu", weights_only=True)
    )
    return {unwrapped(key): value for key, value in weights.items()}


def check_not_ours(name: str) -> None:
    """Refuse a folder that holds a Hugging Face model and also a model, or a run, that nli-dist saved."""
    for card in (CARD, f"model/{CARD}"):
        if Path(name, card).is_file():
            raise ValueError(
                f"it holds a model that nli-dist saved ({card}) as well as a Hugging Face model's config. "
                "Keep each model in a folder of its own."
            )


def check_copies_agree(name: str, files: tuple[str, ...]) -> None:
    """Refuse a folder in which two of `files` hold different weights. A clone from the Hub often has equal copies."""
    found = [Path(name, file) for file in files if Path(name, file).is_file()]
    for other in found[1:]:
        try:
            second = read_weights(other)
        except (OSError, SafetensorError, pickle.UnpicklingError):
            continue  # it holds no weights: an index whose shards were deleted, or a Git LFS pointer
        if not _same_weights(read_weights(found[0]), second):
            raise ValueError(
                f"{found[0].name} and {other.name} hold different weights, so it is unclear which model is meant. "
                "Remove one of them."
            )


def _same_weights(first: dict[str, Tensor], second: dict[str, Tensor]) -> bool:
    """Whether they agree on the names that both have. One may leave out tied weights, or be rounded to 16 bits."""
    shared = first.keys() & second.keys()
    pairs = (sorted((first[key], second[key]), key=lambda tensor: tensor.element_size()) for key in shared)
    return bool(shared) and all(torch.equal(coarse, fine.to(coarse.dtype)) for coarse, fine in pairs)
