"""Make an encoder smaller by leaving out its rarest word pieces, for `train.vocabulary_size`.

In a small encoder, most of the parameters are word embeddings. Without a piece, a word is spelt with shorter ones.
"""

import copy
import json
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from nli_dist.errors import InputError
from nli_dist.models.encoder import Encoder
from nli_dist.models.pretrained import Architecture, loading

_BYTE = "<0x"


def with_vocabulary(whole: Architecture, size: int) -> Architecture:
    """Return an architecture whose tokenizer and word embeddings have at most `size` tokens."""
    tokenizer = whole.stock_tokenizer
    backend = json.loads(tokenizer.backend_tokenizer.to_str())
    if backend["model"]["type"] != "Unigram":
        raise InputError(
            "train.vocabulary_size needs a tokenizer that knows how rare its pieces are, as DeBERTa-v3's and XLM-RoBERTa's "
            f"do. This {whole.config.model_type} encoder has a {backend['model']['type']} tokenizer."
        )
    kept = _kept_ids(backend, size, len(tokenizer))
    new_id, pieces = {old: new for new, old in enumerate(kept)}, backend["model"]["vocab"]
    # The config and the layout of a pair name these by their ids.
    if any(new_id.get(old) != old for old in (*tokenizer("", " ")["input_ids"], tokenizer.pad_token_id or 0)):
        raise InputError("train.vocabulary_size needs a tokenizer whose special tokens come before its word pieces.")
    backend["model"]["vocab"] = [pieces[old] for old in kept if old < len(pieces)]
    for token in backend["added_tokens"]:
        token["id"] = new_id[token["id"]]
    with tempfile.TemporaryDirectory() as folder, loading("encoder", whole.config.model_type):
        tokenizer.save_pretrained(folder)
        Path(folder, "tokenizer.json").write_text(json.dumps(backend))
        smaller = type(tokenizer).from_pretrained(folder)
    smaller.name_or_path = tokenizer.name_or_path
    config = copy.deepcopy(whole.config)
    config.vocab_size = len(kept)
    return Architecture(config, smaller)


def _kept_ids(backend: dict[str, Any], size: int, count: int) -> list[int]:
    """Return the ids to keep. Single characters, bytes and added tokens always stay, so no text becomes unreadable."""
    added = {token["id"] for token in backend["added_tokens"]}
    optional = [
        (score, number)
        for number, (piece, score) in enumerate(backend["model"]["vocab"])
        if len(piece) > 1 and not piece.startswith(_BYTE) and number not in added
    ]
    if size < (least := count - len(optional)):
        raise InputError(
            f"train.vocabulary_size must be at least {least:,}, to keep every character of this tokenizer."
        )
    dropped = {number for _, number in sorted(optional)[: max(count - size, 0)]}
    return [number for number in range(count) if number not in dropped]


@torch.no_grad()
def keep_embeddings(encoder: Encoder, whole: Architecture, smaller: Architecture) -> None:
    """Leave the whole encoder only the word embeddings of the smaller vocabulary, in its order."""
    old, new = whole.stock_tokenizer.get_vocab(), smaller.stock_tokenizer.get_vocab()
    words = encoder.model.get_input_embeddings()
    words.weight = nn.Parameter(words.weight[[old[token] for token in sorted(new, key=new.get)]])
