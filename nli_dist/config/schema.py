"""The settings of one training run. `docs/configuration.md` describes each."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from nli_dist.config.base import Settings
from nli_dist.config.fields import AtLeastOne, Auto, Count, Fraction, Number, Objective, Positive, Seed, Text
from nli_dist.config.named_sets import OneSet, SetOrRows, TrainingSet, TrainingSets
from nli_dist.config.read_options import ReadOptions

VALIDATION = "validation"
MAX_DERIVED_SHARE = 5

TeacherSource = Text | dict[str, Any]
"""A MODEL, or the settings in which a teacher's own run differs from a baseline of its student's."""


class MethodSection(Settings):
    """A method's name, and its own settings, which the method checks."""

    model_config = ConfigDict(extra="allow")

    name: str = "baseline"

    @field_validator("name", mode="before")
    @classmethod
    def _class_by_name(cls, name: Any) -> Any:
        return f"{name.__module__}:{name.__qualname__}" if isinstance(name, type) else name

    @property
    def short_name(self) -> str:
        """For the names of folders and jobs: `my_module:MyMethod` gives `mymethod`."""
        return re.sub(r"[^a-z0-9_]", "", self.name.lower().rpartition(":")[2]) or "method"


class DebiasSection(Settings):
    rule: str = "auto"
    strength: Auto | Number = "auto"
    budget: Auto | Fraction = "auto"
    expert: Text = "hypothesis"
    calibrate: bool = True


class AugmentSection(Settings):
    """Rows to derive from the training rows, each kind as a share of their number."""

    word_order: Annotated[Number, Field(le=MAX_DERIVED_SHARE)] = 0.0
    near_premise: Annotated[Number, Field(le=MAX_DERIVED_SHARE)] = 0.0
    teacher: TeacherSource | None = None
    """Labels the `near_premise` rows. None takes the method's teacher."""
    teacher_labels: tuple[str, ...] | dict[str, str] | None = None


