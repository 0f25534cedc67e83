"""Worker processes in a gloo group on loopback, without Ray."""

import os
import pickle
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

from tests import pretend_gpu


def on_two_workers(folder, function, *arguments):
    return on_workers(folder, function, *arguments, gpus=[None, None])


def on_workers(folder, function, *arguments, gpus):
    """Call `function(group, *arguments)` on each worker, and return the results.

    `gpus` has an item for each worker: the index of its pretend GPU, or None if it has none.
    """
    (folder / "call").write_bytes(pickle.dumps((function, arguments)))
    workers = [
        subprocess.Popen(
            [sys.executable, "-m", __name__, *map(str, (rank, len(gpus), gpu, folder))],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"LOCAL_RANK": str(rank)} | ({} if gpu is None else pretend_gpu.ENVIRONMENT),
        )
        for rank, gpu in enumerate(gpus)
    ]
    try:
        assert not any(worker.wait() for worker in workers)
    finally:
        for worker in workers:
            worker.kill()
    return [pickle.loads((folder / f"result-{rank}").read_bytes()) for rank in range(len(gpus))]


def _work(rank, size, gpu, folder):
    import torch
    import torch.distributed as dist

    from nli_dist.training.deepspeed_adapter import import_deepspeed
    from nli_dist.training.process_group import Group

    torch.set_num_threads(1)
    device = torch.device("cpu") if gpu == "None" else pretend_gpu.install(int(gpu))
    import_deepspeed(device)  # A Ray worker begins with this too.
    function, arguments = pickle.loads((folder / "call").read_bytes())
    store = dist.FileStore(str(folder / "store"), size)
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=timedelta(minutes=3))
    (folder / f"result-{rank}").write_bytes(pickle.dumps(function(Group(rank, size, device), *arguments)))
    if size > 1:
        dist.barrier()
    os._exit(0)  # an ordinary exit sometimes fails, with a hundred engines and their process groups to take down


if __name__ == "__main__":
    _work(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3], Path(sys.argv[4]))
