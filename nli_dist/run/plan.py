"""A run's plan: its checked settings, data and models, and the fingerprints that identify them."""

from dataclasses import dataclass, field
from functools import cached_property

from nli_dist.config.run_format import FIXED_DEFAULTS, FormatRules, format_rules
from nli_dist.config.schema import Config
from nli_dist.data.stages.augmentation import counts
from nli_dist.data.tokens import PairTokenizer
from nli_dist.inference.content import ModelContent
from nli_dist.inference.initial_model import Origin
from nli_dist.io.cache import Cache, digest
from nli_dist.methods.factory import method_options
from nli_dist.methods.lookup import code_fingerprint, find_method
from nli_dist.models.experts import FEATURES
from nli_dist.run.fingerprints import COMMIT, INNER_PRECISION, MODEL
from nli_dist.run.folder import RunFolder
from nli_dist.run.pins import Pins
from nli_dist.run.sets import RunSets
from nli_dist.run.settings import changed_settings
from nli_dist.run.teachers import NamedTeacher
from nli_dist.tracking.registry import is_mlflow_uri
from nli_dist.training.schedule import Schedule


@dataclass(frozen=True)
class Plan:
    """Everything that is known about a run before it starts. `plan_run` makes it, and `execute` carries it out."""

    config: Config
    folder: RunFolder
    cache: Cache
    origin: Origin
    tokenizer: PairTokenizer
    sets: RunSets
    named_models: dict[str, ModelContent]
    """The models that the run reads, other than its teachers, by the setting that names each."""
    pins: Pins
    run_format: int
    """The format that the run began with, which it keeps when it is resumed. See `config/run_format.py`."""
    reference_plan: "Plan | None" = None
    """For a trial of a search, the plan whose validation set and hard subset all the trials are scored on."""
    teacher: "NamedTeacher | Plan | None" = None
    """The model that fills the column `teacher`, or the plan of the run that trains that model."""
    labeller: "NamedTeacher | Plan | None" = None
    """The model that labels the unlabelled rows, or the plan of the run that trains that model."""
    old_fingerprints: dict[str, str] = field(default_factory=dict)
    """The further fingerprints that a run of an old format has in its record."""
    is_inner: bool = False
    """Whether the run trains another run's teacher or shallow expert."""

    @property
    def rules(self) -> FormatRules:
        return format_rules(self.run_format)

    @property
    def steps(self) -> int:
        """The number of steps if each row stays one row. A long row may become several, or be left out."""
        rows = sum(self.sets.all_train.sizes)
        return Schedule(self.config.train, rows + sum(counts(self.config.data.augment, rows).values())).steps

    @property
    def cuts_long_rows(self) -> bool:
        """Whether long rows are truncated. They always are for a baseline that sees one text alone."""
        reads_one_text = getattr(method_options(self.config.method), "input", "pair") in ("hypothesis", "premise")
        return self.config.data.long == "cut" or reads_one_text

    @property
    def fits_long_rows(self) -> bool:
        """Whether long training rows are made to fit. A run without steps trains on no row, so it has no need to."""
        return not self.cuts_long_rows and self.config.train.max_steps != 0

    @property
    def teachers(self) -> "dict[str, NamedTeacher | Plan]":
        """The teachers, by the setting that names each. A labeller that no setting names is the method's teacher."""
        labeller = self.labeller if self.config.data.augment.teacher is not None else None
        setting = "method.teacher" if self.config.train.teacher is None else "train.teacher"
        by_setting = {setting: self.teacher, "data.augment.teacher": labeller}
        return {setting: teacher for setting, teacher in by_setting.items() if teacher}

    @property
    def models(self) -> dict[str, ModelContent]:
        """Every model that is read by the run or by the run of one of its teachers, by the setting that names it."""
        models = dict(self.named_models)
        for setting, teacher in self.teachers.items():
            if isinstance(teacher, NamedTeacher):
                models[setting] = teacher.content
            else:
                models |= {f"{setting}.{key}": content for key, content in teacher.models.items()}
        return models

    @property
    def origin_digest(self) -> str:
        """A digest of the content of the model that the run starts from."""
        return self.named_models[origin_setting(self.config)].digest

    @property
    def commits(self) -> dict[str, str]:
        """The commit of each Hub model that the run reads, by the model's name."""
        return {name: commit for content in self.models.values() for name, commit in content.commits}

    @property
    def inner_precision(self) -> str:
        """The precision of the inner runs, which train this run's teachers and its shallow expert."""
        return self.pins.precision or self.config.scale.precision

    @property
    def data_and_code_fingerprints(self) -> dict[str, str]:
        code = code_fingerprint(find_method(self.config.method.name))
        return self.sets.fingerprints | ({"method": code} if code else {})

    @cached_property
    def fingerprints(self) -> dict[str, str]:
        """The digests of the inputs that must not change when the run is resumed. `run/fingerprints.py` lists them."""
        digests = self.data_and_code_fingerprints | {MODEL + key: model.digest for key, model in self.models.items()}
        for setting, teacher in self.teachers.items():
            digests[MODEL + setting] = teacher.key if isinstance(teacher, NamedTeacher) else teacher.training_key
        digests |= {COMMIT + name: commit for name, commit in self.commits.items()}
        trains_teacher = any(isinstance(teacher, Plan) for teacher in self.teachers.values())
        if trains_teacher or any(expert not in FEATURES for expert in method_options(self.config.method).experts):
            digests[INNER_PRECISION] = self.inner_precision
        if self.config.train.select_by == "worst_slice" and self.rules.fingerprints_slices:
            digests["slices"] = digest(sorted(self.config.data.slices))
        return digests | self.old_fingerprints

    @property
    def places(self) -> dict[str, str]:
        """The path or the registry URI of each model, by the name of its fingerprint. Messages show these."""
        settings = self.config.flat()
        return {
            MODEL + key: settings[key] if is_mlflow_uri(str(settings.get(key))) else str(content)
            for key, content in self.models.items()
        }

    @property
    def training_key(self) -> str:
        """A digest that is the same for all runs that give the same model, unless `data.long` sets them apart."""
        settings = changed_settings(self.config, maths_only=True)
        # These settings have had two defaults, which `changed_settings` cannot tell apart.
        settings |= {key: value for key, value in self.config.flat().items() if key in FIXED_DEFAULTS}
        # A model counts by its content, which is in the fingerprints, and not by its name.
        settings = {key: value for key, value in settings.items() if key not in self.models}
        inputs = {name: value for name, value in self.fingerprints.items() if name not in self.old_fingerprints}
        return digest(settings, inputs, self.rules.number, self.config.scale.precision)


def origin_setting(config: Config) -> str:
    """Return the name of the setting that names the model that a run starts from."""
    return "encoder" if config.train.init_from is None else "train.init_from"
