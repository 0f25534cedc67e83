"""Have a cluster that is already there read a large set, in the driver's place."""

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
"""A smaller set is read sooner than the tasks would start."""


def read_on_cluster(folder: Location, source: Source, reader: Callable[..., PairReader]) -> dict[str, Any] | None:
    """As `read_in_pieces`, if the set is large, has several pieces, and can be seen from every node."""
    if is_private() or sum(file.info().size for file in source.files) < LEAST_BYTES:
        return None
    if len(pieces := pieces_of(source)) < 2:
        return None
    next(iter(reader()))  # a wrong column or label shows before any node is asked for
    with connect(None):
        from nli_dist.cluster.placement import ask_for_a_node
        from nli_dist.cluster.tasks import map_shards  # Ray is imported only once `connect` has set its environment
        from nli_dist.cluster.visibility import check_visible

        ask_for_a_node(with_gpu=False)
        try:
            check_visible({"data.cache_dir": folder}, {file.name: file for file in source.files})
        except InputError:
            logger.info("Not every node sees both %s and the cache, so the driver reads it.", source.spec)
            return None
        logger.info("Reading %s on the cluster, in %d pieces.", source.spec, len(pieces))
        return read_in_pieces(folder, pieces, reader, map_shards)
