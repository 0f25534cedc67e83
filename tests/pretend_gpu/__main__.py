"""Run a module as a program on the pretend GPU, and fail if it breaks a rule of CUDA or NCCL."""

import os
import runpy
import sys

from tests import pretend_gpu
from tests.pretend_gpu import findings

os.environ.update(pretend_gpu.ENVIRONMENT)
pretend_gpu.install()
del sys.argv[0]
runpy.run_module(sys.argv[0], run_name="__main__")
sys.exit("\n".join(sorted(set(findings.faults))) or 0)
