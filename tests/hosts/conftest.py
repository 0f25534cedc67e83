"""The tests of `make test-cluster`. A plain `pytest` does not collect this folder."""

import os
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from tests.hosts.deployment import SERVICES, Deployment
from tests.hosts.image import Image
from tests.hosts.network import Network
from tests.support.servers import TOOLS

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
FOLDER = Path(os.environ.get("NLI_DIST_TEST_FOLDER") or CACHE / "nli-dist-hosts").resolve()
LOGS = FOLDER / "logs"

_PACKAGES = {"buildah": "buildah", "debootstrap": "debootstrap", "ip": "iproute2"}
_PACKAGES |= dict.fromkeys(["nsenter", "setpriv", "unshare"], "util-linux")
_LINES_PER_LOG = 40


@pytest.fixture(scope="session")
def image():
    missing = [] if os.geteuid() == 0 else ["to run as root"]
    missing += sorted({f"the package {name}" for program, name in _PACKAGES.items() if not shutil.which(program)})
    missing += [] if (TOOLS / "bin/weed").exists() else ["the programs that `make servers` installs"]
    if missing:
        pytest.exit(f"`make test-cluster` needs {', '.join(missing)}.", returncode=2)
    FOLDER.mkdir(parents=True, exist_ok=True)
    with FileLock(FOLDER / "lock"):  # A second run waits, since it would replace this one's image and logs.
        shutil.rmtree(LOGS, ignore_errors=True)
        LOGS.mkdir()
        image = Image(FOLDER, LOGS / "build.txt")
        image.build()
        yield image


@pytest.fixture(scope="session")
def new_network(image):
    return lambda: Network(image, LOGS, SERVICES)


@pytest.fixture(scope="session")
def deployment(new_network):
    with new_network() as network:
        deployment = Deployment(network)
        deployment.start()
        yield deployment


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Show the end of each program's output beside a failure. Ray's own logs are saved when their host ends."""
    report = yield
    if report.failed:
        for log in sorted(LOGS.glob("*.log"), key=lambda log: log.stat().st_mtime):
            report.sections.append(
                (log.name, "\n".join(log.read_text(errors="replace").splitlines()[-_LINES_PER_LOG:]))
            )
        report.sections.append(("all logs", f"They are in {LOGS}, with Ray's own in HOST.ray/."))
    return report
