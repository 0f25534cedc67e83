"""A user's own method, sent along with a submitted job."""

import logging
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from nli_dist.errors import InputError
from nli_dist.plugins import OUTSIDE, own_files

logger = logging.getLogger("nli_dist")


def method_files(names: Iterable[str]) -> dict[str, str]:
    """The source of those methods that are in the user's own files. For an installed one, the user is told instead."""
    files: dict[str, str] = {}
    for name in sorted(OUTSIDE.keys() & set(names)):
        if own := own_files(OUTSIDE[name]):
            logger.info("%s goes with the job, as %s. The cluster needs what those files import.", name, ", ".join(own))
            files |= own
        else:
            package = OUTSIDE[name].__module__.partition(".")[0]
            logger.warning(
                "%s is not sent: every node's image must have the package that provides `%s`.", name, package
            )
    return files


@contextmanager
def importable(files: Mapping[str, str]) -> Iterator[None]:
    """For the length of the block, the files can be imported."""
    with tempfile.TemporaryDirectory() as folder:
        for name, source in files.items():
            file = Path(folder, name).resolve()
            if not file.is_relative_to(Path(folder).resolve()):
                raise InputError("This is not a job that `nli-dist submit` made.")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(source, encoding="utf-8")
        sys.path.insert(0, folder)
        try:
            yield
        finally:
            sys.path.remove(folder)
