"""What a method says: the statistics it needs, the sequences a row becomes, its loss, and the logits it offers."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar

from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from nli_dist.config.base import Settings
from nli_dist.data.corpus import Statistics
from nli_dist.data.packing import View
from nli_dist.data.tokens import Pairs
from nli_dist.models.batch import Batch
from nli_dist.models.encoder import Encoder
from nli_dist.models.heads import Head

Outputs = dict[str, Tensor]
"""Named `[rows, ...]` tensors. `logits` holds the method's plain prediction."""

# The activation in each architecture's own classifier, where it is not tanh. Using it lets `export` copy a head.
_STOCK_ACTIVATION = {"electra": "gelu", "distilbert": "relu"}


class Options(Settings):
    """A method's settings, the keys under `method`."""

    name: str

    @property
    def rules(self) -> tuple[str, ...]:
        """The method's own debiasing rules."""
        return ()

    @property
    def experts(self) -> tuple[str, ...]:
        """The shortcut experts whose predictions its loss reads."""
        return ()

    @property
    def earlier_run(self) -> str | None:
        """A saved model that `fit` reads."""
        return None


class ExpertOptions(Options):
    """For a method that trains against shortcut experts. Several are combined as their normalised product."""

    expert: Annotated[
        tuple[Literal["hypothesis", "premise", "overlap", "shallow"], ...],
        Field(min_length=1),
        BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
    ] = ("hypothesis",)

    @property
    def experts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.expert))


@dataclass(frozen=True)
class Targets:
    """What the training data says of each row."""

    label: Tensor
    artifacts: Tensor
    """`[rows, 2]`: the length difference and the overlap."""
    expert: Tensor | None = None
    """The shortcut experts' out-of-fold log-probabilities."""

    @property
    def log_expert(self) -> Tensor:
        assert self.expert is not None, "the method's options must name an expert"
        return self.expert

    @property
    def expert_doubt(self) -> Tensor:
        """1 − the probability that the experts give the gold label."""
        return -self.log_expert.gather(1, self.label[:, None])[:, 0].expm1().clamp(max=0)


@dataclass(frozen=True)
class TrainingData:
    """What a method may learn from before the first step."""

    statistics: Statistics
    premises: Callable[[int], list[str]]
    """A seeded sample of that many premises."""
    earlier_encoder: Encoder | None = None


OptionsT = TypeVar("OptionsT", bound=Options)


class Method(nn.Module, Generic[OptionsT]):
    """A network and its objective. Whatever `fit` finds goes in buffers, and so into checkpoints and the saved model.

    A method knows nothing of workers. The loop gathers every worker's outputs, so `losses` sees the whole batch.
    """

    schema: ClassVar[type[Options]]

    def __init__(self, options: OptionsT, encoder: Encoder, n_labels: int, dropout: float) -> None:
        super().__init__()
        self.options = options
        self.encoder = encoder
        self.n_labels = n_labels
        self.head_dropout = dropout
        self.build()

    def build(self) -> None:
        """Add the heads and buffers. Every parameter must take part in the loss."""
        activation = _STOCK_ACTIVATION.get(self.encoder.model.config.model_type, "tanh")
        self.head = self.new_head(activation=activation)

    def new_head(self, inputs: int | None = None, activation: str = "tanh") -> Head:
        width = self.encoder.width
        return Head(inputs or width, width, self.n_labels, self.head_dropout, activation)

    def fit(self, data: TrainingData) -> dict[str, Any]:
        """Fill the buffers from the training data. Returns what is worth showing a user, as JSON."""
        return {}

    def views(self, pairs: Pairs, rules: Collection[str] = ()) -> list[View]:
        """The sequences of one pass that gives `logits`, and what `rules` read."""
        return [View(pairs.premise, pairs.hypothesis)]

    def training_views(self, pairs: Pairs) -> list[View]:
        return self.views(pairs)

    def forward(self, batch: Batch) -> Outputs:
        return {"logits": self.head(self.encoder(batch)[0])}

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor]:
        """`loss` and its unweighted terms, from fp32 outputs for the whole batch."""
        raise NotImplementedError

    def rule_logits(self, outputs: Mapping[str, Tensor], rule: str) -> tuple[Tensor, Tensor]:
        """One of `options.rules` as (main, shortcut)."""
        raise NotImplementedError

    def plain_head(self) -> Head | None:
        """The head that gives `logits` from the pair's [CLS] state alone, if one does."""
        return self.head
