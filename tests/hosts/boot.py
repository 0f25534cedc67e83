"""The first process of a host, which starts in the host's new namespaces. When it ends, the kernel ends all the others."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path


def mount(source, target, *options):
    target.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "--no-mtab", *options, source, target], check=True)


def make_root(image, volumes):
    """Mount a writable copy of the image, with the file systems that a container has, and return its folder."""
    disk = Path(image).parent / "host"  # Every host mounts its own disk here, and none can see another's mounts.
    mount("tmpfs", disk, "--types=tmpfs")
    root, changes, work = disk / "root", disk / "changes", disk / "work"
    for folder in (changes, work):
        folder.mkdir()
    mount("overlay", root, "--types=overlay", f"--options=lowerdir={image},upperdir={changes},workdir={work}")
    mount("proc", root / "proc", "--types=proc")
    mount("sysfs", root / "sys", "--types=sysfs", "--read-only")
    mount("tmpfs", root / "dev", "--types=tmpfs", "--options=mode=755")
    mount("tmpfs", root / "dev/shm", "--types=tmpfs")
    subprocess.run(
        ["cp", "--archive", "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom", root / "dev"], check=True
    )
    (root / "dev/fd").symlink_to("/proc/self/fd")
    for target, source in volumes.items():
        mount(source, root / target.lstrip("/"), "--bind", "--read-only")
        for parent in Path(target.lstrip("/")).parents:  # It may be under a private folder of the image, such as /root.
            (root / parent).chmod((root / parent).stat().st_mode | 0o001)
    return root


def boot(name, image, names, volumes):
    os.umask(0o022)
    socket.sethostname(name)
    os.chroot(make_root(image, volumes))
    os.chdir("/")
    Path("/etc/hosts").write_text("".join(f"{address} {each}\n" for each, address in names.items()))
    Path("/etc/resolv.conf").write_text("")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel then reaps the orphans that this process inherits.
    print("ready", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    boot(**json.loads(sys.argv[1]))
