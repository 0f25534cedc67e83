"""The files of a local set or suite that a job needs, and the checks of its rows before they are uploaded."""

import os
from collections import deque
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from nli_dist.cluster.large_sets import LEAST_BYTES
from nli_dist.config.named_sets import NamedSet, TrainingSet, as_named_set
from nli_dist.config.schema import VALIDATION, Config, DataSection
from nli_dist.errors import InputError
from nli_dist.io.local_cache import local_cache
from nli_dist.io.readers.columns import NoLabelColumn
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import Source, resolve
from nli_dist.io.readers.suites import resolve_suite
from nli_dist.io.storage import Location
from nli_dist.methods.factory import keeps_unlabelled_rows
from nli_dist.run.sets import SetReader

_DATASET_FILES = ("state.json", "dataset_info.json")
"""These files mark a folder that `datasets` saved, and list its shards."""
_TABLES_TO_CHECK = 25  # A table has up to 8,192 rows.


def set_files(spec: str) -> tuple[dict[str, Location], str, str]:
    """Return a set's files by their paths in an upload, the path of the set there, and a glob to append to that.

    The names of the files and of their folder are kept, because they choose the format, the order and the set's name.
    """
    place, files = Location.of(spec), list(resolve(spec).files)
    if place.info().is_file:
        return {place.name: place}, place.name, ""
    is_glob = not place.is_folder()
    if not is_glob and all((place / name).exists() for name in _DATASET_FILES):
        files += [place / name for name in _DATASET_FILES]
    folder = Path(os.path.commonpath([Path(file.path).parent for file in files]) if is_glob else place.path)
    paths = [os.path.relpath(file.path, folder) for file in files]
    if any("/." in f"/{path}" for path in paths) or (is_glob and paths != sorted(paths)):
        raise InputError(f"{spec} has files that are hidden, or that it reaches through '..'. Copy them to one folder.")
    top = folder.name or "data"
    return {f"{top}/{path}": file for path, file in zip(paths, files, strict=True)}, top, "/**/*" if is_glob else ""


def suite_files(spec: str) -> tuple[dict[str, Location], str, str]:
    """Return for a suite what `set_files` returns for a set."""
    suite = resolve_suite(spec)
    top = suite.name or "data"
    return {f"{top}/{file.name}": file for file in suite.files}, top, ""


def check_rows(configs: Iterable[Config], paths: Collection[str], suites: Collection[str]) -> None:
    """Read the sets in `paths` as these runs will, so that a wrong column or label is refused before any upload.

    If all of a run's sets are local and small, they get every check. Otherwise the first rows of each are read. The
    folders in `suites` are always read in full.
    """
    sources = {path: resolve(path) for path in paths}
    readings = {
        (
            config.data.model_dump_json(),
            keeps_unlabelled_rows(config),
            config.train.init_from,
        ): config
        for config in configs
    }
    for (_, unlabelled, init_from), config in readings.items():
        data = _with_only_suites(config.data, suites)
        scored = [*data.test.values(), *([] if isinstance(data.validation, int | None) else [data.validation])]
        entries = [*data.training_sets, *map(as_named_set, scored)]
        local = [entry for entry in entries if entry.path in sources]
        size = sum(file.info().size for entry in local for file in sources[entry.path].files)
        if local == entries and size < LEAST_BYTES and init_from is None:  # An initial model would decide the labels.
            with local_cache().temporary() as cache:
                SetReader(data, sources, cache, with_unlabelled=unlabelled).read([], None, None)
        else:
            if data.all_suites:
                with local_cache().temporary() as cache:
                    SetReader(data, sources, cache).suites()
            for entry in local:
                _check_start(sources[entry.path], entry, config, unlabelled and isinstance(entry, TrainingSet))


def _with_only_suites(data: DataSection, paths: Collection[str]) -> DataSection:
    """Return the settings without the suites that are somewhere else, such as in a bucket."""
    kept = {name: entry for name, entry in data.all_suites.items() if entry.path in paths}
    return data.model_copy(update={"validation_suite": kept.pop(VALIDATION, None), "suites": kept})


def _check_start(source: Source, entry: NamedSet, config: Config, unlabelled: bool) -> None:
    options = entry.over(config.data.reading)
    if not isinstance(entry, TrainingSet):
        options = options.without("weight", "id")
    with suppress(*([NoLabelColumn] if unlabelled else [])):
        reader = PairReader(source, options, quiet=True, bounded=True, with_unlabelled=unlabelled)
        deque(islice(reader, _TABLES_TO_CHECK), maxlen=0)
