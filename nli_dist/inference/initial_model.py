"""The weights that a run starts from: a pretrained encoder, a saved model's encoder, or a whole classifier."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import safetensors.torch
import torch

from nli_dist.inference.content import ModelContent
from nli_dist.inference.from_stock import from_stock
from nli_dist.inference.saved import WEIGHTS, Card, load_saved, read_architecture
from nli_dist.inference.stock import StockClassifier
from nli_dist.io.storage import Location
from nli_dist.methods.base import Method
from nli_dist.methods.baseline import Baseline, BaselineOptions
from nli_dist.models.encoder import Encoder
from nli_dist.models.heads import Head
from nli_dist.models.pretrained import Architecture, loading
from nli_dist.models.weights import load_state

_CPU = torch.device("cpu")
_PROBE = ["A man is running in the park.", "Two girls sing."], ["The man is not sleeping.", "A girl eats."]


@dataclass(frozen=True)
class Origin:
    name: str
    """A Hub name, or a place that every node can see."""
    saved: Location | None = None
    """The folder, if this is a model that nli-dist saved."""
    head_labels: tuple[str, ...] | None = None
    """The names of the model's logits, if the run keeps its head."""
    content: ModelContent | None = None
    """What the model held when the run was planned. Opening it reads that, or fails."""

    def architecture(self, dropout: float | None = None) -> Architecture:
        with self._opened():
            if self.saved is None:
                return Architecture.named(self.name, dropout, with_head=self.head_labels is not None)
            with self.saved.on_disk() as folder:
                return read_architecture(Card.read(self.saved), folder).with_dropout(dropout)

    def encoder(self, architecture: Architecture, max_length: int) -> Encoder:
        with self._opened():
            if self.saved is None:
                return architecture.pretrained(self.name, max_length)
            encoder = architecture.blank(max_length)
            with loading("encoder", self.name):
                weights = safetensors.torch.load((self.saved / WEIGHTS).read())
                own = {k.removeprefix("encoder."): v for k, v in weights.items() if k.startswith("encoder.")}
                load_state(encoder, own)
            return encoder

    def _opened(self) -> AbstractContextManager[None]:
        return self.content.opened() if self.content else nullcontext()

    def check_weights(self) -> None:
        """Refuse an encoder whose weights would not load whole."""
        architecture = self.architecture()
        with torch.random.fork_rng(devices=[]):
            self.encoder(architecture, architecture.longest)

    def network(self) -> Method[Any]:
        """The whole model, with its logits in the order of `head_labels`."""
        with self._opened():
            if self.saved is not None:
                return load_saved(self.saved, _CPU).method
            stock = StockClassifier(self.name, self.head_labels)
        architecture, model, head = from_stock(stock)
        encoder = Encoder.wrap(model, architecture.tokenizer, architecture.longest)
        method = Baseline(BaselineOptions(name="baseline"), encoder, len(stock.labels), 0.0)
        method.head = head
        return method.to(_CPU)

    @torch.no_grad()
    def give_heads(self, method: Method[Any], labels: Sequence[str]) -> bool:
        """Copy the model's heads and buffers into a new network. Says whether the two then give the same logits."""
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


def _copy_parts_alike(source: Method[Any], target: Method[Any]) -> None:
    """Every head and buffer that both have under one name and in one shape."""
    for name, part in source.named_children():
        own = getattr(target, name, None)
        if part is not source.encoder and isinstance(own, torch.nn.Module) and _shapes(own) == _shapes(part):
            own.load_state_dict(part.state_dict())
            if isinstance(own, Head) and isinstance(part, Head):
                own.activation = part.activation
    for name, tensor in (*source.named_buffers(recurse=False), *source.named_parameters(recurse=False)):
        if isinstance(own := getattr(target, name, None), torch.Tensor) and own.shape == tensor.shape:
            own.copy_(tensor)


def _shapes(module: torch.nn.Module) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in module.state_dict().items()}


def _probe(method: Method[Any]) -> torch.Tensor:
    return method(method.encoder.pack(method.views(method.encoder.tokenizer.pairs(*_PROBE))))["logits"].cpu()
