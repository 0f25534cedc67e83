"""Load the weights that a run starts from: a pretrained encoder, a saved model's encoder, or a whole classifier."""

import copy
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.torch
import torch

from nli_dist.data.packing import View
from nli_dist.errors import InputError
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.content import ModelContent
from nli_dist.inference.saved import WEIGHTS, Card, load_saved, read_architecture
from nli_dist.inference.stock import StockClassifier
from nli_dist.inference.trained import TrainedClassifier
from nli_dist.io.storage import Location
from nli_dist.methods.base import Method
from nli_dist.methods.baseline import Baseline, BaselineOptions
from nli_dist.models.encoder import Encoder
from nli_dist.models.heads import ACTIVATIONS, LINEAR, Head
from nli_dist.models.pretrained import Architecture, loading, pool_as_stock
from nli_dist.models.stock_heads import STOCK_HEADS
from nli_dist.models.vocabulary import keep_embeddings, with_vocabulary
from nli_dist.models.weights import load_state

_CPU = torch.device("cpu")
_PROBE = ["A man is running in the park.", "Two girls sing."], ["The man is not sleeping.", "A girl eats."]
_ADVICE = "encoder=NAME takes the encoder alone, and trains a new head."


@dataclass(frozen=True)
class Origin:
    """The model that a run starts from, described so that any worker can load it."""

    name: str
    """The model's name on the Hub, or a location that every node can read."""
    saved: Location | None = None
    """The model's folder, if nli-dist saved it."""
    head_labels: tuple[str, ...] | None = None
    """The label of each of the model's logits, if the run keeps the model's head."""
    content: ModelContent | None = None
    """The identity of the model's files when the run was planned. Loading fails if they have changed."""
    vocabulary_size: int | None = None
    """The most tokens of the encoder's vocabulary that the run keeps. None keeps all of them."""

    def architecture(self, dropout: float | None = None) -> Architecture:
        if self.vocabulary_size:
            return with_vocabulary(replace(self, vocabulary_size=None).architecture(dropout), self.vocabulary_size)
        with self._opened():
            if self.saved is None:
                return Architecture.named(self.name, dropout, with_head=self.head_labels is not None)
            with self.saved.on_disk() as folder:
                return read_architecture(Card.read(self.saved), folder).with_dropout(dropout)

    def encoder(self, architecture: Architecture, max_length: int) -> Encoder:
        if self.vocabulary_size:
            origin, encoder = replace(self, vocabulary_size=None), architecture.blank(max_length)
            source = origin.encoder(whole := origin.architecture(), max_length)
            keep_embeddings(source, whole, architecture)
            load_state(encoder, source.state_dict())
            return encoder
        with self._opened():
            if self.saved is None:
                return architecture.pretrained(self.name, max_length)
            encoder = architecture.blank(max_length)
            with loading("encoder", self.name):
                weights = safetensors.torch.load((self.saved / WEIGHTS).read())
                state = {k.removeprefix("encoder."): v for k, v in weights.items() if k.startswith("encoder.")}
                load_state(encoder, state)
            return encoder

    def _opened(self) -> AbstractContextManager[None]:
        return self.content.opened() if self.content else nullcontext()

    def check_weights(self) -> None:
        """Raise an error if any of the encoder's weights cannot be loaded."""
        architecture = self.architecture()
        with torch.random.fork_rng(devices=[]):
            self.encoder(architecture, architecture.longest)

    def network(self) -> Method[Any]:
        """Load the whole model on the CPU. Its logits are in the order of `head_labels`."""
        with self._opened():
            if self.saved is not None:
                return load_saved(self.saved, _CPU).method
            stock = StockClassifier(self.name, self.head_labels)
        return _as_baseline(stock)[1]

    @torch.no_grad()
    def copy_heads_to(self, method: Method[Any], labels: Sequence[str]) -> bool:
        """Copy the model's heads and buffers into a new network, and return whether the two then give the same logits."""
        assert self.head_labels is not None
        earlier, order = self.network().eval(), [self.head_labels.index(label) for label in labels]
        for head in (module for module in earlier.modules() if isinstance(module, Head)):
            for tensor in (head.out.weight, head.out.bias):
                tensor.copy_(tensor[order])
        if (classifier := earlier.pair_classifier()) is not None:
            method.start_with(classifier)
        _copy_parts_alike(earlier, method)
        earlier.encoder.max_length = method.encoder.max_length
        before, after = (_probe(each) for each in (earlier, method.eval()))
        return torch.allclose(before, after, atol=1e-3, rtol=1e-3)


