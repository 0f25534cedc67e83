"""The settings of one training run: `Config`, and a class for each of its sections."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, ValidationInfo, field_validator, model_validator

from nli_dist.config.base import Settings
from nli_dist.config.fields import AtLeastOne, Auto, Count, Fraction, Number, Objective, Positive, Seed, Text
from nli_dist.config.named_sets import NamedSet, OneSet, SetOrRows, TrainingSet, TrainingSets, as_named_set
from nli_dist.config.read_options import ReadOptions

VALIDATION = "validation"
"""The name under which the validation set and the validation suite are reported. No test set or suite may have it."""
MAX_DERIVED_SHARE = 5

TeacherSource = Text | dict[str, Any]
"""A teacher is either the name of a trained model, or the settings of a run that trains one first."""


class MethodSection(Settings):
    """The name of the training method. The method itself checks the other keys of this section."""

    model_config = ConfigDict(extra="allow")

    name: str = "baseline"
    """The training method: a built-in one, one that an installed package registers, or your own class as
    `MODULE:CLASS`. In Python, it may be the class itself."""

    @field_validator("name", mode="before")
    @classmethod
    def _class_to_name(cls, name: Any) -> Any:
        return f"{name.__module__}:{name.__qualname__}" if isinstance(name, type) else name

    @property
    def short_name(self) -> str:
        """The name in a form that suits folders and jobs. For example, `my_module:MyMethod` gives `mymethod`."""
        return re.sub(r"[^a-z0-9_]", "", self.name.lower().rpartition(":")[2]) or "method"


class DebiasSection(Settings):
    """How a shortcut's logits are subtracted from the model's when it predicts: `main − strength·shortcut`."""

    rule: str = "auto"
    """Which logits are subtracted: `none`, `expert` (those of `debias.expert`), or one of the rules that the method
    offers. `auto` chooses among the method's rules on the validation set, and subtracts nothing if the method has
    none."""
    strength: Auto | Number = "auto"
    """The factor by which the shortcut's logits are multiplied, from 0 to 100. `auto` tries 0, 0.05, …, 1, and takes
    the strength with the best accuracy on the validation set's hard subset, or the best mean on
    `data.validation_suite` if there is one, within `debias.budget`."""
    budget: Auto | Fraction = "auto"
    """How much validation accuracy the automatic choice of a rule and a strength may give up, as a fraction. `auto` is
    0.005, or 0.25/√rows if there are fewer than 2,500 validation rows."""
    expert: Text = "hypothesis"
    """The shortcut expert: `hypothesis`, `premise`, `overlap`, or the folder of a trained model. The rows whose label
    it finds unlikely are the hard subset, and the rule `expert` subtracts its log-probabilities."""
    calibrate: bool = True
    """Whether to fit a temperature on the validation set for each rule and strength, so that probabilities match
    accuracy, and the operating point that `check` and long premises use. The default is false in a run with
    `train.init_from` and `train.max_steps=0`."""


class AugmentSection(Settings):
    """Extra training rows that are derived from the user's training rows."""

    word_order: Annotated[Number, Field(le=MAX_DERIVED_SHARE)] = 0.0
    """How many word-order twins to add, as a multiple of the number of training rows, from 0 to 5. Twins are two
    generated pairs with the same premise, of which only one is entailed. They need English text and NLI's labels."""
    near_premise: Annotated[Number, Field(le=MAX_DERIVED_SHARE)] = 0.0
    """How many rows to add that put a training hypothesis under another, similar premise, as a multiple of the number
    of training rows, from 0 to 5. A teacher labels them."""
    edits: Annotated[Number, Field(le=MAX_DERIVED_SHARE)] = 0.0
    """How many rows to add that are one small edit away from a training row, as a multiple of the number of training
    rows, from 0 to 5. An edit changes a negation, a number, a quantifier, a name, a word or the order of words. A
    teacher labels these rows, and they need English text."""
    unrelated: Annotated[Number, Field(le=MAX_DERIVED_SHARE)] = 0.0
    """How many rows to add that put a training hypothesis under an unrelated premise, as a multiple of the number of
    training rows, from 0 to 5. Their label is neutral, or with two labels non-entailment."""
    distractors: Annotated[Number, Field(le=MAX_DERIVED_SHARE)] = 0.0
    """How many rows to add that hide a training row's premise among unrelated sentences, as a multiple of the number of
    training rows, from 0 to 5. They keep that row's label, and need NLI's labels."""
    teacher: TeacherSource | None = None
    """The teacher that labels the `near_premise` and `edits` rows: a trained model, or the settings of one to train
    first. By default, it is `method.teacher` or `train.teacher`."""
    teacher_labels: tuple[str, ...] | dict[str, str] | None = None
    """New names for that teacher's labels: a list in the order of its logits, or a mapping from old names to new
    ones."""


