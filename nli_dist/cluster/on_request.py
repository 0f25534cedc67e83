"""Work that stays in this process, unless the user asks for `--cluster`. Only then is Ray imported."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from nli_dist.cluster.connection import connect
from nli_dist.io.cache import Cache, Shards

if TYPE_CHECKING:  # an audit needs no torch
    from nli_dist.inference.classifier import Classifier
    from nli_dist.inference.scoring import Pool

T = TypeVar("T")


@dataclass(frozen=True)
class Spreader:
    cluster: bool

    def over(self, shards: Shards, work: Callable[[range], T]) -> Iterator[T]:
        """Call `work` on runs of a cached set's shard numbers, and give its results in order."""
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
        """What `score_rows` takes as its `pool`."""
        if not self.cluster:
            yield None
            return
        from nli_dist.cluster.scoring import model_pool

        with model_pool(model) as pool:
            yield pool


@contextmanager
def spreader(cluster: bool) -> Iterator[Spreader]:
    if not cluster:
        yield Spreader(False)
        return
    with connect(None):  # first, since it sets the environment that Ray reads when it is imported
        yield Spreader(True)
