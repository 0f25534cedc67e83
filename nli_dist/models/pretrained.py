"""Pretrained encoders, from the Hub or a folder. No remote code runs, and nothing is unpickled."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from nli_dist.data.tokens import PairTokenizer
from nli_dist.errors import InputError, first_line
from nli_dist.models.encoder import Encoder


@contextmanager
def loading(what: str, name: str) -> Iterator[Any]:
    """Transformers, without its progress bars and reports, and with a failure to load told in one line."""
    import transformers

    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except (OSError, ValueError) as error:
        cause = (
            first_line(error)
            if Path(name).is_dir()
            else f"it is neither a folder nor a Hub model in reach. {first_line(error)}"
        )
        raise InputError(f"Cannot load the {what} '{name}': {cause}") from None
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


@dataclass(frozen=True)
class Architecture:
    """All of an encoder but its weights: Transformers' config and tokenizer."""

    config: Any
    stock_tokenizer: Any

    @staticmethod
    def named(name: str, dropout: float | None = None) -> "Architecture":
        with loading("encoder", name) as transformers:
            config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, config=config, trust_remote_code=False)
        if Path(name).is_dir() and not any(any(Path(name).glob(weights)) for weights in ("*.safetensors", "*.bin")):
            raise InputError(f"The encoder folder '{name}' holds no weights.")
        if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
            raise InputError(f"The encoder '{name}' has no tokenizer that the `tokenizers` library can run.")
        if getattr(config, "is_encoder_decoder", False) or tokenizer.cls_token_id is None:
            raise InputError(f"'{name}' is not a BERT-like encoder, with a [CLS] token that sees the whole pair.")
        if dropout is not None:
            for key, value in config.to_dict().items():
                if "dropout" in key and isinstance(value, int | float) and not isinstance(value, bool):
                    setattr(config, key, dropout)
        return Architecture(config, tokenizer)

    @property
    def tokenizer(self) -> PairTokenizer:
        return PairTokenizer(self.stock_tokenizer.backend_tokenizer.to_str(), self.stock_tokenizer.mask_token_id)

    @property
    def longest(self) -> int:
        """The most tokens that a sequence may have."""
        positions = getattr(self.config, "max_position_embeddings", None) or self.stock_tokenizer.model_max_length
        return positions - (self.config.pad_token_id + 1 if "roberta" in self.config.model_type else 0)

    def pretrained(self, name: str, max_length: int) -> Encoder:
        with loading("encoder", name) as transformers:
            model = transformers.AutoModel.from_pretrained(
                name, config=self.config, dtype=torch.float32, weights_only=True, trust_remote_code=False
            )
        return Encoder.wrap(model, self.tokenizer, max_length)

    def blank(self, max_length: int) -> Encoder:
        """The encoder with random weights, for saved ones to be loaded into."""
        with loading("encoder", self.config.model_type) as transformers:
            model = transformers.AutoModel.from_config(self.config, dtype=torch.float32, trust_remote_code=False)
        return Encoder.wrap(model, self.tokenizer, max_length)