class DataSection(ReadOptions):
    """The sets to train and score on, and how to read them."""

    train: TrainingSets
    """The training set, or a list of up to 100 sets, which are mixed evenly through each epoch."""
    validation: SetOrRows | None = None
    """The validation set, or the number of training rows to hold out as one. By default, a fifth of a small training
    set is held out, or a tenth of a large one, up to 10,000 rows."""
    test: dict[str, OneSet] = Field(default_factory=dict)
    """The test sets, as a mapping from a name to a set. They are scored once, after training."""
    suites: dict[str, OneSet] = Field(default_factory=dict)
    """The test suites, as a mapping from a name to a folder in which each file is a set. They are scored once, after
    training, by the mean over their sets of entailed-or-not balanced accuracy."""
    validation_suite: OneSet | None = None
    """A folder in which each file is a validation set. Its mean chooses the debiasing, and by default also the best
    checkpoint and a search's best trial. The run still has `data.validation`, for its temperatures and `debias.budget`."""
    augment: AugmentSection = AugmentSection()
    """Extra training rows to derive from the training set."""
    max_length: Annotated[int, Field(ge=8)] = 128
    """The largest number of tokens in a pair, special tokens included. `long` says what happens to a longer pair."""
    long: Literal["auto", "window", "cut"] = "auto"
    """How a longer pair is read in training, by teachers and in every score. With `auto`, a training row becomes the
    windows that carry its label, or is read whole if the labels are not NLI's. `window` refuses such labels. `cut`
    truncates the longer text."""
    evidence: Text | None = None
    """The column of the training sets with each row's gold evidence, which chooses the window of a long row. A cell is
    a text of the premise, a list of such texts, or a list of alternative lists. Some of the sets may lack the column."""
    slices: tuple[str, ...] = ()
    """Columns of the validation and test sets, such as `genre`. Each value of such a column gets separate scores."""
    stress_rows: Count = 0
    """How many rows of each test set are used for the stress tests and probes. 0 turns them off."""
    seed: Seed = 0
    """The seed for the hold-out, derived rows, teachers and the experts' samples. It is separate from `seed`, so that
    runs with different seeds share all of these."""
    cache_dir: Text | None = None
    """The folder, on a disk or in a bucket, where prepared data is cached. The default is `NLI_DIST_CACHE`. Without
    that, it is `nli-dist-cache` in the bucket of `output_dir` if it has one, and otherwise `~/.cache/nli-dist`."""

    @field_validator("validation", mode="before")
    @classmethod
    def _check_row_count(cls, value: Any) -> Any:
        if isinstance(value, int | float) and (value < 1 or value != int(value) or isinstance(value, bool)):
            raise ValueError("give a data set, or a whole number of training rows to hold out.")
        return value

    @field_validator("augment", mode="before")
    @classmethod
    def _null_to_defaults(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("test", "suites")
    @classmethod
    def _check_test_names(cls, sets: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        kind = "a test set" if info.field_name == "test" else "a test suite"
        for name in sets:
            if name == VALIDATION or not re.fullmatch(r"\w[\w.&+-]{0,79}", name):
                raise ValueError(f"'{name}' cannot name {kind}. Use letters, digits, - and _, but not {VALIDATION}.")
        return sets

    @property
    def reading(self) -> ReadOptions:
        """The reading options that apply to every set, unless the set overrides them."""
        return ReadOptions(**{name: getattr(self, name) for name in ReadOptions.model_fields})

    @property
    def all_suites(self) -> dict[str, NamedSet]:
        """The validation suite, under the name `validation`, and then the test suites."""
        validation = {VALIDATION: self.validation_suite} if self.validation_suite else {}
        return {name: as_named_set(suite) for name, suite in (validation | self.suites).items()}

    @property
    def training_sets(self) -> list[TrainingSet]:
        """The training sets as a list, in whichever form `train` was written."""
        sets = self.train if isinstance(self.train, tuple) else (self.train,)
        return [TrainingSet(path=each) if isinstance(each, str) else each for each in sets]


class TrainSection(Settings):
    """The optimizer, the length of the run, and how often it is evaluated and saved."""

    epochs: AtLeastOne = 3
    """The number of passes over the training rows. The last batch of an epoch may be smaller than the others."""
    max_steps: Count | None = None
    """The number of optimizer steps. If set, it replaces `epochs`, even when that makes the run longer. With 0, the
    initial model is scored and saved without training."""
    batch_size: AtLeastOne = 64
    """The number of rows in one forward pass, summed over all workers."""
    accumulate: AtLeastOne = 1
    """The number of batches in one optimizer step, whose loss is the mean of theirs. A step that reaches the end of an
    epoch takes its remaining batches from the next epoch."""
    lr: Positive = 3e-5
    """The peak learning rate of AdamW. The rate rises linearly from 0 during the warm-up, and then falls linearly to
    0."""
    warmup_steps: Auto | Count = "auto"
    """The number of warm-up steps. `auto` is a tenth of the run, and at most 1,000 steps."""
    weight_decay: Number = 0.05
    """The weight decay of AdamW. Biases and normalisation weights do not decay."""
    clip: Number = 1.0
    """The largest norm that the gradient may have. 0 turns clipping off."""
    select_by: Objective = "accuracy"
    """The validation score that chooses the best checkpoint: `accuracy`, `robust_accuracy`, `macro_f1`,
    `worst_slice`, which needs `data.slices`, or `suite`, the mean on `data.validation_suite`. It is measured without
    debiasing. The default is `suite` in a run that has a validation suite."""
    dropout: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The rate of every dropout layer in the encoder and the heads. By default, the encoder keeps its rates."""
    log_every: AtLeastOne = 50
    """The number of steps between two log entries. The last step is always logged."""
    eval_every: Auto | AtLeastOne = "auto"
    """The number of steps between two evaluations. The last step is always evaluated. `auto` is a tenth of the run, or
    enough steps to train on three times as many rows as the validation set has if that is more, and at most 1,000
    steps."""
    checkpoint_every: AtLeastOne = 1000
    """The number of steps between two checkpoints. The last step always writes one."""
    checkpoint_minutes: Positive = 10
    """A checkpoint is also written whenever this many minutes have passed since the last one."""
    keep_checkpoints: AtLeastOne = 2
    """How many of the latest checkpoints are kept."""
    patience: AtLeastOne | None = None
    """Training stops early after this many evaluations in a row without a new best score. By default, it never stops
    early."""
    class_weights: Literal["balanced"] | dict[str, Number] | None = None
    """A weight for each label in the loss, such as `{neutral: 2}`, or `balanced`, which gives every label the same
    total weight. It is multiplied by each row's weight."""
    init_from: Text | None = None
    """A trained model to start from, in place of `encoder`. The run keeps that model's labels and heads. An override
    that sets `encoder` alone replaces a recipe's `init_from`."""
    init_labels: tuple[str, ...] | dict[str, str] | None = None
    """New names for the labels of the model in `init_from`: a list in the order of its logits, or a mapping from old
    names to new ones."""
    vocabulary_size: AtLeastOne | None = None
    """If set, the run keeps only this many of the encoder's tokens, which makes the model smaller. The rarest word pieces
    go, and their words are spelt with shorter ones. It needs a Unigram tokenizer, such as DeBERTa-v3's."""
    keep_initial: Annotated[float, Field(ge=0, lt=1)] = 0.0
    """The share that the weights of `init_from` have in the saved model, which is a weighted average of those and the
    trained weights. A share such as 0.5 keeps more of what the initial model knew."""
    average_last: Annotated[AtLeastOne, Field(le=100)] | None = None
    """If set, the saved model is the mean of the weights at this many of the last evaluations, and not the best
    checkpoint. `eval_every` sets how far apart they are."""
    teacher: TeacherSource | None = None
    """A teacher whose loss is added to the method's own: a trained model, or the settings of one to train first. The
    teacher's loss is the cross-entropy of the model's logits against the teacher's probabilities."""
    teacher_weight: Positive = 1.0
    """The factor by which the loss of `train.teacher` is multiplied."""
    teacher_labels: tuple[str, ...] | dict[str, str] | None = None
    """New names for the labels of `train.teacher`: a list in the order of its logits, or a mapping from old names to
    new ones."""
    teacher_precision: Literal["fp32", "bf16", "int8"] = "fp32"
    """The precision in which all of the run's teachers answer. `fp32` is exact, `int8` is the fastest on an x86 CPU,
    and `bf16` on a GPU."""


class LoraSection(Settings):
    """LoRA, which freezes the encoder and trains a low-rank adapter beside each of its linear layers."""

    rank: Annotated[AtLeastOne, Field(le=4096)] | None = None
    """The rank of the adapters, up to 4,096. Setting it turns LoRA on. By default, the whole encoder is trained."""
    alpha: Positive | None = None
    """The scale of the adapters: a layer's weight acts as W + (alpha / rank)·BA. The default is twice the rank."""
    dropout: Annotated[Number, Field(lt=1)] = 0.0
    """The dropout rate on an adapter's input. `train.dropout` does not change it."""
    targets: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    """The layers that get an adapter, by the ends of their dotted names, such as `[q_proj, v_proj]`. A name that
    matches no layer is refused. The default is every linear layer of the encoder."""

    @field_validator("targets", mode="before")
    @classmethod
    def _split_at_commas(cls, names: Any) -> Any:
        return [name.strip() for name in names.split(",")] if isinstance(names, str) else names


class ScaleSection(Settings):
    """Where and how fast a run trains. These settings change its result only through rounding and dropout masks."""

    backend: Literal["auto", "local", "ray"] = "auto"
    """Where the run is carried out. `local` runs one worker in the calling process, without Ray, and refuses more
    workers. `ray` runs the workers on a Ray cluster. `auto` is `local` when the run has one worker and there is no
    cluster (no `RAY_ADDRESS` and no open Ray connection), and otherwise `ray`. A search always uses Ray."""
    workers: Auto | AtLeastOne = "auto"
    """The number of training processes, which share each batch. `auto` is one for each GPU. Without GPUs, it is one for
    each node, as long as each worker gets at least 16 rows of a batch."""
    use_gpu: Auto | bool = "auto"
    """Whether each worker trains on a GPU. `auto` uses GPUs if the machine or the cluster has any, or if the autoscaler
    can add any."""
    zero_stage: Auto | Annotated[int, Field(ge=0, le=3)] = "auto"
    """DeepSpeed's ZeRO stage, from 0 to 3. Stage 1 partitions the optimizer's state among the workers, 2 also the
    gradients, and 3 also the weights. `auto` is the lowest stage at which the model fits each worker's memory. A single
    worker without offloading always runs at stage 0."""
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """The type that the network computes in: `fp32`, `bf16`, or `fp16`, which needs GPUs. `auto` is bf16 if every
    worker supports it in hardware, and otherwise fp16 on GPUs and fp32 on CPUs. On a resume, `auto` keeps the precision
    of the checkpoint."""
    offload_optimizer: bool = False
    """Whether AdamW's state is kept in the host's memory, to save GPU memory. It needs ZeRO stage 1, 2 or 3."""
    compile: bool = False
    """Whether the layers of a packed encoder run through `torch.compile`. It is meant for GPUs, and needs a C++
    compiler and ZeRO stage 0, 1 or 2. It changes the dropout masks."""
    cpus_per_worker: Auto | AtLeastOne = "auto"
    """The number of cores for each worker. With `auto`, the local backend uses all cores. On Ray, CPU workers share the
    cores equally, and a GPU worker reserves one core and runs up to four threads."""
    max_failures: Count = 3
    """How many times in a row a run on Ray restarts from the same checkpoint after it has lost a worker. The count
    starts again with each new checkpoint, and a pre-emption before which the workers could save does not count."""
    stall_seconds: Positive = 1800
    """A run on Ray gives up if its workers make no step for this long, and warns after a sixth of it. Time spent on
    validating and scoring does not count."""
    wait_seconds: Number = 600
    """How long to wait for nodes that are being added or replaced, or for resources that other work is using."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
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
    """Where the run is recorded in MLflow."""

    experiment: Text = "nli-dist"
    """The name of the MLflow experiment that the run is logged to."""
    register_as: Text | None = Field(None, alias="register")
    """If set, the trained model becomes a new version of the registered model with this name."""

    @field_validator("register_as")
    @classmethod
    def _check_model_name(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"\w[\w. -]{0,127}", name):
            raise ValueError("a model's name may hold letters, digits, spaces, '.', '-' and '_'.")
        return name


class Config(Settings):
    """All settings of one training run. Only `data.train` is required."""

    output_dir: Text | None = None
    """The run's folder, which may be in a bucket. If it holds this run already, the run resumes. The default is
    `runs/METHOD-DIGEST`, with a digest of the settings, so the same command finds the same folder."""
    seed: Seed = 0
    """The seed for new weights, the order of the rows, and dropout."""
    encoder: Text = "google-bert/bert-base-uncased"
    """The pretrained model to fine-tune: a name on the Hugging Face Hub, or a folder. A run's folder or a registry URI
    gives the encoder of that model, with new heads."""
    method: MethodSection = MethodSection()
    """The training method and its options. `method: NAME` is short for `method: {name: NAME}`."""
    debias: DebiasSection = DebiasSection()
    """How a shortcut is subtracted when the model predicts."""
    data: DataSection
    """The sets to train and score on, and how to read them."""
    train: TrainSection = TrainSection()
    """The optimizer, the length of the run, and how often it is evaluated and saved."""
    lora: LoraSection = LoraSection()
    """Low-rank adapters, to train in place of the whole encoder."""
    scale: ScaleSection = ScaleSection()
    """The workers, their hardware, and the precision."""
    mlflow: MlflowSection = MlflowSection()
    """Where the run is recorded in MLflow."""

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthands(cls, values: Any) -> Any:
        if not isinstance(values, dict):
            return values
        values = {"data": {}} | values  # Without a `data` section, the error should ask for data.train.
        if isinstance(values.get("method"), str | type):
            values["method"] = {"name": values["method"]}
        train, debias = values.get("train"), values.get("debias", {})
        copies_a_model = isinstance(train, dict) and train.get("init_from") and train.get("max_steps") == 0
        if copies_a_model and isinstance(debias, dict):  # A new temperature would change that model's probabilities.
            values["debias"] = {"calibrate": False} | debias
        if has_validation_suite(values) and isinstance(train := values.get("train", {}), dict):
            values["train"] = {"select_by": "suite"} | train
        return values

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.scale.workers != "auto" and self.train.batch_size < self.scale.workers:
            raise ValueError(
                f"train.batch_size={self.train.batch_size} is smaller than scale.workers={self.scale.workers}. "
                "The batch is shared among the workers, and each needs a row."
            )
        if self.train.init_labels is not None and self.train.init_from is None:
            raise ValueError("train.init_labels names the labels of the model in train.init_from, which is not set.")
        if self.train.keep_initial and self.train.init_from is None:
            raise ValueError("train.keep_initial keeps a share of the model in train.init_from, which is not set.")
        return self

    def flat(self) -> dict[str, Any]:
        """Return every setting by its dotted key, such as `train.lr`."""
        return flatten(self.model_dump(mode="json"))


def has_validation_suite(values: dict[str, Any]) -> bool:
    """Return whether a recipe that has not been checked yet sets `data.validation_suite`."""
    return isinstance(values.get("data"), dict) and values["data"].get("validation_suite") is not None


def flatten(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested dicts into one dict with dotted keys: `{"a": {"b": 1}}` becomes `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
