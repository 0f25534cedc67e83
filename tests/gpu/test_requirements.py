import subprocess
import sys
from pathlib import Path

ABSENT = ["pyarrow", "pandas", "pydantic", "scipy", "sklearn", "ray", "deepspeed", "mlflow", "datasets", "accelerate"]


def test_the_encoder_benchmark_runs_with_torch_and_transformers_alone():
    code = f"import sys, runpy; sys.modules.update(dict.fromkeys({ABSENT}))"
    code += "; runpy.run_module('benchmarks.encoder', run_name='__main__')"
    arguments = ["--device", "cpu", "--layers", "1", "--width", "64", "--steps", "1", "--rounds", "1"]
    done = subprocess.run(
        [sys.executable, "-c", code, *arguments], cwd=Path(__file__).parents[2], capture_output=True, text=True
    )
    assert done.returncode == 0 and "packed, two views" in done.stdout, done.stderr
