"""Recognise the files of a report folder that has no record of checksums, as release 0.1 wrote them."""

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
_RECEIPTS = {"audit.json": "recipe", "curation.json": "clean"}
"""Where a result holds the name and checksum of another file."""
_LINE_KEYS = {
    "rows.jsonl": {"duplicate_of", "conflict", "leak", "shortcut", "dropped"},
    "predictions.jsonl": {"set", "gold", "label", "probabilities", "hard"},
    "changes.jsonl": {"set", "model", "change", "before", "after"},
    "hard.jsonl": {"id", "premise", "hypothesis", "label"},
}
_LINE_COUNTS: dict[str, tuple[str, Callable[[Any], int]]] = {
    "rows.jsonl": ("curation.json", lambda result: result["n"] + result["skipped"] + result["bad_rows"]),
    "predictions.jsonl": ("evaluation.json", lambda result: sum(own["n"] for own in result["sets"].values())),
    "changes.jsonl": ("comparison.json", lambda result: _changed_rows(result)),
    "hard.jsonl": ("audit.json", lambda result: (result.get("hard") or result["earlier_hard"])["n"]),
}
"""For each file of lines, the result that says how many it has."""
_PAGE = "report.html"
_MOST_BYTES = 1 << 26


def earlier_files(folder: Location) -> dict[str, bool]:
    """The files that show no sign of an edit. Each is True if a checksum in a result proves that it has none."""
    if not folder.is_folder():
        return {}
    results = {name: _object(_start(folder / name)) for name in _RESULT_KEYS}
    found = {name: False for name, keys in _RESULT_KEYS.items() if keys <= results[name].keys()}
    if is_page(_start(folder / _PAGE)):
        found[_PAGE] = False
    for name, (result, count) in _LINE_COUNTS.items():
        with suppress(LookupError, TypeError, AttributeError):  # the result is missing, or is someone else's file
            if count(results[result]) == _count_lines(folder / name, _LINE_KEYS[name]):
                found[name] = False
    for result, key in _RECEIPTS.items():
        with suppress(LookupError, TypeError, AttributeError):
            receipt = results[result][key]
            file = folder / receipt["file"].rpartition("/")[2]
            if file.info().is_file and file.sha256() == receipt["sha256"]:
                found[file.name] = True
    return found


def _changed_rows(comparison: Any) -> int:
    differences = (own.get("difference") for models in comparison["sets"].values() for own in models.values())
    return sum(each["all"]["fixed"] + each["all"]["broken"] for each in differences if each)


def _count_lines(file: Location, keys: set[str]) -> int:
    """The number of lines, or -1 unless all are JSON objects with the same keys, among which are `keys`."""
    if not file.info().is_file:
        return -1
    lines, first = 0, None
    with file.open() as stream:
        for line in io.BufferedReader(stream, 1 << 22):
            own = _object(line).keys()
            first = first or own
            if own != first or not keys <= own:
                return -1
            lines += 1
    return lines


def _object(content: bytes) -> dict[str, Any]:
    try:
        found = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return found if isinstance(found, dict) else {}


def _start(file: Location) -> bytes:
    if not file.info().is_file:
        return b""
    with file.open() as stream:
        return stream.read(min(stream.size(), _MOST_BYTES))
