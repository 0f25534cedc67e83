"""A process that imports what training needs once, and then forks a private cluster's Python processes.

Ray starts a new interpreter for every actor, and each imports Ray's libraries anew. One run has eight such processes,
most of which start in turn. So Ray's `py_executable` is `fork_client.py`, which asks this server for a fork instead.
`tests/runtime/test_fork_server.py` fails once Ray no longer starts new interpreters.
"""

import atexit
import gc
import json
import os
import runpy
import select
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

_THREADS = "OMP_NUM_THREADS"
_START = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from nli_dist.cluster.fork_server import serve; serve(int(sys.argv[2]), sys.argv[3])"
)


@contextmanager
def fork_server(folder: Path, imports: str, environment: Mapping[str, str]) -> Iterator[str]:
    """Start a server, without waiting for it, and give the command that runs a script in a fork of it.

    The server first calls `imports`, a `module:function`. Its socket is in `folder`, which only this user may open.
    """
    address = str(folder / "fork")
    # Ray finds where to write a process's title from its first variable, so no fork may change that one.
    # No library is to start a pool of threads on import, since a fork would lose them.
    variables = {"SPT_NOENV": "1", **environment, _THREADS: "1"}
    with socket.create_server(address, family=socket.AF_UNIX, backlog=1024) as listener:
        server = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, json.dumps(list(map(str, sys.path))), str(listener.fileno()), imports],
            env=variables,
            stdin=subprocess.PIPE,  # it closes when this process dies, which ends the server
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,  # an import that fails here fails again in the fresh process, where Ray reports it
            pass_fds=[listener.fileno()],
            process_group=0,
        )
    with server:
        try:
            yield shlex.join([sys.executable, "-I", "-S", str(Path(__file__).with_name("fork_client.py")), address])
        finally:
            if server.poll() is None:
                _end_forks(server.pid)
                server.kill()


def serve(listening: int, imports: str) -> None:
    """The server's whole life. Each fork returns from here when its script has ended."""
    listener = socket.socket(fileno=listening)
    listener.set_inheritable(False)
    atexit.register(_exit_at_once)  # before any other, so it runs last
    gc.disable()  # imports make millions of objects, and none of them is garbage
    module, function = imports.split(":")
    getattr(import_module(module), function)()
    gc.freeze()  # a collection in a fork would copy every page that holds one
    gc.enable()
    sys.stdout.flush()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # forks that end leave no zombies
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        client = listener.accept()[0]
        if os.fork() == 0:
            listener.close()
            _run_for(client)
            return
        client.close()
    _end_forks(os.getpid())
    os._exit(0)


def _exit_at_once() -> None:
    """A fork does not take down what it only inherited. That is slow, and Ray's threads may still be using it."""
    with suppress(OSError, ValueError):
        sys.stdout.flush()
        sys.stderr.flush()
    os._exit(0)


def _end_forks(server: int) -> None:
    with suppress(psutil.Error):
        for fork in psutil.Process(server).children():
            with suppress(psutil.Error):
                fork.kill()


def _run_for(client: socket.socket) -> None:
    """Take the client's place, as far as a process can, and run its script."""
    os.setpgid(0, 0)  # Ray ends a worker's whole process group
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number, stream in enumerate(socket.recv_fds(client, 1, 3)[1]):
        os.dup2(stream, number)
        os.close(stream)
    with client.makefile("rb") as lines:
        request = json.loads(lines.readline())
    _inherit(request)
    client.sendall(b".")
    client.detach()  # open until this process ends, which the client waits for
    sys.argv = request["arguments"]
    runpy.run_path(sys.argv[0], run_name="__main__")


def _inherit(request: Mapping[str, Any]) -> None:
    import resource

    del os.environ[_THREADS]  # unless the user has set it, Ray does
    os.environ.update({name: value for name, value in request["environment"].items() if os.environ.get(name) != value})
    os.chdir(request["folder"])
    resource.setrlimit(resource.RLIMIT_NOFILE, request["open_files"])
    with suppress(OSError):  # when memory runs out, Ray wants a worker ended before its daemons
        Path("/proc/self/oom_score_adj").write_text(Path(f"/proc/{request['pid']}/oom_score_adj").read_text())
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()  # or all forks would draw the same numbers
