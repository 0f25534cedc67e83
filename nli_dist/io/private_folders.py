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
    """Create a private folder. An existing folder is left as it is, because it may be shared on purpose."""
    if not folder.is_dir():
        folder.mkdir(_FOLDER_MODE, parents=True, exist_ok=True)
        make_private(folder)


def make_private(path: Path) -> None:
    """Make one file or folder private, unless it is a link or belongs to another user."""
    try:
        if not path.is_symlink() and is_mine(path):
            path.chmod(_FOLDER_MODE if path.is_dir() else _FILE_MODE)
    except FileNotFoundError:  # A concurrent run has renamed or removed it.
        pass
    except OSError as error:
        logger.warning("The cache could not be made private on this disk: %s.", error.strerror)


def make_all_private(folder: Path) -> None:
    make_private(folder)
    for parent, folders, files in os.walk(folder):
        for name in folders + files:
            make_private(Path(parent, name))


@contextmanager
def temporary_folder(parent: Path) -> Iterator[Path]:
    """Yield a private folder that is removed after the block, or by `remove_abandoned` if the process is killed."""
    folder = Path(tempfile.mkdtemp(prefix=TEMPORARY, dir=parent))
    try:
        with filelock.FileLock(folder / _LOCK):
            (folder / _IN_USE).touch()  # The folder is marked after it is locked, so it never looks abandoned.
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned(parent: Path) -> None:
    """Remove the temporary folders of processes that have died. Such a folder's lock is free."""
    for folder in parent.glob(f"{TEMPORARY}*"):
        with suppress(OSError):  # This includes `filelock.Timeout`, which means that the folder is in use.
            if is_mine(folder) and (folder / _IN_USE).exists():
                with filelock.FileLock(folder / _LOCK, blocking=False):
                    pass
                shutil.rmtree(folder)
