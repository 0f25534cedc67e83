"""How a recipe names a set: by its path, or by a mapping with the path and the set's own reading settings."""

from typing import Annotated, Any

from pydantic import Discriminator, Field, Tag, model_serializer

from nli_dist.config.fields import Positive, Text
from nli_dist.config.read_options import ReadOptions

MAX_REPEAT = 1000
MAX_TRAINING_SETS = 100


class NamedSet(ReadOptions):
    """A set with its own reading settings. Those that it leaves out are the run's, or the command's."""

    path: Text

    @model_serializer
    def _as_given(self) -> dict[str, Any]:
        """Defaults are not written out, or they would override the run's settings when they are read again."""
        given = {name: getattr(self, name) for name in ("path", *sorted(self.model_fields_set))}
        return given | ({"columns": self.columns.model_dump(exclude_unset=True)} if "columns" in given else {})


class TrainingSet(NamedSet):
    repeat: Annotated[Positive, Field(le=MAX_REPEAT)] = 1.0
    """Times in an epoch. A fraction takes that share of the rows, the same ones in every epoch."""


def _form(value: Any) -> str:
    """Tells pydantic which form was meant, so that it reports the errors of that form alone."""
    if isinstance(value, dict | NamedSet):
        return "<mapping>"
    return "<list>" if isinstance(value, list | tuple) else "<path>"


def _number_or_form(value: Any) -> str:
    is_number = isinstance(value, int | float) or (isinstance(value, str) and value.isdecimal())
    return "<rows>" if is_number else _form(value)


def _either(function: Any) -> Discriminator:
    return Discriminator(
        function, custom_error_type="set", custom_error_message="Input should be one set: a path, or {path: ...}"
    )


_Path = Annotated[Text, Tag("<path>")]
_Named = Annotated[NamedSet, Tag("<mapping>")]
_Repeated = Annotated[TrainingSet, Tag("<mapping>")]
_Several = Annotated[
    tuple[Annotated[_Path | _Repeated, _either(_form)], ...],
    Field(min_length=1, max_length=MAX_TRAINING_SETS),
    Tag("<list>"),
]

OneSet = Annotated[_Path | _Named, _either(_form)]
SetOrRows = Annotated[Annotated[int, Field(ge=1), Tag("<rows>")] | _Path | _Named, _either(_number_or_form)]
TrainingSets = Annotated[_Path | _Repeated | _Several, _either(_form)]


def as_set(given: str | NamedSet) -> NamedSet:
    return NamedSet(path=given) if isinstance(given, str) else given
