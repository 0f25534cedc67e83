"""Everything that a worker is told about a run. It is small, because the data stays in the cache."""

from dataclasses import dataclass, field, replace

from nli_dist.config.schema import Config
from nli_dist.data.corpus import Corpus, LongRows
from nli_dist.data.rows import Rows
from nli_dist.data.suites import Suite
from nli_dist.evaluation.scores import AddedRows
from nli_dist.inference.initial_model import Origin
from nli_dist.inference.saved import Card, SavedExpert
from nli_dist.io.storage import Location
from nli_dist.run.folder import RunFolder
from nli_dist.training.schedule import Schedule

_MIN_WINDOW_TOKENS = 32


@dataclass(frozen=True)
class PreparedRun:
    config: Config
    folder: RunFolder
    labels: tuple[str, ...]
    origin: Origin
    train: Corpus
    validation: Corpus
    """The validation set. Its column `expert` decides which rows are in the hard subset."""
    tests: dict[str, Rows]
    expert: SavedExpert
    """The expert that is saved with the model."""
    hard_by: SavedExpert | None = None
    """The expert that decides the hard subset, if a search fixes one that differs from `expert`."""
    earlier_model: Location | None = None
    """The folder of the model that `method.vectors_from` names."""
    model_files: dict[str, Location] = field(default_factory=dict)
    """Further files to save with the model, by their names in its folder."""
    label_shares: tuple[float, ...] | None = None
    """Each label's share of the rows that the hard subset's expert was fitted on. None means equal shares."""
    added: dict[str, AddedRows] = field(default_factory=dict)
    """Counts of the derived and teacher-labelled rows in `train`, by kind."""
    suites: dict[str, Suite] = field(default_factory=dict)
    """The test suites, and the validation suite under the name `validation`."""
    validation_suite: tuple[Corpus, ...] = ()
    """The sets of the validation suite with their tokens, for the evaluations during training."""
    label_mappings: list[dict[str, str]] = field(default_factory=list)
    """How the labels in the training files were renamed."""
    column_names: dict[str, list[str]] = field(default_factory=dict)
    """The names that the training files use for the premise, hypothesis and id columns."""
    may_calibrate: bool = True
    """Whether the run's format lets it fit temperatures, if `debias.calibrate` asks for them."""
    is_inner: bool = False
    """Whether the model is a teacher or a shallow expert."""
    long: LongRows | None = None
    """What became of the long training rows, or None if training and its evaluations cut them."""
    extra_windows: int = 0
    """About how many more windows than rows an evaluation reads. It is 0 if no row of one is read in windows."""
    shipped: dict[str, bytes] = field(default_factory=dict)
    """The user's pickled methods, for workers that cannot import them. They go into `plugins.SHIPPED_METHODS`."""
    searched: bool = False
    """Whether a search decides, after each evaluation, if the run goes on."""

    @property
    def schedule(self) -> Schedule:
        validated = sum(map(len, (self.validation, *self.validation_suite))) + self.extra_windows
        return Schedule(self.config.train, len(self.train), validated)

    @property
    def window(self) -> int | None:
        """The size of the model's windows, which is that of the text that it was trained on."""
        if self.config.train.init_from and self.config.train.max_steps == 0:
            return Card.read(self.origin.saved).window if self.origin.saved else None
        corpus = replace(self.train, original=None) if self.config.data.augment.distractors else self.train
        return max(corpus.statistics().usual_length(), _MIN_WINDOW_TOKENS)
