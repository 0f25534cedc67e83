"""What a method says: the columns it needs, the sequences a row becomes, its loss, and the logits it offers."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from nli_dist.config.base import Settings
from nli_dist.config.schema import TeacherSource
from nli_dist.data.corpus import Statistics
from nli_dist.data.packing import View
from nli_dist.data.rows import Rows
from nli_dist.data.tokens import Pairs, PairTokenizer
from nli_dist.methods.targets import Targets
from nli_dist.models.batch import Batch
from nli_dist.models.encoder import Encoder
from nli_dist.models.heads import Head

Outputs = dict[str, Tensor]
"""Named `[rows, ...]` tensors. `logits` holds the method's plain prediction."""


class MethodOptions(Settings):
    """A method's settings, the keys under `method` in a recipe. A subclass declares them as pydantic fields."""

    name: str

    @property
    def rules(self) -> tuple[str, ...]:
        """The method's own debiasing rules."""
        return ()

    @property
    def columns(self) -> tuple[str, ...]:
        """Columns that the loss reads with these settings, beside those in `Method.columns`."""
        return ()

    @property
    def experts(self) -> tuple[str, ...]:
        """The shortcut experts behind the column `expert`, for a method that reads it."""
        return ("hypothesis",)

    @property
    def earlier_run(self) -> str | None:
        """A saved model that `fit` reads."""
        return None

    @property
    def teacher_source(self) -> TeacherSource:
        """The model behind the column `teacher`, for a method that reads it. The default is a baseline of this run."""
        return {}

    @property
    def learns_from_unlabelled(self) -> bool:
        """Whether training rows with no label are kept, for a teacher to label."""
        return False

    def check_rows(self, sets: Sequence[Rows]) -> None:
        """Raise `InputError` if the method cannot use these training sets. It is called before a cluster starts."""

    def check_encoder(self, config: Any, tokenizer: PairTokenizer) -> None:
        """Raise `InputError` if the method cannot use an encoder with this Transformers config and this tokenizer.

        It is called before a cluster starts.
        """


class ExpertOptions(MethodOptions):
    """For a method that trains against shortcut experts. Several are combined as their normalised product."""

    expert: Annotated[
        tuple[str, ...],
        Field(min_length=1),
        BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
    ] = ("hypothesis",)

    @property
    def columns(self) -> tuple[str, ...]:
        return ("expert",)

    @property
    def experts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.expert))


class TeacherOptions(MethodOptions):
    """For a method that follows a teacher which the user may name. It also labels any rows that have no label."""

    teacher: TeacherSource = Field(default_factory=dict)
    teacher_labels: tuple[str, ...] | dict[str, str] | None = None
    """What `--model-labels` is to other commands."""

    @property
    def teacher_source(self) -> TeacherSource:
        return self.teacher


def expert_doubt(targets: Targets) -> Tensor:
    """For each row, 1 − the probability that the shortcut experts give its label."""
    return -targets.log_probability(targets["expert"]).expm1().clamp(max=0)


@dataclass(frozen=True)
class TrainingData:
    """What a method may learn from before the first step."""

    statistics: Statistics
    premises: Callable[[int], list[str]]
    """A seeded sample of that many premises."""
    earlier_encoder: Encoder | None = None


OptionsT = TypeVar("OptionsT", bound=MethodOptions)


class Method(nn.Module, Generic[OptionsT]):
    """A way to train a classifier. A subclass needs only `losses`; the network is then an encoder with one head.

    A method knows nothing of workers: `losses` sees the whole batch on each of them. Its buffers and its plain
    attributes are kept in checkpoints, so it may update them as it trains. One that overrides none of `views`, `forward`
    and `rule_logits` is saved as a plain model, which loads without it.
    """

    schema: ClassVar[type[MethodOptions]] = MethodOptions
    """The type of `self.options`."""
    columns: ClassVar[tuple[str, ...]] = ()
    """What `losses` reads as `targets[NAME]`: columns of the training data, or those that nli-dist can add to it."""

    def __init__(self, options: OptionsT, encoder: Encoder, n_labels: int, dropout: float) -> None:
        super().__init__()
        self.options = options
        self.encoder = encoder
        self.n_labels = n_labels
        self.head_dropout = dropout
        self.build()

    def build(self) -> None:
        """Add the heads, and any state. An override calls this first. Every parameter must take part in the loss."""
        self.head = self.new_head(activation=self.encoder.head_activation)

    def new_head(self, inputs: int | None = None, activation: str = "tanh") -> Head:
        """A classifier with a logit for each label, for states `inputs` wide. The default is the encoder's width."""
        width = self.encoder.width
        return Head(inputs or width, width, self.n_labels, self.head_dropout, activation)

    def fit(self, data: TrainingData) -> dict[str, Any]:
        """Fill the buffers from the training data. Returns what is worth showing a user, as JSON."""
        return {}

    def views(self, pairs: Pairs, rules: Collection[str] = ()) -> list[View]:
        """The token sequences that each pair becomes, for one pass that gives `logits` and what `rules` read."""
        return [View(pairs.premise, pairs.hypothesis)]

    def training_views(self, pairs: Pairs) -> list[View]:
        """As `views`, for a method whose loss reads more than its prediction does."""
        return self.views(pairs)

    def forward(self, batch: Batch) -> Outputs:
        """`self.encoder(batch)` has a `[rows, width]` state for each view, in their order."""
        return {"logits": self.head(self.encoder(batch)[0])}

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor] | Tensor:
        """The loss of a whole batch, from fp32 outputs. A dict holds it as `loss`, beside terms that are only logged."""
        raise NotImplementedError

    def rule_logits(self, outputs: Mapping[str, Tensor], rule: str) -> tuple[Tensor, Tensor]:
        """One of `options.rules` as (main, shortcut)."""
        raise NotImplementedError

    def plain_head(self) -> Head | None:
        """The head that gives `logits` from the pair's [CLS] state alone, if one does."""
        return self.head if type(self).forward is Method.forward and type(self).views is Method.views else None

    def pair_classifier(self) -> Head | None:
        """The head that another method takes over when it starts from this one."""
        return getattr(self, "head", None)

    def start_with(self, head: Head) -> None:
        """Take over another model's `pair_classifier`, for `train.init_from`."""
        if (own := self.pair_classifier()) is not None:
            own.activation = head.activation
            own.load_state_dict(head.state_dict())
