"""What an adapter says of a model family: how it embeds, and how it runs a layer on flat `[tokens, width]` states."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch

InsertSoft = Callable[[Tensor], Tensor]
"""Puts the batch's soft tokens, if it has any, in their places among vectors as wide as the states."""


class Family(ABC):
    """An adapter runs a Transformers base model's own submodules, and has no weights of its own.

    It looks each submodule up when it calls it, since LoRA and quantisation replace them. It calls each at most once
    in a pass, whatever the batch, and reads no weight directly: ZeRO needs both.
    """

    causal: ClassVar[bool] = False
    """Whether a token sees only those before it. The last token then stands for the sequence, and not the first."""
    head_activation: ClassVar[str] = "tanh"
    """The activation of a new model's `Head`."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @classmethod
    def runs(cls, config: Any) -> bool:
        """Whether the adapter does all that this config asks for."""
        return getattr(config, "is_causal", True) if cls.causal else not getattr(config, "is_decoder", False)

    @property
    @abstractmethod
    def layers(self) -> nn.ModuleList: ...

    @abstractmethod
    def embed(self, batch: Batch, insert_soft: InsertSoft) -> Tensor:
        """The states that enter the first layer."""

    def encode_positions(self, batch: Batch) -> Any:
        """What every layer's attention needs to know of positions. It is made once for a pass."""
        return None

    @abstractmethod
    def attend(self, layer: Any, states: Tensor, queries: Tensor, attention: Attention, positions: Any) -> Tensor:
        """A layer up to its attention's output projection, for the tokens in `queries = attention.of_queries(states)`."""

    @staticmethod
    @abstractmethod
    def after_attention(layer: Any, context: Tensor, states: Tensor) -> Tensor:
        """The rest of the layer, which works token by token. `scale.compile` compiles it."""

    def final_norm(self, states: Tensor) -> Tensor:
        return states

    def in_training(self, p: float) -> float:
        """That dropout rate while the model trains, and otherwise 0."""
        return p if self.model.training else 0.0
