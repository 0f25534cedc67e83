import subprocess
import sys
from pathlib import Path

import pytest

from nli_dist.methods import METHODS

ABSENT = ["sklearn", "ray", "deepspeed", "mlflow", "datasets", "accelerate"]


@pytest.mark.slow
def test_the_encoder_benchmark_runs_each_method_without_the_distributed_stack():
    code = f"import sys, runpy; sys.modules.update(dict.fromkeys({ABSENT}))"
    code += "; runpy.run_module('benchmarks.encoder', run_name='__main__')"
    arguments = ["--device", "cpu", "--layers", "1", "--width", "64", "--steps", "1", "--rounds", "1"]
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert [line.split()[0] for line in done.stdout.splitlines()[2:]] == list(METHODS)
