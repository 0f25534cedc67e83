"""Finding the files of a suite: a folder in which each data file is a separate set."""

import logging
from collections import Counter

from nli_dist.errors import InputError
from nli_dist.io.readers.file_selection import data_files, folders_with_data, listed, unreadable_files
from nli_dist.io.readers.formats import SUFFIXES, UNSUPPORTED, split_name
from nli_dist.io.readers.sources import Source, folder_entries, readable
from nli_dist.io.storage import Location

logger = logging.getLogger("nli_dist")

MAX_SETS = 100


def resolve_suite(spec: str) -> Source:
    """Return a suite's folder with its data files. A warning names anything else in it that may be data."""
    if not spec.strip():
        raise InputError("The suite's path is empty. Give a folder that has a file for each set.")
    folder = Location.of(spec)
    with readable(spec):
        if not folder.is_folder():
            problem = "is not a folder" if folder.exists() else "does not exist"
            raise InputError(f"The suite {spec} {problem}. Give a folder that has a file for each set.")
        entries = folder_entries(folder)
        files, others = data_files(entries), [file.name for file in unreadable_files(entries)]
        if len(files) > MAX_SETS:
            raise InputError(f"The suite {spec} has {len(files):,} data files. The limit is {MAX_SETS} sets.")
        if special := next((file for file in files if not file.info().is_file), None):
            raise InputError(f"{special} is a broken link, a pipe or a device, so {spec} cannot be read whole.")
        left_out = [*others, *(f"{each.name}/" for each in folders_with_data(entries))]
    if unsupported := [name for name in others if name.lower().endswith(UNSUPPORTED)]:
        raise InputError(
            f"The suite {spec} has files whose format is not supported: {listed(unsupported)}. Unpack them, save them "
            "as CSV, JSON Lines, xlsx or Parquet, or move them away."
        )
    if not files:
        hint = (
            f" It has {listed(left_out)}, but only a file that lies in the folder itself is a set." if left_out else ""
        )
        raise InputError(f"The suite {spec} has no data files ({', '.join(SUFFIXES)}).{hint}")
    if left_out:
        logger.warning("%s: not read as part of the suite: %s.", spec, listed(left_out))
    return Source(spec, folder.name, tuple(files))


def suite_sets(suite: Source) -> dict[str, Source]:
    """Return a suite's sets, each named after its file. The suffix is kept only if two files differ in nothing else."""
    stems = [split_name(file.name)[0] for file in suite.files]
    uses = Counter([*stems, *(file.name for file in suite.files)])
    return {
        stem if uses[stem] == 1 else file.name: Source(f"{suite.spec.rstrip('/')}/{file.name}", stem, (file,))
        for stem, file in zip(stems, suite.files, strict=True)
    }
