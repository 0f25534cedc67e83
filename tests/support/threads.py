"""Workers that are threads of this process, and exchange values as a process group does."""

from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace


def on_threads(size, work):
    """Call `work` on `size` workers at once, and return their results by rank. Each has `rank`, `size` and `gather`."""
    barrier, sent = Barrier(size, timeout=60), [None] * size

    def run(rank):
        def gather(value):
            sent[rank] = value
            barrier.wait()
            values = list(sent)
            barrier.wait()
            return values

        return work(SimpleNamespace(rank=rank, size=size, gather=gather))

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))
