"""Readers for JSON Lines, and for a JSON array of objects."""

import json
import re
from collections.abc import Iterator
from itertools import count
from typing import Any, TextIO

from nli_dist.errors import InputError, first_line
from nli_dist.io.readers.formats import objects
from nli_dist.io.readers.formats.base import MAX_ROW, Chunk, File, StoredText
from nli_dist.io.readers.formats.objects import Objects
from nli_dist.io.readers.values import Number

# Numbers keep their spelling. NaN, which Python writes for a missing value, is read as null.
_DECODER = json.JSONDecoder(parse_float=Number, parse_constant=lambda _: None)
_NOT_SPACE = re.compile(r"\S")
_TOO_DEEP = "the JSON cannot be read (its brackets are nested too deeply)."


def read_lines(file: File) -> Iterator[Chunk]:
    return objects.read(file, _lines)


def read_array(file: File) -> Iterator[Chunk]:
    return objects.read(file, _items)


def stored_lines(file: File) -> StoredText:
    return StoredText(file.lines())


def stored_array(file: File) -> StoredText:
    return StoredText(_items(file, as_text=True), "[\n", ",\n", "\n]\n")


def _lines(file: File) -> Objects:
    for number, line in file.lines():
        line = line.strip().lstrip("\ufeff")  # Files that were joined keep their byte-order marks.
        if line == "{" and file.rejected:  # Name the earlier fault, such as a comment above an array.
            raise InputError(f"{file.at(file.rejected[0])}: not valid JSON. The file must hold JSON and nothing else.")
        if line == "{":
            raise InputError(
                f"{file.at(number)}: an object spans several lines. Write one object a line, or one array of objects."
            )
        if not line:
            continue
        try:
            value = _DECODER.decode(line)
        except json.JSONDecodeError as error:
            file.reject(number, f"not valid JSON (column {error.colno}: {error.msg.removesuffix(' at')}).")
        except RecursionError:
            file.reject(number, _TOO_DEEP)
        except ValueError as error:
            file.reject(number, f"the JSON cannot be read ({first_line(error)}).")
        else:
            yield number, value


def _items(file: File, *, as_text: bool = False) -> Objects:
    with file.text() as text:
        window, number = _Window(text), 1
        try:
            window.take("[")
            if window.peek() == "]":
                window.take("]")
            else:
                for number in count(1):
                    value, written = window.value()
                    yield number, written if as_text else value
                    if window.take(",]") == "]":
                        break
            if window.peek():
                raise InputError(f"{file.name}: not valid JSON (text follows the end of the array).")
        except OverflowError:
            raise file.too_long(number) from None
        except RecursionError:
            raise InputError(f"{file.at(number)}: {_TOO_DEEP}") from None
        except UnicodeError:
            raise
        except ValueError as error:
            reason = error.msg.removesuffix(" at") if isinstance(error, json.JSONDecodeError) else first_line(error)
            raise InputError(f"{file.at(number)}: not valid JSON ({reason}).") from None


class _Window:
    """A buffer that slides over a JSON text as it is decoded. It raises `OverflowError` if a row is too long."""

    def __init__(self, text: TextIO) -> None:
        self._text, self._held, self._at = text, "", 0

    def peek(self) -> str:
        """Return the next character after any white space, or an empty string at the end of the text."""
        while not (found := _NOT_SPACE.search(self._held, self._at)):
            if not self._grow():
                return ""
        self._at = found.start()
        return found[0]

    def take(self, expected: str) -> str:
        found = self.peek()
        if not found or found not in expected:
            raise ValueError(f"expected {' or '.join(map(repr, expected))}")
        self._at += 1
        return found

    def value(self) -> tuple[Any, str]:
        """Decode the next value, and return it with its text."""
        self.peek()
        while True:
            try:
                value, end = _DECODER.raw_decode(self._held, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or error.pos > len(self._held) - 20
                if not (may_be_cut and self._grow()):
                    raise
            else:
                if end < len(self._held) or not self._grow():  # A number may continue beyond the buffer.
                    start, self._at = self._at, end
                    return value, self._held[start:end]

    def _grow(self) -> bool:
        unread = len(self._held) - self._at
        if unread > MAX_ROW:
            raise OverflowError
        if more := self._text.read(min(max(unread, 1 << 20), MAX_ROW + 1 - unread)):
            self._held, self._at = self._held[self._at :] + more, 0
        return bool(more)
