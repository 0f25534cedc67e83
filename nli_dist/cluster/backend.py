"""The Ray backend: Ray Data prepares the rows, and Ray Train runs the workers."""

from dataclasses import dataclass, replace

from nli_dist.cluster.launch import launch
from nli_dist.cluster.placement import Placement, fit_or_explain
from nli_dist.cluster.tasks import map_shards
from nli_dist.cluster.user_code import shipped_methods
from nli_dist.cluster.visibility import check_visible
from nli_dist.config.schema import Config
from nli_dist.run.events import Callback
from nli_dist.training.prepared import PreparedRun


@dataclass(frozen=True)
class RayBackend:
    """A `Backend` on the Ray cluster that this process is connected to."""

    placement: Placement
    concurrent_runs: int = 1
    """How many runs share the cluster. After a node is lost, each takes only its share of what is left."""

    map_shards = staticmethod(map_shards)
    check_visible = staticmethod(check_visible)

    @staticmethod
    def fitted_to(config: Config, concurrent_runs: int = 1) -> "RayBackend":
        """Choose the run's workers, and wait until the cluster has the nodes for them."""
        return RayBackend(fit_or_explain(config, concurrent_runs), concurrent_runs)

    @property
    def gpus_per_task(self) -> int:
        return int(self.placement.use_gpu)

    def train(self, run: PreparedRun, emit: Callback) -> None:
        # An inner run, such as the shallow expert's, may ask for one worker where its outer run has several.
        placement = replace(self.placement, workers=1) if run.config.scale.workers == 1 else self.placement
        launch(replace(run, shipped=shipped_methods()), placement, emit, self.concurrent_runs)
