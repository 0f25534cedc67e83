import gc
import os
from collections import Counter
from pathlib import Path

import pytest

os.environ.update(AWS_EC2_METADATA_DISABLED="true", MLFLOW_DISABLE_TELEMETRY="true", RAY_USAGE_STATS_ENABLED="0")
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", GLOO_SOCKET_IFNAME="lo")
os.environ.update(OMP_WAIT_POLICY="PASSIVE")  # tests share the cores, and a spinning thread would starve the others
os.environ.update(ONEDNN_MAX_CPU_ISA="AVX2")  # so that `scale.precision: auto` is fp32 on every CPU, in workers too
for name in list(os.environ):  # tests never reach a developer's own cluster, server or bucket
    if name in ("RAY_ADDRESS", "KUBECONFIG") or name.startswith(
        ("RAY_AUTH", "MLFLOW_TRACKING", "MLFLOW_REGISTRY", "AWS_ENDPOINT", "AWS_PROFILE", "GOOGLE_", "AZURE_")
    ):
        del os.environ[name]
os.environ["AWS_CONFIG_FILE"] = os.devnull
_STARTUP = Path(__file__).parent / "support/startup"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_STARTUP)]))
gc.set_threshold(100_000)

pytest_plugins = ["tests.support.fixtures", "tests.support.servers", "tests.support.kubernetes", "tests.support.skips"]


_LONG_WITH_FEW_TESTS = ("test_demo.py", "test_autoscaler.py", "test_nodes.py")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """Order the files for xdist, so that no long one starts last. Like xdist, take a file with more tests for longer."""
    if hasattr(config, "workerinput"):
        tests = Counter(item.path for item in items)
        items.sort(key=lambda item: -(20 if item.path.name in _LONG_WITH_FEW_TESTS else tests[item.path]))


def pytest_collection_finish():
    gc.freeze()  # Full collections, of which ZeRO-3 asks for many, then skip all that has been imported.


@pytest.fixture(autouse=True, scope="session")
def private_cache(tmp_path_factory):
    os.environ["NLI_DIST_CACHE"] = str(tmp_path_factory.mktemp("cache"))
