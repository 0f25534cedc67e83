"""Reading of rows that come as Arrow batches, from Parquet files, Arrow files or tables in memory."""

import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from nli_dist.errors import InputError, first_line
from nli_dist.io.readers.columns import GROUP, Field, holds_json, holds_objects
from nli_dist.io.readers.formats.base import CHUNK_CHARACTERS, CHUNK_ROWS, MAX_ROW, Chunk, File
from nli_dist.io.readers.passages import passages_cell
from nli_dist.io.readers.values import group_text, to_json
from nli_dist.io.sizes import cut, row_bytes


def locate(file: File, schema: pa.Schema) -> dict[str, Field]:
    """Return each role's field in the schema. An optional role is left out if its field is not of a usable type."""
    kinds = list(_fields(schema, file.wanted.depth))
    fields = file.wanted.locate_nested([field for field, _ in kinds], file.name)
    for role, field in list(fields.items()):
        kind = dict(kinds)[field]
        if holds_json(role) or not pa.types.is_nested(kind):
            continue
        if role not in file.wanted.required:
            del fields[role]
        elif pa.types.is_struct(kind):
            raise holds_objects(file.name, role, field, [inner.name for inner in kind])
    return fields


def chunks(
    file: File, schema: pa.Schema, fields: dict[str, Field], batches: Iterable[pa.RecordBatch | pa.Table]
) -> Iterator[Chunk]:
    class_names = {role: _class_names(schema, field) for role, field in fields.items()}
    names = {role: ".".join(field) for role, field in fields.items()}
    picked = (pa.table({role: _pick(batch, field) for role, field in fields.items()}) for batch in batches)
    row = 1
    for part in cut(picked, CHUNK_ROWS, CHUNK_CHARACTERS):
        # A row that is too long is always the last of its part. A character takes up to 4 bytes.
        if row_bytes(part.slice(len(part) - 1))[0] > 4 * MAX_ROW:
            raise file.too_long(row + len(part) - 1)
        table = pa.table({role: _column(file, role, name, part[role]) for role, name in names.items()})
        yield Chunk(file, table, range(row, row + len(part)), names, class_names.get("label"))
        row += len(part)


def _fields(group: Iterable[pa.Field], depth: int, above: Field = ()) -> Iterator[tuple[Field, pa.DataType]]:
    for inner in group:
        yield (*above, inner.name), inner.type
        if depth > 1 and pa.types.is_struct(inner.type):
            yield from _fields(inner.type, depth - 1, (*above, inner.name))


def _pick(batch: pa.RecordBatch | pa.Table, field: Field) -> pa.Array:
    values = batch[field[0]]
    return pc.struct_field(values, list(field[1:])) if len(field) > 1 else values


def _column(file: File, role: str, name: str, values: pa.ChunkedArray) -> pa.Array:
    try:
        if holds_json(role):
            return _json(values, exact=file.rules.exact_numbers)
        if file.wanted.takes_list(role) and pa.types.is_nested(values.type):
            return pa.array([passages_cell(cell or []) for cell in values.to_pylist()], pa.string())
        return _groups(values) if role == GROUP else _text(values)
    except (pa.ArrowException, ValueError, OverflowError) as error:
        if role not in file.wanted.required:
            return pa.repeat("null" if holds_json(role) else "", len(values))
        what = "which cannot be written as JSON" if holds_json(role) else "not text"
        raise InputError(f"{file.name}: the column {name!r} holds {values.type}, {what}: {first_line(error)}") from None


def _text(values: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    text = values.cast(pa.string()).combine_chunks()
    text.validate(full=True)
    return text.fill_null("")


def _groups(values: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_integer(values.type) or pa.types.is_string(values.type):
        return _text(values)
    return pa.array(map(group_text, _python_values(values)), pa.string())


def _json(values: pa.ChunkedArray, *, exact: bool) -> pa.Array:
    if pa.types.is_integer(values.type):
        return values.cast(pa.string()).fill_null("null").combine_chunks()
    if pa.types.is_string(values.type) and not values.null_count:
        text = _text(values)
        if not pc.match_substring_regex(text, r'["\\\x00-\x1f]').true_count:  # No character needs escaping.
            return pc.binary_join_element_wise('"', text, '"', "")
    return pa.array([to_json(value, exact=exact) for value in _python_values(values, exact=exact)], pa.string())


def _python_values(values: pa.ChunkedArray, *, exact: bool = True) -> list[Any]:
    if exact and values.type == pa.time64("ns"):  # Python's times have no nanoseconds.
        values = pc.replace_substring_regex(values.cast(pa.string()), r"\.0{9}$|(\.[0-9]{6})000$", r"\1")
    return values.to_pylist(maps_as_pydicts="lossy")


def _class_names(schema: pa.Schema, field: Field) -> tuple[str, ...] | None:
    """Return the names of a `ClassLabel` column, from the metadata that `datasets` writes."""
    with suppress(KeyError, TypeError, ValueError):
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        for key in field:
            feature = feature[key]
        return tuple(str(name) for name in feature["names"])
    return None
