"""Reading of rows that are JSON objects or Python dicts."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

from nli_dist.io.readers.columns import GROUP, Field, holds_json, holds_objects
from nli_dist.io.readers.formats.base import HEADER_ROWS, MAX_COLUMNS, Chunk, File, Record, chunked
from nli_dist.io.readers.formats.changing_keys import ChangingKeys
from nli_dist.io.readers.passages import passages_cell
from nli_dist.io.readers.values import SURROGATE, Number, group_text, plain_value, to_json

Objects = Iterator[tuple[int, Any]]
"""A stream of rows, each as its number and its decoded value."""


def read(file: File, values: Callable[[File], Objects]) -> Iterator[Chunk]:
    """Yield the rows that `values` gives. It is called more than once, because the first rows decide the columns."""
    inner: dict[Field, dict[str, None]] = {}
    scalars: set[Field] = set()
    for _, row in islice(_objects(file.silent(), values), HEADER_ROWS):
        for field, value in _fields(row, file.wanted.depth):
            keys = inner.setdefault(field, {})
            if isinstance(value, Mapping):
                keys.update(dict.fromkeys(map(str, islice(value, 16))))
            elif value is not None:
                scalars.add(field)
            if len(inner) > MAX_COLUMNS:
                raise file.too_wide()
    fields = file.wanted.locate_nested(list(inner), file.name) if inner else {}
    for role, field in fields.items():
        if role in file.wanted.required and not holds_json(role) and inner[field] and field not in scalars:
            raise holds_objects(file.name, role, field, list(inner[field]))
    names = {role: ".".join(field) for role, field in fields.items()}
    found = _objects(file, values)
    if file.rules.checks_for_losses:
        first_rows = (
            dict(_fields(row, file.wanted.depth)) for _, row in islice(_objects(file.silent(), values), HEADER_ROWS)
        )
        found = _watched(found, ChangingKeys(file, fields, first_rows), file.wanted.depth)
    yield from chunked(file, names, _records(file, fields, found))


def _watched(objects: Objects, keys: ChangingKeys, depth: int) -> Objects:
    """Pass the rows through, while checking that they do not rename a key."""
    last: Any = None
    for number, found in objects:
        present = (found if depth == 1 else dict(_fields(found, depth))).keys()
        if not (keys.is_settled and present == last):  # Nearly every row has the same keys as the one before.
            keys.check(number, dict(_fields(found, depth)))
            last = set(present)
        yield number, found
    keys.finish()


def _objects(file: File, values: Callable[[File], Objects]) -> Objects:
    for number, value in values(file):
        if type(value) is dict or isinstance(value, Mapping):
            yield number, value
        else:
            file.reject(number, 'expected an object, such as {"premise": ..., "hypothesis": ...}.')


def _fields(found: Mapping[Any, Any], depth: int, above: Field = ()) -> Iterator[tuple[Field, Any]]:
    for key, value in found.items():
        field = (*above, str(key))
        yield field, value
        if depth > 1 and isinstance(value, Mapping):
            yield from _fields(value, depth - 1, field)


def _records(file: File, fields: dict[str, Field], objects: Objects) -> Iterator[Record]:
    # This has a fast path, because nearly every cell is ASCII text under a top-level key.
    keys = [(role, field, None if holds_json(role) or len(field) > 1 else field[0]) for role, field in fields.items()]
    for number, found in objects:
        if not keys:
            file.reject(number, "the object has no keys.")
            continue
        try:
            cells = [
                value
                if key and type(value := found.get(key)) is str and value.isascii()
                else _cell(file, role, field, found)
                for role, field, key in keys
            ]
        except ValueError as error:
            label = _at(found, fields["label"]) if "label" in fields else None
            file.reject(number, str(error), str(label) if isinstance(label, str | int) else None)
        else:
            yield number, cells


def _at(value: Any, field: Field) -> Any:
    for key in field:
        if not (type(value) is dict or isinstance(value, Mapping)):
            return None
        value = value[key] if key in value else next((item for name, item in value.items() if str(name) == key), None)
    return value


def _cell(file: File, role: str, field: Field, found: Mapping[Any, Any]) -> str:
    value = _at(found, field)
    try:
        if holds_json(role):
            return to_json(value, exact=file.rules.exact_numbers)
        if file.wanted.takes_list(role) and isinstance(passages := plain_value(value), list):
            value = passages_cell(passages)
        return group_text(value) if role == GROUP else _text(value)
    except ValueError as error:
        if role in file.wanted.required:
            raise ValueError(f"{'.'.join(field)!r} {error}.") from None
        return "null" if holds_json(role) else ""


def _text(value: Any) -> str:
    value = value.spelling if type(value) is Number else plain_value(value)
    if isinstance(value, list | dict):
        raise ValueError(f"holds {'a list' if isinstance(value, list) else 'an object'}, not text")
    if isinstance(value, bool):
        return str(value).lower()
    text = "" if value is None else str(value)
    if SURROGATE.search(text):
        raise ValueError("holds half of a Unicode surrogate pair, which is not text")
    return text
