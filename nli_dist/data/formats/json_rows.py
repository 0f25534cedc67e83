"""JSON Lines, and a JSON array of objects."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import ijson

from nli_dist.data.formats.base import HEADER_ROWS, MAX_ROW, Chunk, File, Record, chunked
from nli_dist.errors import InputError, first_line

Objects = Iterator[tuple[int, Any]]

# A number keeps its spelling, and the NaN that Python writes for a missing value is one.
_decode = json.JSONDecoder(parse_float=str, parse_constant=lambda _: None).decode
_SURROGATE = re.compile("[\ud800-\udfff]")


def read_lines(file: File) -> Iterator[Chunk]:
    return _chunks(file, _lines(file))


def read_array(file: File) -> Iterator[Chunk]:
    return _chunks(file, _items(file))


def _lines(file: File) -> Objects:
    for number, line in file.lines():
        line = line.strip().lstrip("\ufeff")  # files joined with cat keep their byte-order marks
        if line == "{":
            raise InputError(
                f"{file.at(number)}: an object spans several lines. Write one object a line, or one array of objects."
            )
        if not line:
            continue
        try:
            value = _decode(line)
        except json.JSONDecodeError as error:
            file.reject(number, f"not valid JSON (column {error.colno}: {error.msg.removesuffix(' at')}).")
        except (ValueError, RecursionError) as error:
            file.reject(number, f"the JSON cannot be read ({first_line(error)}).")
        else:
            yield number, value


def _items(file: File) -> Objects:
    items = ijson.sendable_list()
    parser = ijson.items_coro(items, "item")
    number = pending = 0
    with file.text() as text:
        try:
            while block := text.read(1 << 16):
                parser.send(block.encode())
                pending = 0 if items else pending + len(block)
                if pending > MAX_ROW:
                    raise file.too_long(number + 1)
                yield from enumerate(items, number + 1)
                number += len(items)
                items.clear()
            parser.close()
        except ijson.JSONError as error:
            raise InputError(f"{file.at(number + len(items) + 1)}: not valid JSON ({first_line(error)}).") from None


def _chunks(file: File, values: Objects) -> Iterator[Chunk]:
    objects = _objects(file, values)
    first = list(islice(objects, HEADER_ROWS))
    if not first:
        return
    header = list(dict.fromkeys(key for _, found in first for key in found))
    keys = {role: header[i] for role, i in file.wanted.locate(header, file.name).items()}
    yield from chunked(file, list(keys), _records(file, keys, chain(first, objects)))


def _objects(file: File, values: Objects) -> Objects:
    for number, value in values:
        if isinstance(value, dict):
            yield number, value
        else:
            file.reject(number, 'expected an object, such as {"premise": ..., "hypothesis": ...}.')


def _records(file: File, keys: dict[str, str], objects: Objects) -> Iterator[Record]:
    for number, found in objects:
        try:
            cells = [
                value if type(value := found.get(key)) is str and value.isascii() else _cell(role, key, value)
                for role, key in keys.items()
            ]
        except ValueError as error:
            file.reject(number, str(error))
        else:
            yield number, cells


def _cell(role: str, key: str, value: Any) -> str | int | None:
    if isinstance(value, list | dict):
        raise ValueError(f"{key!r} holds {'a list' if isinstance(value, list) else 'an object'}, not text.")
    if role == "id" and (value is None or type(value) is int):
        return value
    if isinstance(value, bool):
        return str(value).lower()
    text = "" if value is None else str(value)
    if _SURROGATE.search(text):
        raise ValueError(f"{key!r} holds half of a Unicode surrogate pair, which is not text.")
    return text
