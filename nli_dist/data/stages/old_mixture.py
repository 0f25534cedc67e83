"""How runs of formats 1 and 2 mix several training sets. They must resume with the same batches, so never change it."""

import numpy as np


def assign_whole_shards(
    copies: list[np.ndarray], count: int, rng: np.random.Generator
) -> list[list[tuple[int, int, int]]]:
    """Fill `count` blocks one after another with a set's shards, in a random order.

    `copies` has the rows to take from each shard, for each copy of the set. A block is a list of `(shard, start, stop)`.
    """
    blocks: list[list[tuple[int, int, int]]] = [[] for _ in range(count)]
    total = int(np.sum(copies))
    ends, assigned, block = [total * (each + 1) // count for each in range(count)], 0, 0
    for taken in copies:
        for shard in rng.permutation(len(taken)).tolist():
            start = 0
            while start < taken[shard]:
                while assigned == ends[block]:
                    block += 1
                stop = min(int(taken[shard]), start + ends[block] - assigned)
                blocks[block].append((shard, start, stop))
                assigned, start = assigned + stop - start, stop
    return blocks
