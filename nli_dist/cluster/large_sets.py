"""Read and check a large set in parallel on an existing Ray cluster, instead of in the driver."""

import logging
from collections.abc import Callable
from typing import Any

from nli_dist.cluster.connection import connect, is_private
from nli_dist.data.parallel_reader import pieces_of, read_in_pieces
from nli_dist.errors import InputError
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import Source
from nli_dist.io.storage import Location

logger = logging.getLogger("nli_dist")

LEAST_BYTES = 32_000_000
"""The driver reads a set of fewer bytes than this, because it finishes before the tasks would have started."""


def read_on_cluster(folder: Location, source: Source, reader: Callable[..., PairReader]) -> dict[str, Any] | None:
    """Read a set into a cache folder with Ray tasks, and return the manifest of the cache entry.

    Return None if the driver should read the set instead: when the cluster is a private one, when the set is small or
    cannot be split, or when some node cannot see the set or the cache.
    """
    if is_private() or sum(file.info().size for file in source.files) < LEAST_BYTES:
        return None
    if len(pieces := pieces_of(source)) < 2:
        return None
    next(iter(reader()))  # This reports a wrong column or label before the cluster is asked for a node.
    with connect(None):  # Ray is imported only after this has set its environment variables.
        from nli_dist.cluster.placement import ask_for_a_node
        from nli_dist.cluster.tasks import map_shards
        from nli_dist.cluster.visibility import check_visible

        ask_for_a_node(with_gpu=False)
        try:
            check_visible({"data.cache_dir": folder}, {file.name: file for file in source.files})
        except InputError:
            logger.info("Not every node sees both %s and the cache, so the driver reads it.", source.spec)
            return None
        logger.info("Reading %s on the cluster, in %d pieces.", source.spec, len(pieces))
        return read_in_pieces(folder, pieces, reader, map_shards)