class DataSection(ReadOptions):
    train: TrainingSets
    validation: SetOrRows | None = None
    test: dict[str, OneSet] = Field(default_factory=dict)
    augment: AugmentSection = AugmentSection()
    max_length: Annotated[int, Field(ge=8)] = 128
    slices: tuple[str, ...] = ()
    stress_rows: Count = 0
    seed: Seed = 0
    cache_dir: Text | None = None

    @field_validator("validation", mode="before")
    @classmethod
    def _whole_rows(cls, value: Any) -> Any:
        if isinstance(value, int | float) and (value < 1 or value != int(value) or isinstance(value, bool)):
            raise ValueError("give a data set, or a whole number of training rows to hold out.")
        return value

    @field_validator("augment", mode="before")
    @classmethod
    def _none_is_nothing(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("test")
    @classmethod
    def _names(cls, sets: dict[str, Any]) -> dict[str, Any]:
        for name in sets:
            if name == VALIDATION or not re.fullmatch(r"\w[\w.&+-]{0,79}", name):
                raise ValueError(
                    f"'{name}' cannot name a test set. Use letters, digits, - and _, but not {VALIDATION}."
                )
        return sets

    @property
    def reading(self) -> ReadOptions:
        return ReadOptions(**{name: getattr(self, name) for name in ReadOptions.model_fields})

    @property
    def training_sets(self) -> list[TrainingSet]:
        given = self.train if isinstance(self.train, tuple) else (self.train,)
        return [TrainingSet(path=each) if isinstance(each, str) else each for each in given]


class TrainSection(Settings):
    epochs: AtLeastOne = 3
    max_steps: Count | None = None
    batch_size: AtLeastOne = 64
    accumulate: AtLeastOne = 1
    lr: Positive = 3e-5
    warmup_steps: Auto | Count = "auto"
    weight_decay: Number = 0.05
    clip: Number = 1.0
    select_by: Objective = "accuracy"
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    log_every: AtLeastOne = 50
    eval_every: Auto | AtLeastOne = "auto"
    checkpoint_every: AtLeastOne = 1000
    keep_checkpoints: AtLeastOne = 2
    patience: AtLeastOne | None = None
    class_weights: Literal["balanced"] | dict[str, Number] | None = None
    init_from: Text | None = None
    init_labels: tuple[str, ...] | dict[str, str] | None = None
    """What `--model-labels` is to other commands, for the model in `init_from`."""


class LoraSection(Settings):
    rank: Annotated[AtLeastOne, Field(le=4096)] | None = None
    """None trains the whole encoder."""
    alpha: Positive | None = None
    """None is twice the rank."""
    dropout: Annotated[Number, Field(lt=1)] = 0.0
    targets: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    """The ends of layers' names. None is every linear layer of the encoder."""

    @field_validator("targets", mode="before")
    @classmethod
    def _one_or_several(cls, names: Any) -> Any:
        return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


class ScaleSection(Settings):
    backend: Literal["auto", "local", "ray"] = "auto"
    """Where the run is carried out. `local` is one worker in the calling process, with no Ray. `auto` is `local` when
    there is one worker and no cluster is given, and otherwise `ray`. A search always uses Ray."""
    workers: Auto | AtLeastOne = "auto"
    use_gpu: Auto | bool = "auto"
    zero_stage: Annotated[int, Field(ge=0, le=3)] = 2
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    offload_optimizer: bool = False
    compile: bool = False
    cpus_per_worker: Auto | AtLeastOne = "auto"
    max_failures: Count = 3
    wait_seconds: Number = 600

    @model_validator(mode="after")
    def _compatible(self) -> Self:
        if self.backend == "local" and self.workers not in ("auto", 1):
            raise ValueError(
                f"backend=local runs one worker in this process, but workers={self.workers}. "
                "Set scale.backend=ray, or scale.workers=1."
            )
        if self.offload_optimizer and self.zero_stage == 0:
            raise ValueError("offload_optimizer needs zero_stage 1, 2 or 3.")
        if self.compile and self.zero_stage == 3:
            raise ValueError("compile needs zero_stage 0, 1 or 2: stage 3 gathers weights from inside each layer.")
        if self.precision == "fp16" and self.use_gpu is False:
            raise ValueError("precision fp16 needs GPUs.")
        return self


class MlflowSection(Settings):
    experiment: Text = "nli-dist"
    register_as: Text | None = Field(None, alias="register")

    @field_validator("register_as")
    @classmethod
    def _model_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"\w[\w. -]{0,127}", name):
            raise ValueError("a model's name may hold letters, digits, spaces, '.', '-' and '_'.")
        return name


class Config(Settings):
    output_dir: Text | None = None
    seed: Seed = 0
    encoder: Text = "google-bert/bert-base-uncased"
    method: MethodSection = MethodSection()
    debias: DebiasSection = DebiasSection()
    data: DataSection
    train: TrainSection = TrainSection()
    lora: LoraSection = LoraSection()
    scale: ScaleSection = ScaleSection()
    mlflow: MlflowSection = MlflowSection()

    @model_validator(mode="before")
    @classmethod
    def _shorthands(cls, values: Any) -> Any:
        if isinstance(values, dict):
            values = {"data": {}} | values  # so that the message asks for data.train
            if isinstance(values.get("method"), str | type):
                values["method"] = {"name": values["method"]}
            train, debias = values.get("train"), values.get("debias", {})
            if (
                isinstance(train, dict)
                and isinstance(debias, dict)
                and train.get("init_from")
                and train.get("max_steps") == 0
            ):
                values["debias"] = {
                    "calibrate": False
                } | debias  # a model that is only taken over keeps its probabilities
        return values

    @model_validator(mode="after")
    def _a_row_for_each_worker(self) -> Self:
        if self.scale.workers != "auto" and self.train.batch_size < self.scale.workers:
            raise ValueError(
                f"train.batch_size={self.train.batch_size} is smaller than scale.workers={self.scale.workers}. "
                "The batch is shared among the workers, and each needs a row."
            )
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.train.init_labels is not None and self.train.init_from is None:
            raise ValueError("train.init_labels names the labels of the model in train.init_from, which is not set.")
        return self

    def flat(self) -> dict[str, Any]:
        """Every setting by its dotted key."""
        return flatten(self.model_dump(mode="json"))


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
