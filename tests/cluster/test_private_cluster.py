"""A private Ray cluster starts although its daemons are slow or crash, and says why when it cannot.

Each cluster belongs to a driver process that the test starts. Only that driver's descendants are paused or killed.
"""

import json
import os
import re
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nli_dist.cluster.private_cluster import end_marked_processes
from nli_dist.cluster.setup_worker import plain_variables
from tests.support.commands import MARK, wait_for

DRIVER = """
import json, os, sys
import psutil
from nli_dist import RunError
from nli_dist.cluster.connection import connect
from nli_dist.io.storage import Location

exec(sys.argv[1])
try:
    with connect(Location.of("ray.log")):
        import ray

        result = {"worker_home": ray.get(ray.remote(lambda: os.environ["HOME"]).remote())}
        processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        result["listening"] = [c.laddr.ip for p in processes for c in p.net_connections() if c.status == "LISTEN"]
except RunError as error:
    result = {"error": str(error)}
print(json.dumps(result))
"""
RAYLET, AGENT = "raylet/raylet", "dashboard/agent.py"
TOKEN = uuid.uuid4().hex


class Driver:
    """A process that runs `setup`, starts a private cluster, and runs one task on it."""

    def __init__(self, folder, mark, setup, env):
        self.log, self._mark = folder / "ray.log", mark
        self.process = psutil.Popen(
            [sys.executable, "-c", DRIVER, setup],
            cwd=folder,
            env=os.environ | {MARK: mark, "HOME": str(folder), "RAY_AUTH_TOKEN": TOKEN} | env,
            stdout=subprocess.PIPE,
        )

    def daemon(self, program):
        """Wait until the cluster has a process that runs this program or script, and return it."""

        def find():
            assert self.process.poll() is None, self.log.read_text()
            for process in self.process.children(recursive=True):
                with suppress(psutil.Error):
                    if any(argument.endswith(program) for argument in process.cmdline()[:3]):
                        return process

        return wait_for(find, what=program)

    def result(self):
        """Wait for the driver's report, and check that it left no process behind and no token in its log."""
        output = self.process.communicate(timeout=900)[0]
        assert self.process.returncode == 0, self.log.read_text()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                assert process.environ().get(MARK) != self._mark, process
        assert TOKEN not in self.log.read_text()
        return json.loads(output)


@pytest.fixture
def start_driver(tmp_path):
    mark = uuid.uuid4().hex
    yield lambda setup="", **env: Driver(tmp_path, mark, setup, env)
    end_marked_processes(MARK, mark)


def test_importing_the_connection_does_not_import_ray():
    code = "import sys, nli_dist.cluster.connection; print('ray' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(
    ("context", "expected"),
    [
        ({}, {}),
        ({"env_vars": {"A": "it's", "B": ""}}, {"A": "it's", "B": ""}),
        ({"env_vars": {"A": "${HOME}/a"}}, None),
        ({"command_prefix": ["cd", "/", "&&"]}, None),
        ({"py_executable": "uv run"}, None),
    ],
)
def test_a_worker_starts_without_rays_script_only_if_that_would_just_set_variables(context, expected):
    from ray._private.runtime_env.context import RuntimeEnvContext

    assert plain_variables(json.loads(RuntimeEnvContext(**context).serialize())) == expected


@pytest.mark.slow
def test_it_starts_at_the_first_attempt_although_a_daemon_is_slow(start_driver, tmp_path):
    """Left to itself, Ray gives an agent 15 seconds, and gives the raylet and its agents 30 seconds in all."""
    driver = start_driver()
    agent = driver.daemon(AGENT)
    agent.suspend()
    time.sleep(32)
    with suppress(psutil.NoSuchProcess):
        agent.resume()
    result = driver.result()
    assert result.get("worker_home") == str(tmp_path), result
    assert "to start Ray failed" not in driver.log.read_text()


@pytest.mark.slow
def test_it_starts_again_after_a_crash_and_stays_private_although_ray_was_imported_first(start_driver, tmp_path):
    driver = start_driver("import ray", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="1")  # Ray's default on Linux
    raylet = driver.daemon(RAYLET)
    home = Path(raylet.environ()["HOME"])
    assert (home / "ray_bootstrap_config.yaml").exists() and home.parent.stat().st_mode & 0o077 == 0
    raylet.kill()
    result, log = driver.result(), driver.log.read_text()
    assert result["worker_home"] == str(tmp_path) != str(home)
    assert result["listening"] and all(ip.endswith(("127.0.0.1", "::1")) for ip in result["listening"])
    assert log.count("to start Ray failed") == 1 and "raylet process exited with code -9" in log
    assert not home.parent.exists() and [path.name for path in tmp_path.glob("*ray*")] == ["ray.log"]


@pytest.mark.slow
def test_a_daemon_that_always_crashes_is_named_and_its_log_is_kept(start_driver):
    driver = start_driver(RAY_gcs_storage="no-such-storage")
    error, log = driver.result()["error"], driver.log.read_text()
    assert error.startswith("Ray did not start. Its gcs_server process exited") and "no-such-storage" in error
    assert log.count("to start Ray failed") == 3 and "The end of Ray's gcs_server.err" in log


@pytest.mark.slow
def test_a_start_that_runs_out_of_time_names_the_daemon_and_is_not_repeated(start_driver):
    driver = start_driver("import nli_dist.cluster.ray_internals as internals; internals.START_SECONDS = 0")
    assert re.match(r"Ray did not start. Its \w+ process was not ready after 0 seconds", driver.result()["error"])
    assert driver.log.read_text().count("to start Ray failed") == 1
