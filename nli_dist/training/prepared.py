"""All that a worker is told about a run. It is small: the data stays in the cache."""

from dataclasses import dataclass, field

from nli_dist.config.schema import Config
from nli_dist.data.corpus import Corpus
from nli_dist.data.rows import Rows
from nli_dist.evaluation.scores import AddedRows
from nli_dist.inference.initial_model import Origin
from nli_dist.inference.saved import SavedExpert
from nli_dist.io.storage import Location
from nli_dist.run.folder import RunFolder
from nli_dist.training.schedule import Schedule


@dataclass(frozen=True)
class PreparedRun:
    config: Config
    folder: RunFolder
    labels: tuple[str, ...]
    origin: Origin
    train: Corpus
    validation: Corpus
    """Its column `expert` decides its hard subset."""
    tests: dict[str, Rows]
    expert: SavedExpert
    """Saved with the model."""
    hard_by: SavedExpert | None = None
    """The expert behind the hard subset, where a search holds it fixed and it is not `expert`."""
    earlier_model: Location | None = None
    model_files: dict[str, Location] = field(default_factory=dict)
    """Further files to save with the model, by their names in its folder."""
    label_shares: tuple[float, ...] | None = None
    """Each label's share of the rows that the validation set's expert was fitted on. None stands for even shares."""
    added: dict[str, AddedRows] = field(default_factory=dict)
    """The rows of `train` that are not the user's labelled ones, by kind."""
    column_names: dict[str, list[str]] = field(default_factory=dict)
    """What the training sets call the premise, the hypothesis and the id."""
    shipped: dict[str, bytes] = field(default_factory=dict)
    """For `plugins.SHIPPED`."""
    searched: bool = False
    """Whether a search decides, after each evaluation, if the run goes on."""

    @property
    def schedule(self) -> Schedule:
        return Schedule(self.config.train, len(self.train), len(self.validation))
