"""Load pretrained encoders from the Hub or from a folder. No remote code runs, and nothing is unpickled."""

import copy
import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers.processors import TemplateProcessing
from transformers.initialization import no_init_weights

from nli_dist.data.tokens import PairTokenizer
from nli_dist.environment import environment, shared_by_threads
from nli_dist.errors import InputError, NliDistError, first_line
from nli_dist.io.storage import is_bucket_uri
from nli_dist.models.adapters import Adapter
from nli_dist.models.bucket_models import listed_once, on_disk
from nli_dist.models.encoder import SUMMARY_KEY, Encoder
from nli_dist.models.families import FAMILIES, packed_family
from nli_dist.models.lengths import check_repeatable
from nli_dist.models.model_files import check_not_ours, without_hub_attention
from nli_dist.models.revisions import revision_of
from nli_dist.models.weights import load_pretrained

logger = logging.getLogger("nli_dist")

# Like RoBERTa, these families number their positions from just after the padding id.
_POSITIONS_AFTER_PADDING = ("camembert", "data2vec-text", "ibert", "longformer", "luke", "mpnet", "xmod")
# These settings of a Transformers tokenizer change a model's input, but are not in the JSON of its `tokenizers` backend.
_LONGEST_BY_DEFAULT = 2048
_TOKENIZER_SETTINGS = ("split_special_tokens", "truncation_side", "model_max_length", "model_input_names")


@shared_by_threads
@contextmanager
def quietly() -> Iterator[None]:
    """Hide Transformers' progress bars and warnings within the block."""
    verbosity, bars = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers.logging.set_verbosity(verbosity)
        if bars:
            transformers.logging.enable_progress_bar()


@shared_by_threads
def _without_hub_kernels() -> AbstractContextManager[None]:
    """Keep the few architectures that would download a kernel when they are built from doing so."""
    return environment({"USE_HUB_KERNELS": "NO"})


@contextmanager
def loading(what: str, name: str) -> Iterator[None]:
    """Hide Transformers' output within the block, and turn any failure to load `name` into a one-line `InputError`."""
    try:
        with quietly(), listed_once(), _without_hub_kernels():
            yield
    except (NliDistError, MemoryError):
        raise
    except Exception as error:  # a damaged file raises errors of many kinds, and in `tokenizers` a bare Exception
        cause = first_line(error)
        if isinstance(error, OSError) and not (Path(name).is_dir() or is_bucket_uri(name)):
            cause = f"it is neither a folder nor a Hub model that can be reached. {cause}"
        raise InputError(f"Cannot load the {what} '{name}': {cause}") from None


def read_config(name: str) -> Any:
    """Return the config of a Hugging Face model, or of an adapter with its base model. Call this within `loading`."""
    adapter, name = Adapter.find(name), on_disk(name)
    check_not_ours(name)
    if adapter:
        config = adapter.config()
    else:
        config = transformers.AutoConfig.from_pretrained(name, revision=revision_of(name), trust_remote_code=False)
    check_repeatable(config)
    return without_hub_attention(config)


def read_tokenizer(name: str, config: Any) -> Any:
    """Load a model's tokenizer, and check that it fits the model's config. Call this within `loading`.

    An adapter that was saved without a tokenizer gets the tokenizer of its base model.
    """
    adapter = Adapter.find(name)
    source, revision = name, revision_of(name)
    if adapter and not adapter.has_tokenizer:
        source, revision = adapter.base, adapter.revision
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            on_disk(source), config=config, revision=revision, trust_remote_code=False
        )
    except Exception as error:
        raise ValueError(f"it has no tokenizer files, or they cannot be read. {first_line(error)}") from None
    vocabulary = tokenizer.get_vocab()
    added = tokenizer.added_tokens_decoder.values()
    words = vocabulary.keys() - {token.content for token in added} - set(tokenizer.all_special_tokens)
    if len(words) < 2:  # given no files, Transformers makes a tokenizer of special tokens and at most a space
        raise ValueError("it has no tokenizer files, or they hold no words. Save the tokenizer beside the weights.")
    spare = {token.content for token in added if token.special} - set(map(str, tokenizer.special_tokens_map.values()))
    needed = 1 + max(number for token, number in vocabulary.items() if token not in spare)
    rows = getattr(config.get_text_config(), "vocab_size", needed)
    if needed > rows:
        raise ValueError(f"its tokenizer has {needed:,} ids, but the model has embeddings for only {rows:,}.")
    if getattr(tokenizer, "do_lower_case", False) and sum(word[:1].isupper() for word in words) > len(words) / 10:
        logger.warning(
            "The tokenizer of '%s' puts text in lower case, though its vocabulary has capitals. "
            "Check do_lower_case in its tokenizer_config.json.",
            name,
        )
    return tokenizer


