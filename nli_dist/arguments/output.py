"""The `--out` folder, which receives a command's page and files. Without a folder, nothing is written or drawn.

A command may replace the unedited files of an earlier report in the folder, but no other file.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from nli_dist.arguments.checksums import GuardedFolder
from nli_dist.arguments.sets import InputSet
from nli_dist.errors import InputError
from nli_dist.io.readers.formats import split_name
from nli_dist.io.readers.sources import Source, is_hub
from nli_dist.io.storage import Location, is_bucket_uri
from nli_dist.reports.page import Page
from nli_dist.reports.text import json_text
from nli_dist.wording import argument

PAGE = "report.html"
HARD = "hard.jsonl"
CLEAN = "clean"
RECIPE = "recipe.yaml"

_OWNERS = {
    ("history.jsonl",): "a run",
    ("run.json", "config.yaml"): "a run",
    ("trials.json",): "a search",
    ("search.json", "config.yaml"): "a search",
    ("study.json",): "a study",
}
"""A folder that has all the files of one of these groups belongs to another command."""


@dataclass(frozen=True)
class Output:
    folder: Location | None

    @staticmethod
    def at(
        out: str | os.PathLike[str] | None,
        names: Sequence[str],
        data: Iterable[InputSet | None],
        models: Iterable[object] = (),
    ) -> "Output":
        """Return the output, after checking that it is safe to write a page and the files `names` to `out`.

        `data` and `models` are what the command reads. They must not be overwritten or changed by the new files.
        """
        if out is None:
            return Output(None)
        folder = Location.of(out)
        sources = [dataset.source for dataset in data if dataset is not None]
        if problem := next(_problems(folder, [*names, PAGE], sources, models), None):
            raise InputError(f"{problem} Choose another {argument('--out')}.")
        return Output(folder)

    @property
    def _guarded(self) -> GuardedFolder:
        assert self.folder is not None
        return GuardedFolder(self.folder)

    def writer(self, name: str) -> AbstractContextManager[Any]:
        """Return a context manager for writing the binary file `name`. The output must have a folder."""
        return self._guarded.writer(name)

    def write(self, name: str, content: bytes) -> None:
        self._guarded.write(name, content)

    @contextmanager
    def lines(self, name: str) -> Iterator[Callable[[Iterable[Any]], object]]:
        """Yield a function that adds records to a JSON Lines file."""
        if self.folder is None:
            yield lambda records: None
            return
        with self.writer(name) as file:
            yield lambda records: file.write(
                "".join(json_text(record, ensure_ascii=False) + "\n" for record in records).encode()
            )

    def file_record(self, name: str) -> dict[str, str]:
        """Return the path and the checksum of a file that was just written, to include in the command's result."""
        file = self._guarded.folder / name
        return {"file": str(file), "sha256": file.sha256()}

    def may_write(self, name: str) -> bool:
        return self.folder is not None and self._guarded.may_write(name)

    def finish(self, name: str, result: dict[str, Any], page: Callable[[], Page]) -> None:
        """Write the result as the JSON file `name`, and then draw and write the page."""
        if self.folder is not None:
            self.write(name, (json_text(result, indent=2, ensure_ascii=False) + "\n").encode())
            self.write(PAGE, page().html())


def _problems(
    folder: Location, names: Sequence[str], data: Iterable[Source], models: Iterable[object]
) -> Iterator[str]:
    if folder.exists() and not folder.is_folder():
        yield f"{folder} is a file."
    for marks, owner in _OWNERS.items():
        if all((folder / mark).exists() for mark in marks):
            yield f"{folder} is {owner}'s folder."
    for model in models:
        if isinstance(model, str | os.PathLike) and (is_bucket_uri(str(model)) or "://" not in str(model)):
            where = Location.of(model)
            if _same_file(folder, where) or _same_file(folder, where / "model"):
                yield f"{folder} is the folder of the model {model}."
    for source in data:
        for name in names:
            if (folder / name).exists() and any(_same_file(folder / name, file) for file in source.files):
                yield f"{folder / name} is read as {source.spec}, and would be written over."
            if _would_become_input(source, folder, name):
                yield f"{folder / name} would become part of the set {source.spec}."
    for name in names:
        if not GuardedFolder(folder).may_write(name):
            yield GuardedFolder(folder).refusal(name)


def _same_file(one: Location, other: Location) -> bool:
    """Return whether two locations are the same file or folder, even through a symbolic or hard link."""
    if one.is_local and other.is_local and one.exists() and other.exists():
        return os.path.samefile(one.path, other.path)  # noqa: PTH121
    return one == other


def _would_become_input(source: Source, folder: Location, name: str) -> bool:
    """Return whether the set is a folder or a glob that would include the new file `name`."""
    if not source.files or is_hub(source.spec) or not split_name(name)[1]:
        return False
    location = Location.of(source.spec)
    if location.exists():  # A folder that `datasets` saved reads only the files listed in its state.json.
        return _same_file(location, folder) and not (location / "state.json").exists()
    return any(
        _glob_matches(form(location).split("/"), form(folder / name).split("/"))
        for form in (str, lambda where: os.path.realpath(where.path) if where.is_local else where.uri)
    )


def _glob_matches(pattern: Sequence[str], path: Sequence[str]) -> bool:
    """Return whether a glob would match a file that does not exist yet. Both arguments are paths split at each `/`."""
    if not pattern or not path:
        return not pattern and not path
    if path[0].startswith(".") and not pattern[0].startswith("."):  # Wildcards do not match hidden folders.
        return pattern[0] == "**" and _glob_matches(pattern[1:], path)
    if pattern[0] == "**":
        return len(pattern) == 1 or _glob_matches(pattern[1:], path) or _glob_matches(pattern, path[1:])
    return fnmatchcase(path[0], pattern[0]) and _glob_matches(pattern[1:], path[1:])
