"""The interface of a model family, which runs the embeddings and layers of one architecture on packed tokens."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from torch import Tensor, nn

from nli_dist.models.attention import Attention
from nli_dist.models.batch import Batch

InsertSoft = Callable[[Tensor], Tensor]
"""A function that writes the batch's soft tokens (learned vectors that stand in for words) into its embeddings."""


class Family(ABC):
    """An adapter that runs the submodules of a Transformers base model on `[tokens, width]` states. It has no weights.

    It must look a submodule up at each call, because LoRA and quantisation replace submodules. For ZeRO, it must call
    each submodule at most once in a forward pass, whatever the batch, and must not read any weight directly.
    """

    layers_path: ClassVar[str]
    """The dotted name of the list of layers within the base model."""
    causal: ClassVar[bool] = False
    """Whether a token attends only to earlier tokens. If so, the last token represents the sequence, not the first."""
    head_activation: ClassVar[str] = "tanh"
    """The activation of a new model's `Head`."""

    def __init__(self, model: Any) -> None:
        self.model = model

    @classmethod
    def runs(cls, config: Any) -> bool:
        """Return whether this class supports every feature that the config turns on."""
        return getattr(config, "is_causal", True) if cls.causal else not getattr(config, "is_decoder", False)

    @property
    def layers(self) -> nn.ModuleList:
        return self.model.get_submodule(self.layers_path)

    @abstractmethod
    def embed(self, batch: Batch, insert_soft: InsertSoft) -> Tensor:
        """Return the hidden states that enter the first layer."""

    def encode_positions(self, batch: Batch) -> Any:
        """Return the position information that `attend` needs. It is computed once for each forward pass."""
        return None

    @abstractmethod
    def attend(self, layer: Any, states: Tensor, queries: Tensor, attention: Attention, positions: Any) -> Tensor:
        """Run a layer up to, but without, its attention's output projection. `queries` is `attention.of_queries(states)`."""

    @staticmethod
    @abstractmethod
    def after_attention(layer: Any, context: Tensor, states: Tensor) -> Tensor:
        """Run the rest of the layer, which treats each token separately. `scale.compile` compiles this function."""

    def final_norm(self, states: Tensor) -> Tensor:
        return states

    def in_training(self, p: float) -> float:
        """Return the dropout rate `p` if the model is in training mode, and otherwise 0."""
        return p if self.model.training else 0.0
