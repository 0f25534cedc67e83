"""The training loop in a bare process, for `benchmarks.speed` to show what the rest of `nli-dist train` adds to a step.

    python -m benchmarks.bare [key=value ...]

It has no callbacks, no MLflow and no progress bar, and it has the allocator settings of a Ray worker.
"""

import os
import sys

from nli_dist.cluster.connection import CPU_WORKER_ENV

if __name__ == "__main__":
    if not CPU_WORKER_ENV.items() <= os.environ.items():  # the allocator reads these only when a process starts
        os.execve(sys.executable, [sys.executable, "-m", "benchmarks.bare", *sys.argv[1:]], os.environ | CPU_WORKER_ENV)
    from nli_dist.run.execute import execute
    from nli_dist.run.planning import plan_run
    from nli_dist.run.settings import resolve_config

    execute(plan_run(resolve_config(None, sys.argv[1:])))
