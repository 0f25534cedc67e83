"""Where a run is carried out: in this process, or on a Ray cluster.

The stages, the training loop and the engine do not know which backend they have.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Protocol

import torch

from nli_dist.cluster.connection import connect, is_connected, is_private
from nli_dist.config.schema import Config
from nli_dist.data.stages.workspace import MapShards
from nli_dist.io.storage import Location
from nli_dist.models.devices import loading_on_cpu
from nli_dist.run.events import Callback, PhaseStarted
from nli_dist.run.local_backend import LocalBackend
from nli_dist.training.prepared import PreparedRun


class Backend(Protocol):
    """The two things that a run needs of a machine or a cluster: to map work over shards, and to start workers."""

    @property
    def map_shards(self) -> MapShards:
        """The function with which stages do their work on the shards of a set."""

    @property
    def gpus_per_task(self) -> int:
        """The number of GPUs that a stage should ask for if it runs a model."""

    def check_visible(self, written: Mapping[str, Location], read: Mapping[str, Location]) -> None:
        """Raise an `InputError` unless every node can reach these folders, which are named by their settings."""

    def train(self, run: PreparedRun, emit: Callback) -> None:
        """Run the workers until the run's folder holds its model and scores, and pass their events to `emit`."""


def runs_locally(config: Config) -> bool:
    """Return whether a run uses the local backend. With `auto`, it does if it has one worker and no cluster is given."""
    scale = config.scale
    if scale.backend != "auto":
        return scale.backend == "local"
    if is_connected() or not is_private():
        return False
    return scale.workers == 1 or (scale.workers == "auto" and (scale.use_gpu is False or torch.cuda.device_count() < 2))


@contextmanager
def open_backend(
    config: Config, log: Location, emit: Callback, concurrent_runs: int | None = None
) -> Iterator[Backend]:
    """Open the backend that a run's `scale` settings ask for.

    `log` gets Ray's output. `concurrent_runs` is given for a run of a study or a search, which shares the cluster.
    """
    if runs_locally(config):
        with loading_on_cpu(config.scale.use_gpu is False):
            yield LocalBackend()
        return
    with connect_for([config], log, emit):
        # Ray reads its settings when it is imported, so it is imported only after `connect` has set them.
        from nli_dist.cluster.backend import RayBackend

        backend = RayBackend.fitted_to(config, concurrent_runs or 1)
        if concurrent_runs is None:
            backend.placement.explain()
        yield backend


@contextmanager
def connect_for(configs: Sequence[Config], log: Location, emit: Callback, concurrent_runs: int = 1) -> Iterator[None]:
    """Connect to Ray, unless there is a connection already. A private cluster is started with room for these runs."""

    def or_one(setting: int | str) -> int:
        return setting if isinstance(setting, int) else 1

    cpus = max(or_one(config.scale.workers) * or_one(config.scale.cpus_per_worker) for config in configs)
    if not is_connected():
        emit(PhaseStarted("starting Ray"))
    with connect(log, cpus * concurrent_runs):
        if not is_private():
            emit(PhaseStarted("asking the cluster for nodes"))
        yield
