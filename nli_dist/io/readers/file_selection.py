"""Choosing which files of a folder or a glob make up a set.

A file is left out silently only if it is known not to be data. Any other causes a warning or an error.
"""

import logging
import re
from collections.abc import Sequence

from nli_dist.config.read_options import ReadOptions
from nli_dist.errors import InputError
from nli_dist.io.readers.columns import ColumnRequest
from nli_dist.io.readers.formats import SUFFIXES, UNSUPPORTED, split_name
from nli_dist.io.readers.formats.base import File, ignore_bad_row
from nli_dist.io.storage import Location

logger = logging.getLogger("nli_dist")

_NEVER_DATA = re.compile(
    r"\..*|~\$.*|__macosx|__pycache__|_(success|metadata|common_metadata|started_\d+|committed_\d+)"
    r"|dataset_infos?\.json|thumbs\.db|desktop\.ini",
    re.IGNORECASE,
)
"""The names of the files that operating systems, editors, Spark and `datasets` leave beside data."""
_DOCUMENT = re.compile(
    r"(readme|licen[cs]e|copying|notice|changelog|citation|authors)(\.(txt|md|rst|cff|bib))?", re.IGNORECASE
)
_MAYBE_DOCUMENT = re.compile(r"_|readme|licen[cs]e|dataset_info|(dataset[-_])?metadata\.", re.IGNORECASE)
_OTHER_SUFFIXES = (
    *(".md", ".rst", ".pdf", ".doc", ".docx", ".html", ".bib", ".cff", ".py", ".ipynb", ".r", ".sh", ".yaml", ".yml"),
    *(".toml", ".ini", ".cfg", ".png", ".jpg", ".jpeg", ".gif", ".svg", ".log", ".lock", ".crc", ".md5", ".sha256"),
)
_OWN_FOLDER_MARKS = ("report.html", "run.json", "search.json", "study.json")
"""A folder with one of these files was written by nli-dist: it holds a report, a run, a search or a study."""


def data_files(entries: Sequence[Location]) -> list[Location]:
    """Return the files in a supported format, except documents and metadata."""
    return [entry for entry in entries if _is_data(entry) and not entry.is_folder()]


def unreadable_files(entries: Sequence[Location]) -> list[Location]:
    """Return the files whose suffix is not that of a supported format, a document, a script or a picture."""
    return [
        entry
        for entry in entries
        if not (split_name(entry.name)[1] or entry.name.lower().endswith(_OTHER_SUFFIXES) or entry.is_folder())
        and not (_NEVER_DATA.fullmatch(entry.name) or (_MAYBE_DOCUMENT.match(entry.name) and "." not in entry.name))
        and not _DOCUMENT.fullmatch(entry.name)
    ]


def folders_with_data(entries: Sequence[Location]) -> list[Location]:
    """Return the folders that have a data file at any depth, except hidden ones and those that nli-dist wrote."""
    folders = (entry for entry in entries if not _NEVER_DATA.fullmatch(entry.name) and entry.is_folder())
    return [folder for folder in folders if not _is_output(folder) and any(map(_is_data, _files_under(folder)))]


def check_left_out(spec: str, entries: Sequence[Location], chosen: Sequence[Location], *, is_glob: bool) -> None:
    """Refuse files and folders that were left out but may hold more of the set, and warn of the others."""
    taken = set(chosen)
    rest = [entry for entry in entries if entry not in taken and not _NEVER_DATA.fullmatch(entry.name)]
    if special := next((file for file in chosen if not file.info().is_file), None):
        raise InputError(f"{special} is a broken link, a pipe or a device, so {spec} cannot be read whole.")
    suffixes = chosen[0].name.removeprefix(split_name(chosen[0].name)[0])
    pattern = "" if is_glob else f", as in '{spec.rstrip('/')}/*{suffixes}'"
    if unreadable := unreadable_files(rest):
        raise InputError(
            f"{spec} has files that are in no known format ({', '.join(SUFFIXES)}, or one of these with .gz): "
            f"{listed([file.name for file in unreadable])}. Unpack or rename them if they are data. Otherwise move "
            f"them, or choose the files with a glob that leaves them out{pattern}."
        )
    left_out = []
    for entry in rest:
        if not entry.is_folder():
            if not _DOCUMENT.fullmatch(entry.name) or _holds_rows(entry):
                left_out.append(entry.name)
        elif inside := [file for file in _files_under(entry) if file not in taken]:
            data = [file for file in inside if _is_data(file) or file.name.lower().endswith(UNSUPPORTED)]
            # Spark writes a set as a folder such as a.parquet/.
            if data and not _is_output(entry) and (not is_glob or split_name(entry.name)[1]):
                base = entry.uri.rpartition("/")[0] if is_glob else spec.rstrip("/")
                raise InputError(
                    f"{spec} has the subfolder {entry.name}, with data such as {data[0].name}. To read that too, give "
                    f"'{base}/**/*'. To leave it out, choose the files with a glob{pattern}."
                )
            left_out += [f"{entry.name}/"] if data or not is_glob else []
    if left_out:
        logger.warning("%s: not read as part of the set: %s.", spec, listed(left_out))


def listed(names: Sequence[str]) -> str:
    return ", ".join(names[:8]) + (f" and {len(names) - 8} more" if len(names) > 8 else "")


def _is_output(folder: Location) -> bool:
    return any((folder / mark).exists() for mark in _OWN_FOLDER_MARKS)


def _files_under(folder: Location) -> list[Location]:
    return [
        file
        for file in folder.children(recursive=True)
        if not any(map(_NEVER_DATA.fullmatch, file.uri.removeprefix(f"{folder.uri}/").split("/")))
    ]


def _is_data(file: Location) -> bool:
    suffix = split_name(file.name)[1]
    if not suffix or _NEVER_DATA.fullmatch(file.name) or _DOCUMENT.fullmatch(file.name):
        return False
    if suffix in (".txt", ".json") and _MAYBE_DOCUMENT.match(file.name):  # The name alone does not tell.
        return not file.is_folder() and _holds_rows(file)
    return True


def _holds_rows(location: Location) -> bool:
    """Return whether a text file starts like a table or like rows of JSON, and not like prose or one JSON object."""
    options = ReadOptions()
    file = File(location, location.name, ColumnRequest(options.columns, labelled=False), options, ignore_bad_row)
    with file.binary() as stream:
        start = stream.read(1 << 20).decode(errors="replace").replace("\0", "").lstrip("\ufeff\ufffd \r\n")
    first, second = [*start.splitlines(), "", ""][:2]
    if start.startswith(("{", "[")):
        return bool(re.match(r"\[\s*\{", start)) or (first.startswith('{"') and second.startswith('{"'))
    return bool(second) and any(
        re.search(rf"\S{mark}\S", first) and re.search(mark, second) for mark in ("\t", "[,;|]")
    )
