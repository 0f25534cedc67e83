"""Where `audit`, `curate` and `predict` do their work: in this process, or on a Ray cluster if `--cluster` is given.

Ray is imported only in the second case, after `connect` has set the environment variables that Ray reads on import.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from nli_dist.cluster.connection import connect
from nli_dist.io.cache import Cache, Shards

if TYPE_CHECKING:  # An audit must not import torch.
    from nli_dist.inference.classifier import Classifier
    from nli_dist.inference.scoring import Pool

T = TypeVar("T")


@dataclass(frozen=True)
class Spreader:
    """Runs a command's passes over the rows, on the cluster if `cluster` is true, and otherwise in this process."""

    cluster: bool

    def over(self, shards: Shards, work: Callable[[range], T]) -> Iterator[T]:
        """Call `work` on ranges of a cached set's shard numbers, and yield its results in order."""
        if not self.cluster:
            return (work(range(index, index + 1)) for index in range(len(shards.sizes)))
        from nli_dist.cluster.placement import ask_for_a_node
        from nli_dist.cluster.tasks import map_shards
        from nli_dist.cluster.visibility import check_visible

        ask_for_a_node(with_gpu=False)
        check_visible({"NLI_DIST_CACHE": Cache.at().root}, {})
        return map_shards(work, len(shards.sizes))

    @contextmanager
    def pool(self, model: "Classifier") -> Iterator["Pool | None"]:
        """Provide the `pool` argument of `score_rows`. Its actors are stopped when the block ends."""
        if not self.cluster:
            yield None
            return
        from nli_dist.cluster.scoring import score_on_cluster

        with ExitStack() as cleanup:
            yield lambda work, tables: cleanup.enter_context(closing(score_on_cluster(model, work, tables)))


@contextmanager
def spreader(cluster: bool) -> Iterator[Spreader]:
    """Provide a `Spreader`. With `cluster`, stay connected to Ray until the block ends."""
    with connect(None) if cluster else nullcontext():
        yield Spreader(cluster)
