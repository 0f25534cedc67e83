"""A `Classifier` that wraps any Hugging Face sequence classifier. The code calls such a model a stock classifier."""

import copy
import inspect
import threading
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import transformers

from nli_dist.data.packing import truncate
from nli_dist.data.tokens import CHARACTERS_AT_ONCE, PairTokenizer, Ragged, Tokens
from nli_dist.errors import InputError
from nli_dist.evaluation.debias import Logits
from nli_dist.inference.batches import batch_tokens, by_length
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels, config_labels, stock_names
from nli_dist.io.sizes import runs
from nli_dist.models.cpu_kernels.gelu import replace_gelu
from nli_dist.models.devices import default_device
from nli_dist.models.lengths import isolated_pass, takes_padding
from nli_dist.models.pretrained import Architecture, loading, read_config, read_tokenizer
from nli_dist.models.weights import load_pretrained

_MOST_TOKENS = 512
_NO_TOKEN = -1
_TRUNCATING = threading.Lock()  # this is not on the model, which must be pickled for a cluster


class StockClassifier(Classifier):
    method_name = "transformers"

    def __init__(self, name: str, labels: ModelLabels | None = None) -> None:
        """Load the model. `labels` names its logits in order, or maps the labels in its config to new ones."""
        with loading("model", name):
            config = read_config(name)
            _check_task(name, config)
            self._name_logits(stock_names(name, config_labels(name, config, labels), labels))
            tokenizer = read_tokenizer(name, config)
            model = load_pretrained(transformers.AutoModelForSequenceClassification, name, config)
            replace_gelu(model)
            self.architecture = Architecture(config, tokenizer)
            self.network = model.to(default_device()).eval()
            self._max_length: int = min(self.architecture.longest, tokenizer.model_max_length, _MOST_TOKENS)
            self._pair_tokenizer = _pair_tokenizer(self.architecture)
            # A call that truncates leaves that setting on the tokenizer, where it would cut other threads' texts too.
            self._truncating_tokenizer: Any = None if self._pair_tokenizer else copy.deepcopy(tokenizer)
            self.keeps_start = tokenizer.truncation_side == "right"
            # A byte-level tokenizer can encode any text, but may name its end token as the unknown token.
            self.unknown_id = None if tokenizer.unk_token_id == tokenizer.eos_token_id else tokenizer.unk_token_id
            self.segments = _reads_segments(model, tokenizer)
            text_config = model.config.get_text_config()
            if getattr(text_config, "pad_token_id", None) is None:
                text_config.pad_token_id = _NO_TOKEN  # without one, a decoder refuses even a batch with no padding
            self._pad_id: int = text_config.pad_token_id
            self._network_logits(["a"], ["a"], ())  # this fails early if the config and the tokenizer do not match

    @property
    def max_length(self) -> int:
        return self._max_length

    @property
    def overhead(self) -> int:
        return self.architecture.stock_tokenizer.num_special_tokens_to_add(pair=True)

    def token_ids(self, texts: Sequence[str]) -> Ragged:
        return Ragged.joined([Ragged.of(self._ids(texts[rows])) for rows in runs(map(len, texts), CHARACTERS_AT_ONCE)])

    def shortened(self, premises: Sequence[str], hypotheses: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
        if self._pair_tokenizer is None or not self.keeps_start:
            return premises, hypotheses
        return self._pair_tokenizer.shortened(premises, hypotheses, self.max_length)

    def _read_up_to(self, max_length: int) -> None:
        self._max_length = max_length

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        return self.architecture.stock_tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"]

    def _encode(self, premises: Sequence[str], hypotheses: Sequence[str]) -> tuple[list[Tokens], np.ndarray]:
        """Return the tokens of each pair as Transformers would encode it, and whether each pair was truncated.

        The `tokenizers` library is not asked to truncate. It would pair every piece that it cuts off one text with every
        piece that it cuts off the other, which takes gigabytes for two long texts.
        """
        tokenizer, pair_tokenizer = self._truncating_tokenizer, self._pair_tokenizer
        premises, hypotheses = self.shortened(premises, hypotheses)
        sides = self._ids(premises), self._ids(hypotheses)
        first, second = (np.array([len(ids) for ids in side]) for side in sides)
        room = self.max_length - self.overhead
        truncated = first + second > room
        if pair_tokenizer is None:
            options = {"truncation": True, "max_length": self.max_length, "return_token_type_ids": True}
            with _TRUNCATING if hasattr(tokenizer, "backend_tokenizer") else nullcontext():
                encoded = tokenizer(list(premises), list(hypotheses), **options)
            return list(zip(encoded["input_ids"], encoded["token_type_ids"], strict=True)), truncated
        kept = (
            [ids[:n] if self.keeps_start else ids[len(ids) - n :] for ids, n in zip(side, lengths, strict=True)]
            for side, lengths in zip(sides, truncate(first, second, room), strict=True)
        )
        return [pair_tokenizer.pair.around(*pair) for pair in zip(*kept, strict=True)], truncated

    @torch.inference_mode()
    def _network_logits(self, premises: Sequence[str], hypotheses: Sequence[str], rules: Sequence[str]) -> Logits:
        encoded, truncated = self._encode(premises, hypotheses)
        lengths = np.array([len(ids) for ids, _ in encoded])
        if self.tokens_read is not None:
            self.tokens_read.append(int(lengths.sum()))
        tokens = batch_tokens(self.precision, getattr(self.network.config.get_text_config(), "hidden_size", 1))
        batches, restore = by_length(lengths, self._kinds([ids for ids, _ in encoded], lengths), tokens)
        parts = [self._batch_logits([encoded[row] for row in rows]) for rows in batches]
        return Logits(torch.cat(parts).numpy()[restore], cut=truncated)

    def _batch_logits(self, batch: list[Tokens]) -> torch.Tensor:
        inputs = self._inputs(batch)
        with isolated_pass(self.network, inputs["input_ids"].shape[1]):
            return self.network(**inputs).logits.cpu()

    def _kinds(self, ids: list[list[int]], lengths: np.ndarray) -> np.ndarray:
        """Return a number for each row. Only rows with the same number may share a batch."""
        config = self.network.config
        pads = takes_padding(config) and self._pad_id >= 0 and self.precision != "int8"  # see `at_precision`
        kinds = np.zeros_like(lengths) if pads else lengths
        if config.is_encoder_decoder:  # such a model needs the same number of end tokens in every row
            kinds = kinds * (self.max_length + 1) + [row.count(config.eos_token_id) for row in ids]
        return kinds

    def _inputs(self, batch: list[Tokens]) -> dict[str, torch.Tensor]:
        width = max(len(ids) for ids, _ in batch)

        def padded(rows: Iterable[list[int]], filler: int = 0) -> torch.Tensor:
            return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=self.network.device)

        ids, segments = zip(*batch, strict=True)
        inputs = {"input_ids": padded(ids, self._pad_id), "attention_mask": padded([1] * len(row) for row in ids)}
        return inputs | {"token_type_ids": padded(segments)} if self.segments else inputs


