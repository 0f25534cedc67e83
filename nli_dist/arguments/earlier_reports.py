"""Recognising the files of a report that release 0.1 wrote. Its folders have no record of checksums."""

import io
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from nli_dist.io.storage import Location
from nli_dist.reports.page import is_page

_RESULT_KEYS = {
    "audit.json": {"findings", "majority", "leakage"},
    "curation.json": {"findings", "flagged", "dropped"},
    "evaluation.json": {"method", "debias", "sets"},
    "comparison.json": {"models", "sets"},
}
_CHECKSUM_KEYS = {"audit.json": "recipe", "curation.json": "clean"}
"""For each result file, this is the key that holds the name and the checksum of another file."""
_LINE_KEYS = {
    "rows.jsonl": {"duplicate_of", "conflict", "leak", "shortcut", "dropped"},
    "predictions.jsonl": {"set", "gold", "label", "probabilities", "hard"},
    "changes.jsonl": {"set", "model", "change", "before", "after"},
    "hard.jsonl": {"id", "premise", "hypothesis", "label"},
}
_LINE_COUNTS: dict[str, tuple[str, Callable[[Any], int]]] = {
    "rows.jsonl": ("curation.json", lambda result: result["n"] + result["skipped"] + result["bad_rows"]),
    "predictions.jsonl": ("evaluation.json", lambda result: sum(each["n"] for each in result["sets"].values())),
    "changes.jsonl": ("comparison.json", lambda result: _changed_rows(result)),
    "hard.jsonl": ("audit.json", lambda result: (result.get("hard") or result["earlier_hard"])["n"]),
}
"""For each JSON Lines file, this is the result file that gives its number of lines, and a function that finds the number."""
_PAGE = "report.html"
_MAX_BYTES = 1 << 26


def earlier_files(folder: Location) -> dict[str, bool]:
    """Return the report's files that show no sign of an edit. A file maps to True if a checksum proves that it has none."""
    if not folder.is_folder():
        return {}
    results = {name: _json_object(_read_start(folder / name)) for name in _RESULT_KEYS}
    files = {name: False for name, keys in _RESULT_KEYS.items() if keys <= results[name].keys()}
    if is_page(_read_start(folder / _PAGE)):
        files[_PAGE] = False
    for name, (result, count) in _LINE_COUNTS.items():
        with suppress(LookupError, TypeError, AttributeError):  # The result is missing, or nli-dist did not write it.
            if count(results[result]) == _count_lines(folder / name, _LINE_KEYS[name]):
                files[name] = False
    for result, key in _CHECKSUM_KEYS.items():
        with suppress(LookupError, TypeError, AttributeError):
            receipt = results[result][key]
            file = folder / receipt["file"].rpartition("/")[2]
            if file.info().is_file and file.sha256() == receipt["sha256"]:
                files[file.name] = True
    return files


def _changed_rows(comparison: Any) -> int:
    differences = (scores.get("difference") for models in comparison["sets"].values() for scores in models.values())
    return sum(each["all"]["fixed"] + each["all"]["broken"] for each in differences if each)


def _count_lines(file: Location, keys: set[str]) -> int:
    """Return the number of lines, or -1 unless all lines are JSON objects with the same keys, which include `keys`."""
    if not file.info().is_file:
        return -1
    lines, first = 0, None
    with file.open() as stream:
        for line in io.BufferedReader(stream, 1 << 22):
            line_keys = _json_object(line).keys()
            first = first or line_keys
            if line_keys != first or not keys <= line_keys:
                return -1
            lines += 1
    return lines


def _json_object(content: bytes) -> dict[str, Any]:
    try:
        value = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _read_start(file: Location) -> bytes:
    if not file.info().is_file:
        return b""
    with file.open() as stream:
        return stream.read(min(stream.size(), _MAX_BYTES))
