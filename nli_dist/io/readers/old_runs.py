"""How the sets of runs of formats 1 and 2 are read.

A run must resume with the rows that it began with, so such a run's sets are read as its release read them.
"""

import re
from collections.abc import Sequence

from nli_dist.io.readers.formats import split_name
from nli_dist.io.readers.formats.base import ReadingRules
from nli_dist.io.storage import Location

_NOT_DATA = re.compile(r"[._]|~\$|(readme|licen[cs]e|dataset_infos?)\b", re.IGNORECASE)


def reading_rules(run_format: int) -> ReadingRules:
    """Return the rules by which a run of this format reads its sets."""
    if run_format >= 3:
        return ReadingRules()
    return ReadingRules(
        label_synonyms=run_format == 2,
        strict_file_selection=False,
        checks_for_losses=False,
        exact_numbers=False,
        displayed_cells=False,
        scitail_in_fingerprint=False,
    )


def folder_files(folder: Location) -> list[Location]:
    """Return the files of a folder that an old run reads."""
    return [entry for entry in folder.children() if _is_data(entry) and not entry.is_folder()]


def glob_files(matches: Sequence[Location]) -> list[Location]:
    """Return the matches of a glob that an old run reads. If no file looks like data, it reads all the files."""
    files = [match for match in matches if match.info().is_file]
    return [file for file in files if _is_data(file)] or files


def _is_data(file: Location) -> bool:
    return bool(split_name(file.name)[1]) and not _NOT_DATA.match(file.name)
