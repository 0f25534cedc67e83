"""The command as a process of its own."""

import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from nli_dist.cluster.private_cluster import end_marked_processes
from nli_dist.config.plain_yaml import to_yaml

MARK = "NLI_DIST_TEST_COMMAND"


def wait_for(condition, seconds=600, what="a condition"):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.05)
    return value


def write_recipe(folder, recipe):
    (folder / "recipe.yaml").write_text(to_yaml(recipe))
    return folder / "recipe.yaml"


class Command:
    def __init__(self, *arguments, cwd, env=None):
        self._mark = uuid.uuid4().hex
        self._folder = tempfile.TemporaryDirectory()
        self._files = [Path(self._folder.name) / name for name in ("out", "err")]
        with self._files[0].open("wb") as out, self._files[1].open("wb") as err:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "nli_dist", *map(str, arguments)],
                cwd=cwd,
                env=os.environ | (env or {}) | {MARK: self._mark},
                stdout=out,
                stderr=err,
                start_new_session=True,
            )

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.kill_tree()

    @property
    def out(self):
        return self._files[0].read_text()

    @property
    def err(self):
        return self._files[1].read_text()

    def until(self, condition, what):
        def check():
            value = condition()
            assert value or self.process.poll() is None, f"it ended before {what}:\n{self.out}\n{self.err}"
            return value

        return wait_for(check, what=what)

    def ends(self, code=0, seconds=900):
        assert self.process.wait(seconds) == code, f"{self.out}\n{self.err}"
        assert "Traceback" not in self.err, self.err
        return self

    def processes(self):
        """All that it started and that still run, whoever their parent now is."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get(MARK) == self._mark:
                    found.append(process)
        return found

    def kill_tree(self):
        with suppress(ProcessLookupError):
            if self.process.poll() is None:
                os.killpg(self.process.pid, signal.SIGKILL)
        end_marked_processes(MARK, self._mark)
        self.process.wait()


def run(*arguments, cwd, env=None, code=0):
    with Command(*arguments, cwd=cwd, env=env) as command:
        command.ends(code)
        assert command.processes() == []
        return command
