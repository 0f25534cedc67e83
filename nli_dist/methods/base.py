"""`Method` and `MethodOptions`, the base classes of every training method."""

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
"""What a method's network returns: named tensors with one row for each pair. `logits` is its prediction without
debiasing."""


class MethodOptions(Settings):
    """The options of a method, which a recipe sets under `method`.

    Declare each option as a pydantic field of a subclass, and name that subclass in the method's `schema`. Values are
    checked before the run starts, and an unknown key is refused. Override the properties to ask for more inputs, and
    the `check_` methods to refuse data or encoders early.

    Example:
        A recipe sets this option with `method.smoothing=0.2`, and the method reads it as `self.options.smoothing`.

        >>> class Options(MethodOptions):
        ...     smoothing: float = 0.1
        >>> Options(name="smooth", smoothing=0.2).smoothing
        0.2
    """

    name: str
    """The method's name, as the recipe gives it in `method.name`."""

    @property
    def rules(self) -> tuple[str, ...]:
        """The names of the debiasing rules that the method offers. `Method.rule_logits` computes them."""
        return ()

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the loss reads with these options, in addition to those in `Method.columns`."""
        return ()

    @property
    def experts(self) -> tuple[str, ...]:
        """The shortcut experts whose predictions fill the column `expert`, if the method reads that column."""
        return ("hypothesis",)

    @property
    def earlier_run(self) -> str | None:
        """The name of a saved model whose encoder `Method.fit` receives as `data.earlier_encoder`, if it needs one."""
        return None

    @property
    def teacher_source(self) -> TeacherSource:
        """The teacher whose predictions fill the column `teacher`, if the method reads that column.

        The default, an empty mapping, trains a baseline with this run's settings first.
        """
        return {}

    @property
    def learns_from_unlabelled(self) -> bool:
        """Whether training rows without a label are kept, so that a teacher can label them."""
        return False

    def check_rows(self, sets: Sequence[Rows]) -> None:
        """Raise `InputError` if the method cannot use the training data. This is called before any worker starts.

        Args:
            sets: The cached rows of each training set.
        """

    def check_encoder(self, config: Any, tokenizer: PairTokenizer) -> None:
        """Raise `InputError` if the method cannot use the encoder. This is called before any worker starts.

        Args:
            config: The encoder's Transformers config.
            tokenizer: The encoder's tokenizer.
        """


class ExpertOptions(MethodOptions):
    """The options of a method that trains against the predictions of shortcut experts."""

    expert: Annotated[
        tuple[str, ...],
        Field(min_length=1),
        BeforeValidator(lambda names: [names] if isinstance(names, str) else names),
    ] = ("hypothesis",)
    """The shortcut expert to train against: `hypothesis`, `premise`, `overlap` or `shallow`. The probabilities of a
    list of experts are multiplied and normalised."""

    @property
    def columns(self) -> tuple[str, ...]:
        return ("expert",)

    @property
    def experts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.expert))


class TeacherOptions(MethodOptions):
    """The options of a method whose teacher the user can choose. By default, that teacher also labels derived rows."""

    teacher: TeacherSource = Field(default_factory=dict)
    """The teacher: a trained model, or the settings of one to train first. The default is a baseline with this run's
    settings."""
    teacher_labels: tuple[str, ...] | dict[str, str] | None = None
    """New names for the teacher's labels: a list in the order of its logits, or a mapping from old names to new
    ones."""

    @property
    def teacher_source(self) -> TeacherSource:
        return self.teacher


def expert_doubt(targets: Targets) -> Tensor:
    """Return, for each row, 1 minus the probability that the shortcut experts give to its gold label."""
    return -targets.log_probability(targets["expert"]).expm1().clamp(max=0)


@dataclass(frozen=True)
class TrainingData:
    """What `Method.fit` is told about the training data, before the first step."""

    statistics: Statistics
    """The counts of words and tokens, and the means of the artifact features, over the training rows."""
    premises: Callable[[int], list[str]]
    """A function that returns a seeded sample of that many training premises."""
    earlier_encoder: Encoder | None = None
    """The encoder of the model that `MethodOptions.earlier_run` names, if it names one."""


OptionsT = TypeVar("OptionsT", bound=MethodOptions)


class Method(nn.Module, Generic[OptionsT]):
    """A way to train a classifier: its network and its loss.

    A subclass needs only `losses`. Its network is then the encoder with one classification head. For another network,
    also override `build` (the heads), `views` (the token sequences that a pair becomes) and `forward`.

    Write a method as you would for a single process, because `losses` sees the whole batch on every worker. Buffers and
    plain attributes are saved in checkpoints, so `losses` may update them. A method that overrides none of `views`,
    `forward` and `rule_logits` is saved as a plain model, which loads without the method's code.

    nli-dist creates the instance, and the constructor calls `build`. So override `build`, and not `__init__`.

    Args:
        options: The checked `method` section of the recipe, as an instance of `schema`.
        encoder: The pretrained encoder.
        n_labels: The number of labels in the training data.
        dropout: The dropout rate of the heads.

    Attributes:
        options: The options that the constructor received.
        encoder: The encoder, whose states are `encoder.width` wide.
        n_labels: The number of labels, and so of logits.
        head: The classification head that `build` adds.

    Example:
        Save this class in `confident.py`, and train it with `method.name=confident:Confident method.penalty=0.2`.

        >>> class Options(MethodOptions):
        ...     penalty: float = 0.1
        >>> class Confident(Method):
        ...     schema = Options
        ...
        ...     def losses(self, outputs, targets):
        ...         log_p = outputs["logits"].log_softmax(1)
        ...         entropy = targets.mean(-(log_p.exp() * log_p).sum(1))
        ...         loss = targets.cross_entropy(outputs["logits"]) + self.options.penalty * entropy
        ...         return {"loss": loss, "entropy": entropy}
    """

    schema: ClassVar[type[MethodOptions]] = MethodOptions
    """The class that declares the method's options. `self.options` is an instance of it."""
    columns: ClassVar[tuple[str, ...]] = ()
    """The columns that `losses` reads as `targets[NAME]`. Each is a column of the training data, or one that nli-dist
    computes, such as `expert` or `teacher`."""

    def __init__(self, options: OptionsT, encoder: Encoder, n_labels: int, dropout: float) -> None:
        super().__init__()
        self.options = options
        self.encoder = encoder
        self.n_labels = n_labels
        self.head_dropout = dropout
        self.build()

    def build(self) -> None:
        """Create the heads and any state. An override usually calls this first. The loss must use every parameter."""
        self.head = self.new_head(activation=self.encoder.head_activation)

    def new_head(self, inputs: int | None = None, activation: str = "tanh") -> Head:
        """Return a new classification head, with one logit for each label.

        Args:
            inputs: The width of the states that the head reads. The default is the encoder's width.
            activation: The name of the activation between the head's two linear layers.
        """
        width = self.encoder.width
        return Head(inputs or width, width, self.n_labels, self.head_dropout, activation)

    def fit(self, data: TrainingData) -> dict[str, Any]:
        """Compute what the method needs from the training data before the first step, and store it in buffers.

        Args:
            data: Statistics and samples of the training rows.

        Returns:
            Facts to show the user, as JSON values. They are saved with the model.
        """
        return {}

    def views(self, pairs: Pairs, rules: Collection[str] = ()) -> list[View]:
        """Return the token sequences that each pair becomes for a prediction. All are encoded in one pass.

        Args:
            pairs: The tokens of the premises and the hypotheses.
            rules: The debiasing rules that will be applied. A rule may need further sequences.
        """
        return [View(pairs.premise, pairs.hypothesis)]

    def training_views(self, pairs: Pairs) -> list[View]:
        """Return the token sequences for a training step. Override this if the loss needs more than `views` gives."""
        return self.views(pairs)

    def forward(self, batch: Batch) -> Outputs:
        """Run the network.

        Args:
            batch: This worker's rows, packed. `self.encoder(batch)` gives a `[rows, width]` state for each view, in order.

        Returns:
            Named tensors with one row for each pair. `logits` must be among them.
        """
        return {"logits": self.head(self.encoder(batch)[0])}

    def losses(self, outputs: Mapping[str, Tensor], targets: Targets) -> dict[str, Tensor] | Tensor:
        """Compute the loss of one whole batch.

        Args:
            outputs: What `forward` returned, gathered from all workers and converted to fp32.
            targets: The labels and other columns of the same rows.

        Returns:
            The loss as a scalar tensor, or a dict that has it under `loss`. The dict's other values are only logged.
        """
        raise NotImplementedError

    def rule_logits(self, outputs: Mapping[str, Tensor], rule: str) -> tuple[Tensor, Tensor]:
        """Return the two sets of logits of a debiasing rule. The prediction is `main − strength * shortcut`.

        Args:
            outputs: What `forward` returned.
            rule: One of the names in `options.rules`.

        Returns:
            The pair `(main, shortcut)`.
        """
        raise NotImplementedError

    def plain_head(self) -> Head | None:
        """Return the head that computes `logits` from the pair's [CLS] state alone, or None. An export needs it."""
        return self.head if type(self).forward is Method.forward and type(self).views is Method.views else None

    def pair_classifier(self) -> Head | None:
        """Return the head that another method copies when `train.init_from` names a model of this method."""
        return getattr(self, "head", None)

    def start_with(self, head: Head) -> None:
        """Copy the weights of `head`, which is the `pair_classifier` of the model in `train.init_from`."""
        if (classifier := self.pair_classifier()) is not None:
            classifier.activation = head.activation
            classifier.load_state_dict(head.state_dict())
