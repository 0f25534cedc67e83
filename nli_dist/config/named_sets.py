"""The ways to name a data set in a recipe: by its path, or by a mapping with a path and reading options."""

from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, Tag, model_serializer, model_validator

from nli_dist.config.fields import AtLeastOne, Positive, Text
from nli_dist.config.read_options import ReadOptions

MAX_REPEAT = 1000
MAX_TRAINING_SETS = 100


class NamedSet(ReadOptions):
    """A data set with reading options. An option that is not set here comes from the run or the command."""

    path: Text
    """Where the set is: a file, a folder, a glob, a URI in a bucket, or a Hub dataset such as `snli:train`."""

    @model_serializer
    def _dump_set_fields(self) -> dict[str, Any]:
        """Write only the options that were set. Written defaults would override the run's options when read again."""
        values = {name: getattr(self, name) for name in ("path", *sorted(self.model_fields_set))}
        if "columns" in values:
            values["columns"] = self.columns.model_dump(exclude_unset=True)
        return values


class TrainingSet(NamedSet):
    """A training set, which may be repeated or subsampled."""

    repeat: Annotated[Positive, Field(le=MAX_REPEAT)] = 1.0
    """How many times each row of a training set appears in an epoch, up to 1,000. A fraction takes that share of the
    rows, and the same rows in every epoch."""
    rows: AtLeastOne | None = None
    """How many rows of a training set an epoch has, in place of `repeat`. They are a seeded sample of a larger set,
    and a smaller set is repeated."""

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        if self.rows is not None and self.repeat != 1:
            raise ValueError("give a training set either `rows` or `repeat`, not both.")
        return self


def _form(value: Any) -> str:
    """Tell pydantic which form the user meant, so that it reports the errors of that form only."""
    if isinstance(value, dict | NamedSet):
        return "<mapping>"
    return "<list>" if isinstance(value, list | tuple) else "<path>"


def _number_or_form(value: Any) -> str:
    is_number = isinstance(value, int | float) or (isinstance(value, str) and value.isdecimal())
    return "<rows>" if is_number else _form(value)


def _either(function: Any) -> Discriminator:
    return Discriminator(function, custom_error_type="set", custom_error_message="one set: a path, or {path: ...}")


_Path = Annotated[Text, Tag("<path>")]
_Named = Annotated[NamedSet, Tag("<mapping>")]
_Repeated = Annotated[TrainingSet, Tag("<mapping>")]
_Several = Annotated[
    tuple[Annotated[_Path | _Repeated, _either(_form)], ...],
    Field(min_length=1, max_length=MAX_TRAINING_SETS),
    Tag("<list>"),
]

OneSet = Annotated[_Path | _Named, _either(_form)]
"""A path, or a mapping with a path."""
SetOrRows = Annotated[Annotated[int, Field(ge=1), Tag("<rows>")] | _Path | _Named, _either(_number_or_form)]
"""One set, or a number of training rows to hold out."""
TrainingSets = Annotated[_Path | _Repeated | _Several, _either(_form)]
"""One training set, or a list of them."""


def as_named_set(value: str | NamedSet) -> NamedSet:
    return NamedSet(path=value) if isinstance(value, str) else value
