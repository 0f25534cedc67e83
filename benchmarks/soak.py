"""Kill a run's whole process tree at random moments, and check that it still ends with the same weights.

    python benchmarks/soak.py [--kills 20] [--seed 0] [KEY=VALUE ...]

Most kills come a random moment after a random step, with a checkpoint every 3 steps, so that many land in a write.
One in five comes at a random moment of start-up. Dropout is on.
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path

from nli_dist.cluster.private_cluster import end_marked_processes
from nli_dist.data.synthetic import write_corpus
from nli_dist.io.storage import Location
from nli_dist.run.folder import RunFolder
from nli_dist.training.checkpoint.store import Checkpoints

STEPS_PER_KILL = 10
MARK = "NLI_DIST_SOAK"


def train(settings: list[str], root: Path, kill_when: Callable[[], bool] = lambda: False) -> None:
    mark = uuid.uuid4().hex
    environment = os.environ | {
        MARK: mark,
        "NLI_DIST_CACHE": str(root / "cache"),
        "MLFLOW_TRACKING_URI": "",
        "RAY_ADDRESS": "",
    }
    with (root / "log").open("w") as log:
        command = [sys.executable, "-m", "nli_dist", "train", *settings]
        process = subprocess.Popen(command, cwd=root, env=environment, stdout=log, stderr=log, start_new_session=True)
    try:
        while process.poll() is None and not kill_when():
            time.sleep(0.01)
        if process.poll():
            sys.exit(f"The run failed:\n{(root / 'log').read_text()}")
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        end_marked_processes(MARK, mark)


def after(seconds: float, condition: Callable[[], bool] = lambda: True) -> Callable[[], bool]:
    """True from `seconds` after `condition` first holds."""
    since: list[float] = []

    def due() -> bool:
        if not since and condition():
            since.append(time.monotonic())
        return bool(since) and time.monotonic() - since[0] >= seconds

    return due


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    rng, steps = random.Random(arguments.seed), (arguments.kills + 2) * STEPS_PER_KILL
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        data = write_corpus(Location.of(root / "data"))
        settings = [
            "encoder=google/bert_uncased_L-2_H-128_A-2",
            "method.name=ldcrn",
            f"data.train={data['dev']}",
            "data.validation=100",
        ]
        settings += [
            f"train={{max_steps: {steps}, batch_size: 16, lr: 3e-4, warmup_steps: 10, "
            "log_every: 1, eval_every: 7, checkpoint_every: 3}"
        ]
        settings += arguments.overrides
        whole, soaked = (RunFolder(Location.of(root / name)) for name in ("whole", "soaked"))
        train([*settings, "output_dir=whole"], root)
        for kill in range(1, arguments.kills + 1):
            target = len(soaked.history.read()) + rng.randint(1, STEPS_PER_KILL)
            if rng.random() < 0.2:
                moment = after(rng.uniform(2, 30))
            else:
                moment = after(rng.uniform(0, 0.3), lambda target=target: len(soaked.history.read()) >= target)
            train([*settings, "output_dir=soaked"], root, moment)
            checkpoints = Checkpoints(soaked.checkpoints).steps()
            folders = [entry for entry in soaked.checkpoints.children() if entry.name.startswith("step-")]
            cut = ", one cut short" * (len(folders) > len(checkpoints))
            print(f"kill {kill}: {len(soaked.history.read())} steps logged, checkpoints {checkpoints}{cut}", flush=True)
            if soaked.metrics.exists():
                sys.exit("The run ended before all its kills.")
        train([*settings, "output_dir=soaked"], root)
        files = [
            "history.jsonl",
            "evaluations.jsonl",
            "model/model.safetensors",
            f"checkpoints/step-{steps:09d}/weights.safetensors",
        ]
        if different := [file for file in files if (whole.root / file).read() != (soaked.root / file).read()]:
            sys.exit(f"DIFFERENT after {arguments.kills} kills: {', '.join(different)}")
        print(f"After {arguments.kills} kills, these are identical byte for byte: {', '.join(files)}")


if __name__ == "__main__":
    main()
