"""`--min`: the slices that its paths name, and whether each path exists."""

from collections.abc import Collection, Iterable, Sequence

from nli_dist.arguments.sets import GivenSet
from nli_dist.config.recipes import is_within
from nli_dist.data.rows import Rows
from nli_dist.errors import InputError, suggestion
from nli_dist.evaluation.scores import SetScores

_SCORES = {*SetScores.model_fields, *SetScores.model_computed_fields}


def full_path(path: str, sets: Collection[str]) -> str:
    """`SET.COLUMN.VALUE` is short for `SET.slices.COLUMN.VALUE`."""
    name = max((name for name in sets if is_within(path, name)), key=len, default=None)
    if name is None:
        raise InputError(f"There is no score '{path}'. {suggestion(path.split('.')[0], sets)}")
    first, dot, rest = path[len(name) + 1 :].partition(".")
    return f"{name}.slices.{first}.{rest}" if dot and first not in _SCORES else path


def load_sliced(name: str, given: GivenSet, labels: Sequence[str], slices: Sequence[str], paths: Iterable[str]) -> Rows:
    """The set, sliced by `slices` and by the columns that `paths` name. A column's name may itself have dots."""
    slices, prefix = list(slices), f"{name}.slices."
    for rest in (path.removeprefix(prefix) for path in paths if path.startswith(prefix)):
        if not any(rest.startswith(f"{column}.") for column in slices):
            slices.append(_column(given, labels, slices, rest.split(".")))
    return given.load(labels, slices)


def _column(given: GivenSet, labels: Sequence[str], slices: list[str], parts: list[str]) -> str:
    errors = []
    for column in (".".join(parts[:count]) for count in range(1, max(len(parts), 2))):
        try:
            given.load(labels, [*slices, column])
        except InputError as error:
            errors.append(error)
        else:
            return column
    raise errors[0]
