"""A cell with the passages of an answer. It holds one text, or a list of texts, which a reader passes on as JSON."""

import json
from contextlib import suppress
from typing import Any


def passages_cell(passages: list[Any]) -> str:
    """Return a list of passages as the text of a cell, or raise `ValueError` if it holds anything else."""
    if not _are_texts(passages):
        raise ValueError("holds a list of something other than texts")
    return json.dumps(passages, ensure_ascii=False)


def passages_in(cell: str) -> list[str | None]:
    """Return the passages in a cell. It is one passage, unless all of it is a JSON list of texts."""
    if cell.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):
            if _are_texts(passages := json.loads(cell)):
                return passages
    return [cell]


def _are_texts(items: list[Any]) -> bool:
    return all(item is None or isinstance(item, str) for item in items)
