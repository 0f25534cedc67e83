"""Hosts that share nothing, as pods do, made from Linux namespaces. Each runs the image, as the image's user.

A host has its own processes, address and host name, and its own disk, which is in memory. The hosts are joined by a
bridge in a further network namespace that has no route out, so this machine's own interfaces are never touched.

Each namespace lives only until its first process reads the end of a pipe from this one. So even if the tests are killed,
no process, mount or interface is left.
"""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import psutil

from tests.hosts.image import NAME

SUBNET = "10.99.0"
_BOOT = Path(__file__).with_name("boot.py")
_PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


def _nsenter(pid, *flags):
    return [shutil.which("nsenter"), f"--target={pid}", *flags]


def _output(command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, f"{command} failed: {done.stderr}"
    return done.stdout.strip()


class Network:
    """A private network for a `with` block. The output of the hosts' programs goes to files in the folder `logs`.

    `names` maps the names that every host can resolve to the last number of their addresses, as Kubernetes' DNS does
    for Services. Apart from those, a host knows only its own name.
    """

    def __init__(self, image, logs, names):
        self.image, self.logs, self.names, self.hosts = image, logs, names, []
        self._serials = itertools.count(100)

    def __enter__(self):
        self._holder = subprocess.Popen(["unshare", "--net", "--mount", "sh", "-c", "echo ready; exec cat"], **_PIPES)
        assert self._holder.stdout.readline() == "ready\n", "Namespaces cannot be created here."
        self.enter = _nsenter(self._holder.pid, "--net", "--mount")
        self._container = self.run(*self.image.buildah, "from", "--pull-never", NAME)
        self.image_folder = self.run(*self.image.buildah, "mount", self._container)
        self.run("ip", "link", "add", "name", "switch", "up", "type", "bridge")
        return self

    def __exit__(self, *error):
        try:
            for host in self.hosts:
                host.unplug()
            self.run(*self.image.buildah, "rm", self._container)
        finally:
            self._holder.communicate()

    def run(self, *command):
        """Run one of this machine's programs in the bridge's namespace, and return its output."""
        return _output([*self.enter, *command])

    def add(self, name, environment=None, number=None, volumes=None):
        """Start a blank host. `number` ends its address, and `volumes` maps paths in it to read-only folders here."""
        serial = next(self._serials)
        self.hosts.append(Host(self, name, f"port{serial}", number or serial, environment or {}, volumes or {}))
        return self.hosts[-1]


class Host:
    def __init__(self, network, name, port, number, environment, volumes):
        self._network, self._port, self.name, self.address = network, port, name, f"{SUBNET}.{number}"
        self.environment, self.processes = network.image.environment | environment, []
        names = {"localhost": "127.0.0.1", name: self.address} | {k: f"{SUBNET}.{v}" for k, v in network.names.items()}
        settings = {"name": name, "image": network.image_folder, "names": names, "volumes": volumes}
        unshare = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--fork"]
        self._boot = subprocess.Popen([*network.enter, *unshare, sys.executable, _BOOT, json.dumps(settings)], **_PIPES)
        assert self._boot.stdout.readline() == "ready\n", f"The host {name} did not start."
        self.pid = psutil.Process(self._boot.pid).children()[0].pid

        # A host that takes over an address has the same MAC address too, so that the others can reach it at once.
        peer = ["peer", "name", "eth0", "address", f"02:00:00:00:00:{number:02x}", "netns", str(self.pid)]
        network.run("ip", "link", "add", "name", port, "up", "master", "switch", "type", "veth", *peer)
        for command in ("link set dev lo up", "link set dev eth0 up", f"address add {self.address}/24 dev eth0"):
            _output([*_nsenter(self.pid, "--net"), "ip", *command.split()])

    @property
    def is_up(self):
        return self._boot.poll() is None

    def path(self, path):
        """Return the path by which this machine reaches one of the host's files. It may be relative to the user's home."""
        return Path(f"/proc/{self.pid}/root", *Path(self._network.image.working_dir, path).parts[1:])

    def put(self, folder):
        """Copy a folder's content into the user's home."""
        shutil.copytree(folder, self.path("."), dirs_exist_ok=True)
        _output(["chown", "-R", f"{self._network.image.uid}:{self._network.image.gid}", self.path(".")])

    def start(self, label, *command):
        """Start a program in the background. The returned `Popen` also has `log`, the file that takes its output."""
        log = self._network.logs / f"{self.name}.{label}.log"
        with log.open("wb") as file:
            process = subprocess.Popen(**self._inside(command), stdout=file, stderr=file)
        process.log = log
        self.processes.append(process)
        return process

    def attempt(self, *command, seconds=300):
        return subprocess.run(**self._inside(command), capture_output=True, text=True, timeout=seconds)

    def run(self, *command):
        """Run a program, which must succeed, and return its standard output."""
        done = self.attempt(*command)
        assert done.returncode == 0, (
            f"On {self.name}, {command} exited with {done.returncode}:\n{done.stdout}{done.stderr}"
        )
        return done.stdout

    def get(self, url):
        """Return the text at a URL as this host sees it, or None if there is no good answer."""
        done = self.attempt("wget", "--quiet", "--tries=1", "--timeout=10", "--output-document=-", url)
        return done.stdout if done.returncode == 0 else None

    def terminate(self, process):
        """Send SIGTERM to a program that `start` started, as Kubernetes does before it removes a pod."""
        (program,) = psutil.Process(process.pid).children()
        program.terminate()

    def unplug(self):
        """End the host and all that is on it. Its link goes first, so the other hosts are told nothing."""
        if self.is_up:
            self._network.run("ip", "link", "delete", "dev", self._port)
            try:
                self.save_ray_logs()
            finally:
                self._boot.communicate()
                for process in self.processes:
                    process.wait()

    def save_ray_logs(self):
        for folder in self.path("/tmp/ray").glob("session_2*/logs"):
            subprocess.run(["cp", "-rT", folder, self._network.logs / f"{self.name}.ray"], capture_output=True)

    def _inside(self, command):
        image = self._network.image
        flags = (
            "--net",
            "--mount",
            "--uts",
            "--ipc",
            "--pid",
            "--root",
            f"--setuid={image.uid}",
            f"--setgid={image.gid}",
        )
        as_user = [*_nsenter(self.pid, *flags), "env", f"--chdir={image.working_dir}", *map(str, command)]
        arguments = [shutil.which("setpriv"), "--no-new-privs", *as_user]
        return {"args": arguments, "env": self.environment, "stdin": subprocess.DEVNULL}