def _lay_out_in_lines(name: str, tokenizer: Any) -> None:
    """Make a decoder's tokenizer give a start token, and then each text with a line break after it.

    The last line break is the token that is read. The end token would not do: many models pad with it, and a stock
    classifier reads the last token that is not padding. The layout is kept in `tokenizer.json` wherever that is saved.
    """
    backend = tokenizer.backend_tokenizer
    start = tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    line = PairTokenizer(backend.to_str()).encode(["\n"]).values[-1:].tolist()  # a space may come before it
    if start is None or not line or line[0] in tokenizer.all_special_ids:
        raise InputError(f"The tokenizer of '{name}' lacks a start or end token, or a line break, to lay a pair out.")
    specials = [
        {"id": role, "ids": [number], "tokens": [backend.id_to_token(number)]}
        for role, number in (("start", start), ("line", line[0]))
    ]
    backend.post_processor = TemplateProcessing("start $A line", "start $A line $B line", specials)


def pool_as_stock(config: Any) -> None:
    """Record in a classifier's config that its head reads the mean of all tokens, if it does."""
    if getattr(config, "classifier_pooling", None) == "mean":
        setattr(config, SUMMARY_KEY, "all")


@dataclass(frozen=True)
class Architecture:
    """Everything about an encoder except its weights: its Transformers config and tokenizer."""

    config: Any
    stock_tokenizer: Any

    @staticmethod
    def named(name: str, dropout: float | None = None, *, with_head: bool = False) -> "Architecture":
        """Load an encoder's config and tokenizer. `with_head` keeps the pair layout and pooling that its head expects."""
        with loading("encoder", name):
            config = read_config(name)
            tokenizer = read_tokenizer(name, config)
        if Path(name).is_dir() and not any(any(Path(name).glob(weights)) for weights in ("*.safetensors", "*.bin")):
            raise InputError(f"The encoder folder '{name}' holds no weights.")
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise InputError(f"The encoder '{name}' has no tokenizer that the `tokenizers` library can run.")
        architecture, family = Architecture(config, tokenizer), packed_family(config)
        if family is None or not family.causal:
            starts_with_cls = tokenizer.cls_token_id is not None and architecture.tokenizer.pair.specials[0]
            if getattr(config, "is_encoder_decoder", False) or not starts_with_cls:
                decoders = ", ".join(sorted(kind for kind, each in FAMILIES.items() if each.causal))
                raise InputError(
                    f"'{name}' is not a BERT-like encoder, whose first token, [CLS], sees the whole pair, "
                    f"nor a decoder of these types: {decoders}."
                )
        elif not with_head:
            _lay_out_in_lines(name, tokenizer)
        if with_head:
            pool_as_stock(config)
        return architecture.with_dropout(dropout)

    def with_dropout(self, dropout: float | None) -> "Architecture":
        """Return a copy in which every dropout rate of the config has this value. None keeps the rates as they are."""
        config = copy.deepcopy(self.config)
        if dropout is not None:
            for key, value in config.to_dict().items():
                is_number = isinstance(value, int | float) and not isinstance(value, bool)
                if is_number and ("dropout" in key or key.endswith("_pdrop")):
                    setattr(config, key, dropout)
        return Architecture(config, self.stock_tokenizer)

    @property
    def tokenizer(self) -> PairTokenizer:
        stock = self.stock_tokenizer
        settings = tuple((name, repr(getattr(stock, name))) for name in _TOKENIZER_SETTINGS)
        return PairTokenizer(stock.backend_tokenizer.to_str(), stock.mask_token_id, settings)

    @property
    def longest(self) -> int:
        """The largest number of tokens that the encoder can read in one sequence."""
        kind, positions = self.config.model_type, getattr(self.config, "max_position_embeddings", None) or 0
        if positions <= 0:  # relative positions, as in T5 and XLNet
            return self.stock_tokenizer.model_max_length
        skips = "roberta" in kind or kind in _POSITIONS_AFTER_PADDING
        return positions - (self.config.pad_token_id + 1 if skips else 0)

    def longest_pair(self, max_length: int) -> int:
        """Return the length up to which a pair is read in one pass if it cannot be split, for a model of `max_length`."""
        return max(max_length, min(self.longest, self.stock_tokenizer.model_max_length, _LONGEST_BY_DEFAULT))

    def pretrained(self, name: str, max_length: int) -> Encoder:
        with loading("encoder", name):
            model = load_pretrained(transformers.AutoModel, name, self.config)
        return Encoder.wrap(model, self.tokenizer, max_length)

    def blank(self, max_length: int, *, hollow: bool = False) -> Encoder:
        """Build the encoder with random weights, so that saved weights can be loaded into it.

        With `hollow`, the weights are not initialised, and so take no memory. No other thread may build a network
        meanwhile.
        """
        with loading("encoder", self.config.model_type), no_init_weights() if hollow else nullcontext():
            model = transformers.AutoModel.from_config(self.config, dtype=torch.float32, trust_remote_code=False)
        return Encoder.wrap(model, self.tokenizer, max_length)