def packed(model: Classifier) -> Classifier:
    """Return a stock classifier as one that runs on our packed encoder, which is faster and gives the same logits.

    Any other model, and one whose head or tokenizer we cannot take over, is returned as it is.
    """
    if not (isinstance(model, StockClassifier) and model.keeps_start):
        return model
    try:
        architecture, method = _as_baseline(model)
    except InputError:
        return model
    method.encoder.max_length = model.max_length
    return TrainedClassifier(method.to(model.network.device), architecture, model.labels, None, None, Debias())


def _as_baseline(stock: StockClassifier) -> tuple[Architecture, Method[Any]]:
    architecture, model, head = from_stock(stock)
    encoder = Encoder.wrap(model, architecture.tokenizer, architecture.longest)
    method = Baseline(BaselineOptions(name="baseline"), encoder, len(stock.labels), 0.0)
    method.head = head
    return architecture, method.to(_CPU)


def from_stock(classifier: StockClassifier) -> tuple[Architecture, Any, Head]:
    """Return the architecture, the base model and the head of a classifier, as copies on the CPU in evaluation mode.

    On the "cls" readout, the head gives the classifier's logits, in the order of `classifier.labels`.
    """
    stock, family = classifier.network, classifier.network.config.model_type
    stock_head = STOCK_HEADS.get(family)
    if stock_head is None or stock_head.activation(stock.config) not in (*ACTIVATIONS, LINEAR):
        raise InputError(f"Training cannot continue from the head of this {family} classifier. {_ADVICE}")
    if classifier.merged is not None:
        raise InputError(f"Training cannot continue from a head in which two labels have one name. {_ADVICE}")
    tokenizer = classifier.architecture.stock_tokenizer
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError("This classifier has no tokenizer that the `tokenizers` library can run.")
    with torch.random.fork_rng(devices=[]):
        head = stock_head.read(stock)
    base = copy.deepcopy(stock.base_model).cpu()
    if getattr(base, "pooler", None) is not None:
        base.pooler = None  # if the classifier uses the pooler, its weights are now in the head
    pool_as_stock(base.config)
    architecture = Architecture(base.config, tokenizer)
    if not _same_logits(classifier, architecture, base, head.eval()):
        raise InputError(f"This {family} classifier's logits would change if training took over its head. {_ADVICE}")
    return architecture, base, head


@torch.no_grad()
def _same_logits(classifier: StockClassifier, architecture: Architecture, base: Any, head: Head) -> bool:
    """Return whether a pair gets the classifier's logits when it is tokenized and encoded as in training."""
    encoder = Encoder.wrap(copy.deepcopy(base), architecture.tokenizer, classifier.max_length).eval()
    texts = ["A man is playing a guitar in the park."], ["The man is not sleeping."]
    pairs = encoder.tokenizer.pairs(*texts)
    ours = head(encoder(encoder.pack([View(pairs.premise, pairs.hypothesis)]))[0])
    return np.allclose(ours.numpy(), classifier.logits(*texts).plain, atol=1e-4, rtol=1e-4)


def _copy_parts_alike(source: Method[Any], target: Method[Any]) -> None:
    """Copy every head, buffer and parameter that has the same name and shape in both networks, except the encoder."""
    for name, part in source.named_children():
        match = getattr(target, name, None)
        if part is not source.encoder and isinstance(match, torch.nn.Module) and _shapes(match) == _shapes(part):
            match.load_state_dict(part.state_dict())
            if isinstance(match, Head) and isinstance(part, Head):
                match.activation = part.activation
    for name, tensor in (*source.named_buffers(recurse=False), *source.named_parameters(recurse=False)):
        if isinstance(match := getattr(target, name, None), torch.Tensor) and match.shape == tensor.shape:
            match.copy_(tensor)


def _shapes(module: torch.nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in module.state_dict().items()}


def _probe(method: Method[Any]) -> torch.Tensor:
    return method(method.encoder.pack(method.views(method.encoder.tokenizer.pairs(*_PROBE))))["logits"].cpu()
