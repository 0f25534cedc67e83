"""Local folders that only their owner can read, whatever the umask."""

import logging
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

logger = logging.getLogger("nli_dist")

TEMPORARY = ".temporary-"
_FOLDER_MODE, _FILE_MODE = 0o700, 0o600
_LOCK, _IN_USE = ".lock", ".in-use"


def is_mine(path: Path) -> bool:
    return path.stat().st_uid == os.geteuid()


def is_private(folder: Path) -> bool:
    return stat.S_IMODE(folder.stat().st_mode) == _FOLDER_MODE


def create_private(folder: Path) -> None:
    """Create the folder. One that exists is left as it is, since it may be the user's own, or shared on purpose."""
    if not folder.is_dir():
        folder.mkdir(_FOLDER_MODE, parents=True, exist_ok=True)
        make_private(folder)


def make_private(path: Path) -> None:
    """Change one file or folder, unless it is a link or another user's."""
    try:
        if not path.is_symlink() and is_mine(path):
            path.chmod(_FOLDER_MODE if path.is_dir() else _FILE_MODE)
    except FileNotFoundError:  # a concurrent run has renamed or removed it
        pass
    except OSError as error:
        logger.warning("The cache's disk does not let it be made private: %s.", error.strerror)


def make_all_private(folder: Path) -> None:
    make_private(folder)
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            make_private(Path(parent, name))


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """A private folder that is removed after the block. If the process is killed, `remove_abandoned` removes it."""
    folder = Path(tempfile.mkdtemp(prefix=TEMPORARY, dir=parent))
    try:
        with filelock.FileLock(folder / _LOCK):
            (folder / _IN_USE).touch()  # only now, so that nobody takes the folder for abandoned before it is locked
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(parent: Path) -> None:
    """Remove the temporary folders whose processes are gone, which the kernel shows by freeing their locks."""
    for folder in parent.glob(f"{TEMPORARY}*"):
        with suppress(OSError):  # which `filelock.Timeout` is too
            if is_mine(folder) and (folder / _IN_USE).exists():
                with filelock.FileLock(folder / _LOCK, blocking=False):
                    pass
                shutil.rmtree(folder)
