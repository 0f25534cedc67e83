"""What a submitted job receives: a command, its recipe and any custom code, encoded as one shell-safe argument."""

import base64
import json
import logging
import sys
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from nli_dist.commands.submit.uploads import check_complete
from nli_dist.config.base import refuse_secrets
from nli_dist.errors import InputError, check_version
from nli_dist.io.storage import Location
from nli_dist.plugins import USER_METHODS, user_source_files

logger = logging.getLogger("nli_dist")

FORMAT_VERSION = 3
MAX_CHARACTERS = 60_000  # KubeRay passes it as one shell argument, whose length Linux limits.


@dataclass(frozen=True)
class Payload:
    command: str
    recipe: dict[str, Any]
    files: dict[str, str] = field(default_factory=dict)
    """This maps the relative path of each file of a custom method to its source code. Format 1 has no files."""
    uploads: list[str] = field(default_factory=list)
    """These are the folders that the recipe's local inputs were copied to. Formats 1 and 2 have none."""

    def __post_init__(self) -> None:
        refuse_secrets(self.recipe)  # This also covers a search's or a study's values, which no run has checked.

    @property
    def entrypoint(self) -> str:
        stored = json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})
        encoded = base64.urlsafe_b64encode(zlib.compress(stored.encode())).decode()
        if len(encoded) > MAX_CHARACTERS:
            what = "The recipe with its method" if self.files else "The recipe"
            advice = " Install the method as a package in the image." if self.files else ""
            raise InputError(
                f"{what} is too large to submit: over {MAX_CHARACTERS:,} characters when compressed.{advice}"
            )
        return f"python -m nli_dist run-submitted {encoded}"

    @staticmethod
    def decode(encoded: str) -> "Payload":
        try:
            stored = json.loads(zlib.decompress(base64.urlsafe_b64decode(encoded)))
        except (ValueError, zlib.error):
            raise InputError("This is not a job that `nli-dist submit` made.") from None
        check_version(stored.get("format_version"), FORMAT_VERSION, "The submitted job")
        return Payload(stored["command"], stored["recipe"], stored.get("files", {}), stored.get("uploads", []))

    def check_uploads(self) -> None:
        """Raise an error unless every upload is whole. The job calls this before it reads any of them."""
        for folder in self.uploads:
            check_complete(Location.of(folder))


def method_files(names: Iterable[str]) -> dict[str, str]:
    """Return the source files of the custom methods. A method from an installed package is not sent, and gets a warning."""
    files: dict[str, str] = {}
    for name in sorted(USER_METHODS.keys() & set(names)):
        if sources := user_source_files(USER_METHODS[name]):
            logger.info(
                "%s goes with the job, as %s. The cluster needs what those files import.", name, ", ".join(sources)
            )
            files |= sources
        else:
            package = USER_METHODS[name].__module__.partition(".")[0]
            logger.warning(
                "%s is not sent: every node's image must have the package that provides `%s`.", name, package
            )
    return files


@contextmanager
def importable(files: Mapping[str, str]) -> Iterator[None]:
    """Write the files to a temporary folder, and make them importable until the block ends."""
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
