"""The `--suite` arguments of a command."""

import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from nli_dist.arguments.scoring import warn_of_language
from nli_dist.arguments.sets import InputSet, Reading, Sets, is_one_set, named_sets, split_set_name
from nli_dist.config.read_options import ReadOptions
from nli_dist.data.suites import Suite, check_suite_labels, load_suite
from nli_dist.errors import InputError
from nli_dist.inference.classifier import Classifier
from nli_dist.io.readers.suites import resolve_suite
from nli_dist.io.storage import Location
from nli_dist.wording import argument

OneSuite = str | os.PathLike[str] | Mapping[str, Any]
"""One suite is a folder, or a mapping with the folder under `path` and reading settings for that suite alone."""
Suites = OneSuite | Iterable[OneSuite] | Mapping[str, OneSuite]


def sets_and_suites(
    data: Sets | None, suites: Suites | None, reading: Reading, columns: Sequence[str] = ()
) -> tuple[dict[str, InputSet], dict[str, InputSet]]:
    """Return a command's sets and its suites, by name. `columns` are those that it slices by or keeps."""
    sets = named_sets(() if data is None else data, reading)
    folders = _named_suites(() if suites is None else suites, reading)
    if not (sets or folders):
        raise InputError(f"Name at least one set to score, or a suite with {argument('--suite', 'DIR')}.")
    if columns and not sets:
        raise InputError(f"A suite cannot slice by or keep the column {columns[0]!r}. Name its file as a set too.")
    return sets, folders


def load_suites(
    folders: Mapping[str, InputSet], models: Mapping[str, Classifier], setting: str | None = None
) -> dict[str, Suite]:
    """Read the suites, after checking that each model can be scored on them. `setting` renames a model's labels."""
    for key, model in models.items() if folders else ():
        check_suite_labels(model.labels, key, setting or argument("--model-labels", {"A": "B"}))
    mappings = [mapping for model in models.values() for mapping in model.label_mappings]
    suites = {name: load_suite(each.source, each.options, each.cache, mappings) for name, each in folders.items()}
    for name, suite in suites.items():
        for set_name, rows in suite.items():
            warn_of_language(f"{name}/{set_name}", rows, models)
    return suites


def _named_suites(suites: Suites, reading: Reading) -> dict[str, InputSet]:
    """Return the suites by name. A name is the mapping's key, the NAME in `NAME=DIR`, or else the folder's name.

    Folders with the same name are told apart by their parents, as `transfer/dev` and `documents/dev` are.
    """
    if isinstance(suites, Mapping) and not (is_one_set(suites) or suites.keys() == {"path"}):
        return {str(name): _parse(each, reading) for name, each in suites.items()}
    is_one = isinstance(suites, str | os.PathLike | Mapping) or not isinstance(suites, Iterable)
    listed: Any = [suites] if is_one else suites
    given = [(name, _parse(each, reading)) for name, each in map(split_set_name, listed)]
    uses, named = Counter(name or each.source.name for name, each in given), dict[str, InputSet]()
    for name, each in given:
        with_parent = "/".join(Location.of(each.source.spec).uri.split("/")[-2:])
        key = name or (each.source.name if uses[each.source.name] == 1 else with_parent)
        if key in named:
            raise InputError(f"Two suites are named '{key}'. Name each yourself, as NAME=DIR.")
        named[key] = each
    return named


def _parse(suite: Any, reading: Reading) -> InputSet:
    """Return a suite's folder with all of its files, and the settings for reading them."""
    settings = dict(suite) if isinstance(suite, Mapping) else {"path": suite}
    if not isinstance(path := settings.pop("path", None), str | os.PathLike):
        raise InputError("A suite is the path of a folder, or a mapping that has such a path under the key `path`.")
    source = resolve_suite(os.fspath(path))
    options = ReadOptions.parse(settings).over(ReadOptions.parse(reading or {})).without("weight")
    return InputSet(source, options, source.stamps())