def _check_task(name: str, config: Any) -> None:
    if not any(kind.endswith("ForSequenceClassification") for kind in config.architectures or ()):
        raise InputError(f"'{name}' is not a sequence classifier: it has no trained head.")
    if config.num_labels < 2:
        raise InputError(
            f"'{name}' gives one score for a pair, as a ranker or a regression does, and no probabilities of labels. "
            "Use a classifier with two logits or more."
        )
    if config.problem_type not in (None, "single_label_classification"):
        raise InputError(f"'{name}' was trained for {config.problem_type}, so it does not choose one label for a pair.")


def _pair_tokenizer(architecture: Architecture) -> PairTokenizer | None:
    """Return the tokenizer as a `PairTokenizer`, or None if it is written in Python or lays pairs out in an unusual way."""
    tokenizer = architecture.stock_tokenizer
    if not hasattr(tokenizer, "backend_tokenizer"):
        return None
    ours, texts = architecture.tokenizer, ["A man is here. 他在。", "He is. 在。"]
    theirs = tokenizer(*texts, return_token_type_ids=True)
    laid_out = ours.pair.around(*tokenizer(texts, add_special_tokens=False)["input_ids"])
    return ours if laid_out == (theirs["input_ids"], theirs["token_type_ids"]) else None


def _reads_segments(model: Any, tokenizer: Any) -> bool:
    """Return whether the model should get segment ids, which tell it which text each token is from.

    ALBERT and XLNet were pretrained with segment ids, though their tokenizers in Transformers 5 leave them out.
    """
    config = model.config
    if "token_type_ids" not in inspect.signature(model.forward).parameters or getattr(config, "type_vocab_size", 2) < 2:
        return False
    left_out = config.model_type == "albert" or type(tokenizer).__name__ == "XLNetTokenizer"
    return left_out or "token_type_ids" in tokenizer.model_input_names
