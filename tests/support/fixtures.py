import functools
import os
from pathlib import Path

import pytest

from nli_dist.data.synthetic import generate


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[3] / "shared"
    if not folder.is_dir():
        pytest.skip("needs ../shared")
    return folder


@pytest.fixture(scope="session")
def encoders(tmp_path_factory):
    from tests.support.tiny import save_encoder

    return functools.cache(lambda architecture: save_encoder(tmp_path_factory.mktemp(architecture), architecture))


@pytest.fixture(scope="session")
def recipe(tmp_path_factory, encoders):
    """203 training rows in batches of 25: an epoch is 8 full batches and one of 3 rows."""
    from tests.support.tiny import write_rows

    folder = tmp_path_factory.mktemp("corpus")
    unlabelled = [{"premise": "A man.", "hypothesis": "A boy.", "label": "-"}] * 2
    return {
        "encoder": encoders("bert"),
        "data": {
            "train": write_rows(folder / "train.jsonl", generate(203, 0)),
            "validation": write_rows(folder / "dev.jsonl", generate(131, 1)),
            "test": {"test": write_rows(folder / "test.jsonl", generate(97, 2) + unlabelled)},
        },
        "train": {
            "epochs": 2,
            "batch_size": 25,
            "lr": 3e-3,
            "warmup_steps": 2,
            "log_every": 1,
            "eval_every": 5,
            "checkpoint_every": 4,
        },
    }


@pytest.fixture(scope="session")
def process_group():
    """Create a process group of this process alone, since DeepSpeed needs one."""
    import torch
    import torch.distributed as dist

    os.environ["LOCAL_RANK"] = "0"
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)


@pytest.fixture(scope="session")
def trained(recipe, process_group, tmp_path_factory):
    """Return a function that trains once with the overrides that it is passed, and returns the run's folder."""
    from tests.support.jobs import local_job, run_here

    @functools.cache
    def train(*overrides):
        folder = tmp_path_factory.mktemp("run")
        run_here(local_job(recipe, [f"output_dir={folder}", *overrides]))
        return folder

    return train


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """Return a function that runs the command in this process, in an empty folder, and returns (code, out, err)."""
    import gc
    import logging
    import signal
    import sys

    from nli_dist.cli.main import main
    from nli_dist.terminal import display

    monkeypatch.chdir(tmp_path)
    logger = logging.getLogger("nli_dist")
    monkeypatch.setattr(logger, "handlers", [])
    monkeypatch.setattr(logger, "propagate", True)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["nli-dist", *map(str, arguments)])
        monkeypatch.setattr(display.out, "_file", sys.stdout)
        monkeypatch.setattr(display.err, "_file", sys.stderr)
        handlers, threshold = (
            {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)},
            gc.get_threshold(),
        )
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        gc.set_threshold(*threshold)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return (ended.value.code, *capsys.readouterr())

    return run
