"""The folder that a command's page and files go to. Without one, nothing is written or drawn.

A command replaces its own earlier report there, and no other file.
"""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from nli_dist.data.formats import split_name
from nli_dist.data.sources import Source, is_hub
from nli_dist.errors import InputError
from nli_dist.reports.page import Page, is_page
from nli_dist.reports.text import json_text
from nli_dist.storage import S3, Location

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
"""The files that mark another command's folder."""
_KEYS = {
    "audit.json": {"findings", "majority", "leakage"},
    "curation.json": {"findings", "flagged", "dropped"},
    "rows.jsonl": {"duplicate_of", "conflict", "leak", "shortcut", "dropped"},
    "evaluation.json": {"method", "debias", "sets"},
    "comparison.json": {"models", "sets"},
    "predictions.jsonl": {"set", "gold", "label", "probabilities", "hard"},
    "changes.jsonl": {"set", "model", "change", "before", "after"},
}
"""The keys by which a report's file, or its first line, is known."""
_MOST_BYTES = 1 << 26


@dataclass(frozen=True)
class Output:
    folder: Location | None

    @staticmethod
    def at(
        out: str | os.PathLike[str] | None, names: Sequence[str], data: Iterable[Source], models: Iterable[object] = ()
    ) -> "Output":
        """Check that a page and the files `names` can go to `out`, for a command that reads `data` and `models`."""
        if out is None:
            return Output(None)
        folder = Location.of(out)
        if problem := next(_problems(folder, [*names, PAGE], data, models), None):
            raise InputError(f"{problem} Choose another --out.")
        return Output(folder)

    @contextmanager
    def lines(self, name: str) -> Iterator[Callable[[Iterable[Any]], object]]:
        """Gives a function that adds records to a JSON Lines file."""
        if self.folder is None:
            yield lambda records: None
            return
        with (self.folder / name).writer() as file:
            yield lambda records: file.write(
                "".join(json_text(record, ensure_ascii=False) + "\n" for record in records).encode()
            )

    def receipt(self, name: str) -> dict[str, str]:
        """For the result to record of a file that users may edit, so that a later report replaces it only if they did not."""
        assert self.folder is not None
        return {"file": str(self.folder / name), "sha256": (self.folder / name).sha256()}

    def may_write(self, name: str) -> bool:
        return self.folder is not None and (not (self.folder / name).exists() or _is_report(self.folder, name))

    def finish(self, name: str, result: dict[str, Any], page: Callable[[], Page]) -> None:
        if self.folder is None:
            return
        if name == "audit.json" and "hard" not in result and (earlier := _recorded_hard(self.folder)):
            result = result | {"earlier_hard": earlier}
        (self.folder / name).write((json_text(result, indent=2, ensure_ascii=False) + "\n").encode())
        (self.folder / PAGE).write(page().html())


def _problems(
    folder: Location, names: Sequence[str], data: Iterable[Source], models: Iterable[object]
) -> Iterator[str]:
    if folder.exists() and not folder.is_folder():
        yield f"{folder} is a file."
    for marks, owner in _OWNERS.items():
        if all((folder / mark).exists() for mark in marks):
            yield f"{folder} is {owner}'s folder."
    for model in models:
        if isinstance(model, str | os.PathLike) and "://" not in str(model).removeprefix(S3):
            where = Location.of(model)
            if _same(folder, where) or _same(folder, where / "model"):
                yield f"{folder} is the folder of the model {model}."
    for source in data:
        for name in names:
            if (folder / name).exists() and any(_same(folder / name, file) for file in source.files):
                yield f"{folder / name} is read as {source.spec}, and would be written over."
            if _would_join(source, folder, name):
                yield f"{folder / name} would become part of the set {source.spec}."
    for name in names:
        if (folder / name).exists() and not _is_report(folder, name):
            yield f"{folder / name} is not from an earlier report, or was edited since, and would be written over."


def _same(one: Location, other: Location) -> bool:
    """Through symbolic and hard links too."""
    if one.is_local and other.is_local and one.exists() and other.exists():
        return os.path.samefile(one.path, other.path)  # noqa: PTH121
    return one == other


def _would_join(source: Source, folder: Location, name: str) -> bool:
    """Whether the set is a folder or a glob that would take in a new file."""
    if not source.files or is_hub(source.spec) or not split_name(name)[1]:
        return False
    given = Location.of(source.spec)
    if given.exists():  # a saved `datasets` folder lists its own files
        return _same(given, folder) and not (given / "state.json").exists()
    return any(
        _matches(form(given).split("/"), form(folder / name).split("/"))
        for form in (str, lambda where: os.path.realpath(where.path) if where.is_local else where.uri)
    )


def _matches(pattern: Sequence[str], path: Sequence[str]) -> bool:
    """As `glob` would, for a file that is not there yet."""
    if not pattern or not path:
        return not pattern and not path
    if path[0].startswith(".") and not pattern[0].startswith("."):  # wildcards pass over hidden folders
        return pattern[0] == "**" and _matches(pattern[1:], path)
    if pattern[0] == "**":
        return len(pattern) == 1 or _matches(pattern[1:], path) or _matches(pattern, path[1:])
    return fnmatchcase(path[0], pattern[0]) and _matches(pattern[1:], path[1:])


def _is_report(folder: Location, name: str) -> bool:
    file = folder / name
    if not file.info().is_file:
        return False
    if not file.info().size:
        return True
    if name == RECIPE or name.startswith(CLEAN):
        result, key = (folder / "audit.json", "recipe") if name == RECIPE else (folder / "curation.json", "clean")
        receipt = _record(result).get(key) if result.exists() else None
        return isinstance(receipt, dict) and receipt.get("sha256") == file.sha256()
    if name == PAGE:
        return is_page(_start(file))
    if name == HARD:  # its lines look like anyone's data, so it is known by the audit's count of them
        with file.open() as stream:
            lines = sum(block.count(b"\n") for block in iter(lambda: stream.read(1 << 22), b""))
        return lines == _recorded_hard(folder).get("n")
    return _KEYS[name] <= _record(file).keys()


def _recorded_hard(folder: Location) -> dict[str, Any]:
    """What the folder's audit says of the `hard.jsonl` beside it, which may be an earlier audit's."""
    audit = _record(folder / "audit.json") if (folder / HARD).exists() and (folder / "audit.json").exists() else {}
    found = audit.get("hard") or audit.get("earlier_hard")
    return found if isinstance(found, dict) else {}


def _record(file: Location) -> dict[str, Any]:
    """A JSON file's object, or that on the first line of JSON Lines. Empty if there is none."""
    content = _start(file)
    try:
        found = json.loads(content.partition(b"\n")[0] if file.name.endswith(".jsonl") else content)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _start(file: Location) -> bytes:
    with file.open() as stream:
        return stream.read(min(stream.size(), _MOST_BYTES))
