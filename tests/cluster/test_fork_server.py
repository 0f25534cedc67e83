"""The fork server, with scripts of our own in place of Ray's workers."""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from nli_dist.cluster import connection as cluster
from nli_dist.cluster.fork_client import FRESH
from nli_dist.cluster.fork_server import fork_server
from tests.support.commands import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are forked only on Linux")

ABOUT = """
import json, os, sys
print(json.dumps({
    "ahead": "colorsys" in sys.modules, "arguments": sys.argv[1:], "folder": os.getcwd(), "name": __name__,
    "own": os.environ.get("OWN"), "threads": os.environ.get("OMP_NUM_THREADS"), "leads": os.getpgid(0) == os.getpid(),
}))
"""
SLEEP = "import os, time; print(os.getpid(), flush=True); time.sleep(600)"


@pytest.fixture
def serving(tmp_path, monkeypatch):
    (tmp_path / "ahead.py").write_text("def load():\n    import colorsys\n")
    monkeypatch.syspath_prepend(tmp_path)

    @contextmanager
    def serve(imports="ahead:load"):
        with (
            tempfile.TemporaryDirectory(dir="/tmp") as folder,
            fork_server(Path(folder), imports, os.environ) as python,
        ):
            yield shlex.split(python)

    return serve


def script(folder, code):
    (folder / "script.py").write_text(code)
    return str(folder / "script.py")


def output(command, **options):
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=180, **options).stdout)


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_fork_has_the_servers_imports_and_the_clients_place(serving, tmp_path):
    with serving() as python:
        command = [*python, script(tmp_path, ABOUT), "--a=b c", "é"]
        forked, fresh = (output(command, cwd=tmp_path, env={"OWN": "x"} | more) for more in ({}, {FRESH: "1"}))
    place = {"arguments": ["--a=b c", "é"], "folder": str(tmp_path), "name": "__main__", "own": "x", "threads": None}
    assert forked == place | {"ahead": True, "leads": True}
    assert fresh == place | {"ahead": False, "leads": False}


def test_a_script_runs_afresh_if_the_servers_imports_fail(serving, tmp_path):
    with serving("ahead:missing") as python:
        assert [output([*python, script(tmp_path, ABOUT)])["ahead"] for _ in range(2)] == [False, False]


def test_forks_and_their_clients_end_with_the_block(serving, tmp_path):
    with serving() as python:
        client = subprocess.Popen([*python, script(tmp_path, SLEEP)], stdout=subprocess.PIPE)
        fork = psutil.Process(int(client.stdout.readline()))
        server = fork.parent()
        assert client.poll() is None
    client.communicate(timeout=60)
    wait_for(lambda: has_ended(fork) and has_ended(server), 60)


@pytest.mark.slow
def test_the_server_and_its_forks_end_when_their_owner_is_killed(tmp_path):
    code = f"""
import os, pathlib, shlex, subprocess, sys
from nli_dist.cluster.fork_server import fork_server
with fork_server(pathlib.Path(sys.argv[1]), "os:getpid", os.environ) as python:
    subprocess.run([*shlex.split(python), {script(tmp_path, SLEEP)!r}])
"""
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        subprocess.Popen([sys.executable, "-c", code, folder], stdout=subprocess.PIPE) as owner,
    ):
        owner.stdout.readline()
        started = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
        assert len(started) == 3  # the server, the client and the fork
        wait_for(lambda: all(map(has_ended, started)), 60)


@pytest.mark.slow
def test_forks_of_the_real_server_share_no_random_numbers_and_can_use_threads(serving, tmp_path):
    code = """
import json, os, random, sys
before = set(sys.modules)
import numpy, ray, torch
from nli_dist.cluster.worker import _LATE_IMPORTS
threads = len(os.listdir("/proc/self/task"))
torch.set_num_threads(2)
total = torch.ones(2**22).sum().item()
print(json.dumps({
    "draws": [random.random(), numpy.random.rand(), ray.NodeID.from_random().hex()],
    "missing": sorted({*_LATE_IMPORTS, "deepspeed"} - before),
    "work": [total, len(os.listdir("/proc/self/task")) > threads],
}))
"""
    with serving("nli_dist.cluster.worker:import_ahead") as python:
        first, second = (output([*python, script(tmp_path, code)]) for _ in range(2))
    assert len({*first["draws"], *second["draws"]}) == 6
    assert (first["missing"], first["work"]) == ([], [2**22, True])


@pytest.mark.slow
def test_ray_still_starts_a_new_interpreter_for_each_worker(tmp_path):
    """Once it keeps what it has imported, the fork server can go."""
    import ray

    launcher = Path(ray.__file__).parent / "_private/workers/setup_worker.py"
    worker = script(tmp_path, "import json, sys; print(json.dumps('ray' in sys.modules))")
    assert output([sys.executable, launcher, worker, "--language=PYTHON"]) is False


@pytest.mark.slow
def test_a_head_start_starts_no_ray_and_leaves_nothing_when_the_run_is_refused(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    me = psutil.Process()
    before = set(me.children(recursive=True))
    with pytest.raises(KeyError), cluster.head_start():
        (server,) = set(me.children(recursive=True)) - before
        folder = cluster._ready_site.get().folder
        assert folder.stat().st_mode & 0o077 == 0 and not cluster.is_connected()
        raise KeyError
    assert has_ended(server) and not folder.exists()


@pytest.mark.parametrize(("address", "gpus"), [("auto", 0), ("local", 1)])
def test_there_is_no_server_for_a_remote_cluster_or_on_a_machine_with_gpus(monkeypatch, address, gpus):
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setattr("torch.cuda.device_count", lambda: gpus)
    before = psutil.Process().children()
    with cluster.head_start():
        assert psutil.Process().children() == before
