"""The `--min` option, whose paths name a set, a slice of a set, a suite, or a set of a suite."""

from collections.abc import Collection, Iterable, Sequence

from nli_dist.arguments.sets import InputSet
from nli_dist.config.recipes import is_within
from nli_dist.data.rows import Rows
from nli_dist.errors import InputError, suggestion
from nli_dist.evaluation.score_paths import by_path
from nli_dist.evaluation.scores import SetScores

_SCORES = {*SetScores.model_fields, *SetScores.model_computed_fields}


def full_path(path: str, sets: Collection[str], suites: Collection[str]) -> str:
    """Expand the short form `SET.COLUMN.VALUE` to `SET.slices.COLUMN.VALUE`."""
    names = by_path(dict.fromkeys(sets), dict.fromkeys(suites))
    name = max((name for name in names if is_within(path, name)), key=len, default=None)
    if name is None:
        raise InputError(f"There is no score '{path}'. {suggestion(path.split('.')[0], names)}")
    first, dot, rest = path[len(name) + 1 :].partition(".")
    return f"{name}.slices.{first}.{rest}" if name in sets and dot and first not in _SCORES else path


def load_sliced(
    name: str, dataset: InputSet, labels: Sequence[str], slices: Sequence[str], paths: Iterable[str]
) -> Rows:
    """Load a set, sliced by the columns in `slices` and by the columns that `paths` name."""
    slices, prefix = list(slices), f"{name}.slices."
    for rest in (path.removeprefix(prefix) for path in paths if path.startswith(prefix)):
        if not any(rest.startswith(f"{column}.") for column in slices):
            slices.append(_column(dataset, labels, slices, rest.split(".")))
    return dataset.load(labels, slices)


def _column(dataset: InputSet, labels: Sequence[str], slices: list[str], parts: list[str]) -> str:
    """Return the shortest start of `parts` that names a column of the set. A column's name may itself contain dots."""
    errors = []
    for column in (".".join(parts[:count]) for count in range(1, max(len(parts), 2))):
        try:
            dataset.load(labels, [*slices, column])
        except InputError as error:
            errors.append(error)
        else:
            return column
    raise errors[0]
