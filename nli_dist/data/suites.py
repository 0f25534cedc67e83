"""A suite's rows. Each of its sets is scored as entailed or not, so it needs rows of both kinds."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace

from nli_dist.config.read_options import ReadOptions
from nli_dist.data.rows import Rows, load_rows
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache, digest
from nli_dist.io.readers import file_selection
from nli_dist.io.readers.columns import GROUP, MissingColumn, NoNamedColumn
from nli_dist.io.readers.sources import Source
from nli_dist.io.readers.suites import suite_sets
from nli_dist.io.readers.trained_labels import LabelMappings, with_trained_labels
from nli_dist.labels import NLI, NOT_ENTAILMENT, is_nli, listed

logger = logging.getLogger("nli_dist")

Suite = Mapping[str, Rows]
"""A suite's sets, by their names."""


def load_suite(source: Source, options: ReadOptions, cache: Cache, mappings: LabelMappings = ()) -> Suite:
    """Read and check each set of the folder that `resolve_suite` returned.

    The files of a suite come from many places. So a column that `options` names is used in the files that have it, and
    the other files are read with the usual names. `mappings` are those that the scored models were trained with.
    """
    lacking: dict[str, list[str]] = {}

    def load(name: str, file: Source, used: ReadOptions) -> Rows:
        try:
            rows = load_rows(file, with_trained_labels(file, used, NLI, mappings), cache, allowed=NLI)
        except (MissingColumn, NoNamedColumn) as error:
            role = error.role if isinstance(error, NoNamedColumn) else GROUP
            if getattr(used.columns, role) is None:
                raise
            lacking.setdefault(role, []).append(name)
            return load(name, file, used.without(role))
        if absent := absent_class(rows):
            raise InputError(
                f"{file.spec} has no row that is {absent}, so it has no balanced accuracy. Move it out of the suite, "
                "and score it as an ordinary set."
            )
        return replace(rows, fingerprint=digest(rows.fingerprint, used.model_dump(mode="json", exclude_defaults=True)))

    suite = {name: load(name, file, options) for name, file in suite_sets(source).items()}
    for role, names in lacking.items():
        column, sets = getattr(options.columns, role), file_selection.listed(names)
        logger.warning("%s: there is no column %r in %s, so the default %s is used.", source.spec, column, sets, role)
    return suite


def class_counts(rows: Rows) -> dict[str, int]:
    """Return the numbers of rows that are entailed and that are not, in that order."""
    entailed = rows.label_counts.get("entailment", 0)
    return {"entailment": entailed, NOT_ENTAILMENT: len(rows) - entailed}


def absent_class(rows: Rows) -> str | None:
    """Return "entailed" or "not entailed" if the set has no such row, and otherwise None."""
    counts = zip(("entailed", "not entailed"), class_counts(rows).values(), strict=True)
    return next((name for name, count in counts if not count), None)


def suite_fingerprint(suite: Suite) -> str:
    return digest({name: rows.fingerprint for name, rows in suite.items()})


def check_suite_labels(labels: Sequence[str], owner: str, setting: str) -> None:
    """Refuse a model that cannot say whether a pair is entailed. `setting` is the way to rename its labels."""
    if not is_nli(labels):
        raise InputError(
            f"A suite is scored as entailed or not, but the labels of {owner} are {listed(labels)}. They must be "
            f"entailment, and any of neutral, contradiction and non-entailment. Rename them with {setting}."
        )
