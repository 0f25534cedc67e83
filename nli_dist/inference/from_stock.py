"""A stock Transformers classifier as an encoder and a `Head`, for training to go on from. The inverse of export."""

import copy
from typing import Any

import numpy as np
import torch

from nli_dist.data.packing import View
from nli_dist.errors import InputError
from nli_dist.inference.stock import StockClassifier
from nli_dist.models.encoder import Encoder
from nli_dist.models.heads import ACTIVATIONS, LINEAR, Head
from nli_dist.models.pretrained import Architecture, pool_as_stock
from nli_dist.models.stock_heads import STOCK_HEADS

_PROBE = ["A man is playing a guitar in the park."], ["The man is not sleeping."]
_ADVICE = "encoder=NAME takes the encoder alone, and trains a new head."


def from_stock(classifier: StockClassifier) -> tuple[Architecture, Any, Head]:
    """The architecture, the Transformers base model, and a head whose rows follow `classifier.labels`.

    They are copies, on the CPU and in evaluation mode. On the "cls" readout, the head gives the classifier's logits.
    """
    stock, kind = classifier.model, classifier.model.config.model_type
    place = STOCK_HEADS.get(kind)
    if place is None or place.activation(stock.config) not in (*ACTIVATIONS, LINEAR):
        raise InputError(f"Training cannot go on from the head of this {kind} classifier. {_ADVICE}")
    if classifier.merged is not None:
        raise InputError(f"Training cannot go on from a head in which two labels have one name. {_ADVICE}")
    tokenizer = classifier.architecture.stock_tokenizer
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError("This classifier has no tokenizer that the `tokenizers` library can run.")
    with torch.random.fork_rng(devices=[]):
        head = place.read(stock)
    base = copy.deepcopy(stock.base_model).cpu()
    if getattr(base, "pooler", None) is not None:
        base.pooler = None  # it is in the head, if the classifier reads it
    pool_as_stock(base.config)
    architecture = Architecture(base.config, tokenizer)
    if not _same_logits(classifier, architecture, base, head.eval()):
        raise InputError(f"This {kind} classifier's logits would change if training took over its head. {_ADVICE}")
    return architecture, base, head


@torch.no_grad()
def _same_logits(classifier: StockClassifier, architecture: Architecture, base: Any, head: Head) -> bool:
    """Whether a pair that is tokenised and encoded as in training gets the classifier's logits."""
    encoder = Encoder.wrap(copy.deepcopy(base), architecture.tokenizer, classifier.max_length).eval()
    pairs = encoder.tokenizer.pairs(*_PROBE)
    ours = head(encoder(encoder.pack([View(pairs.premise, pairs.hypothesis)]))[0])
    return np.allclose(ours.numpy(), classifier.logits(*_PROBE).plain, atol=1e-4, rtol=1e-4)
