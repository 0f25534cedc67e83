"""Building `cluster/Dockerfile` with buildah, which needs no Docker engine. Its layers are kept for the next build."""

import ast
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCKERFILE = ROOT / "cluster/Dockerfile"
NAME = "nli-dist:test"

_BASE = re.search(r"^FROM (\S+)", DOCKERFILE.read_text(), re.MULTILINE)[1]
_PIP_SETTINGS = (
    "index-url",
    "trusted-host",
    "proxy",
    "default-timeout",
    "timeout",
    "cert",
    "client-cert",
    "find-links",
)


class Image:
    """The project's image, in a store of its own under `folder`. The output of the build goes to the file `log`."""

    def __init__(self, folder, log):
        self._folder, self._log = folder, log
        self.buildah = ["buildah", f"--root={folder}/store", f"--runroot={folder}/state", "--storage-driver=overlay"]

    def build(self):
        self._run(*self.buildah, "rm", "--all")  # A run that was killed leaves its container.
        self._get_base()
        with tempfile.TemporaryDirectory() as scratch:
            options = ["--layers", "--isolation=chroot", "--pull-never", f"--file={DOCKERFILE}", f"--tag={NAME}"]
            if index := os.environ.get("TORCH_INDEX_URL"):
                options.append(f"--build-arg=TORCH_INDEX_URL={index}")
            self._run(*self.buildah, "build", *options, *_pip_volumes(Path(scratch)), ROOT)
        self._run(*self.buildah, "rmi", "--prune")
        described = subprocess.check_output(["unshare", "--mount", *self.buildah, "inspect", "--type=image", NAME])
        config = json.loads(described)["OCIv1"]["config"]
        self.environment = dict(variable.split("=", 1) for variable in config["Env"])
        self.uid, self.gid = map(int, config["User"].split(":"))
        self.working_dir = config["WorkingDir"]

    def _get_base(self):
        """Pull the base image. If that fails, make one like it from Debian's packages, with the same name."""
        if self._succeeds(*self.buildah, "images", "--quiet", _BASE):
            return
        if os.environ.get("NLI_DIST_TEST_BASE") != "debootstrap" and self._succeeds(*self.buildah, "pull", _BASE):
            return
        with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
            root, packages = Path(scratch, "root"), "--include=ca-certificates,netbase,python3-venv"
            self._run("debootstrap", "--variant=minbase", packages, _BASE.rpartition("-")[2], root)
            self._run("chroot", root, "/usr/bin/python3", "-m", "venv", "/usr/local")
            self._run("chroot", root, "/usr/bin/apt-get", "clean")
            self._run(*self.buildah, "from", "--name=base", "scratch")
            self._run(*self.buildah, "copy", "base", root, "/")
        path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        self._run(*self.buildah, "config", f"--env={path}", "--env=LANG=C.UTF-8", "base")
        self._run(*self.buildah, "commit", "--rm", "base", _BASE)

    def _succeeds(self, *command):
        with self._log.open("ab") as log:  # In a mount namespace of its own, a command leaves no mount behind.
            return subprocess.run(["unshare", "--mount", *command], stdout=log, stderr=log).returncode == 0

    def _run(self, *command):
        assert self._succeeds(*command), (
            f"The image was not built. The end of {self._log}:\n{self._log.read_text()[-4000:]}"
        )


def _pip_volumes(scratch):
    """Return the flags that lend this machine's pip settings to the build, with the certificates and wheels they name."""
    listed = subprocess.check_output([sys.executable, "-m", "pip", "config", "list"], text=True)
    found = dict(line.split("=", 1) for line in listed.splitlines())
    volumes, lines = {scratch / "pip.conf": "/etc/pip.conf"}, ["[global]"]
    for name in _PIP_SETTINGS:
        keys = [key for section in (":env:", "install", "global") if (key := f"{section}.{name}") in found]
        if keys:
            words = ast.literal_eval(found[keys[0]]).split()
            for path in (Path(word) for word in words if word.startswith("/") and Path(word).exists()):
                volumes.setdefault(path, f"/run/pip/{len(volumes)}")
            lines.append(f"{name} = {' '.join(volumes.get(Path(word), word) for word in words)}")
    (scratch / "pip.conf").write_text("\n".join(lines) + "\n")
    return [f"--volume={source}:{target}:ro" for source, target in volumes.items()]
