"""Two worker processes in a gloo group on loopback, without Ray."""

import os
import pickle
import subprocess
import sys
from datetime import timedelta
from pathlib import Path


def on_two_workers(folder, function, *arguments):
    """Call `function(group, *arguments)` on each worker, and return the two results."""
    (folder / "call").write_bytes(pickle.dumps((function, arguments)))
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", __name__, str(rank), folder],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"LOCAL_RANK": str(rank)},
        )
        for rank in (0, 1)
    ]
    try:
        assert [worker.wait() for worker in workers] == [0, 0]
    finally:
        for worker in workers:
            worker.kill()
    return [pickle.loads((folder / f"result-{rank}").read_bytes()) for rank in (0, 1)]


def _work(rank, folder):
    import torch
    import torch.distributed as dist

    from nli_dist.training.process_group import Group

    torch.set_num_threads(1)
    function, arguments = pickle.loads((folder / "call").read_bytes())
    store = dist.FileStore(str(folder / "store"), 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2, timeout=timedelta(minutes=3))
    (folder / f"result-{rank}").write_bytes(pickle.dumps(function(Group(rank, 2, torch.device("cpu")), *arguments)))
    dist.barrier()
    os._exit(0)  # an ordinary exit sometimes fails, with a hundred engines and their process groups to take down


if __name__ == "__main__":
    _work(int(sys.argv[1]), Path(sys.argv[2]))
