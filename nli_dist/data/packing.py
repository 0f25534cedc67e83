"""Lay all views of a batch's rows end to end, with the indices that attention and pooling need.

This is integer work on the host, so it runs ahead of the step. Sequences are sorted by length, and attention pads
them in a few groups of similar length; nothing else sees padding.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nli_dist.data.tokens import PairTokenizer, Ragged, Template, spans

Readout = Literal["cls", "second", "all"]
"""What a head reads of a sequence: its first token, the mean of its second text, or the mean of all its tokens."""


def soft_tokens(rows: Sequence[int]) -> list[int]:
    """Ids that stand for rows of the method's table of soft tokens, in place of words."""
    return [-1 - row for row in rows]


@dataclass(frozen=True)
class View:
    """One sequence for each row: `[CLS] first [SEP]` or `[CLS] first [SEP] second [SEP]`."""

    first: Ragged
    second: Ragged | None = None
    readouts: tuple[Readout, ...] = ("cls",)


@dataclass(frozen=True)
class Layout:
    """What an encoder asks of packing."""

    tokenizer: PairTokenizer
    max_length: int
    heads: int
    group_cost: int | None
    """The padded tokens that one more attention group must save to be worth its calls. None keeps one group."""


@dataclass(frozen=True)
class Padding:
    """Moves between flat `[tokens × heads, width]` rows and groups shaped `[sequences, heads, length, width]`."""

    lengths: tuple[int, ...]
    """Each group's padded length."""
    pad: np.ndarray
    """For each padded row, its flat row. Padding repeats a real row."""
    unpad: np.ndarray
    """For each flat row, its padded row."""


@dataclass(frozen=True)
class Packed:
    rows: int
    ids: np.ndarray
    types: np.ndarray
    positions: np.ndarray
    soft_at: np.ndarray
    soft_rows: np.ndarray
    group_sizes: tuple[int, ...]
    real: np.ndarray
    """For each group's `[sequences, length]`, flattened: true for a token, false for padding."""
    tokens: Padding
    read: np.ndarray
    """The tokens whose last states are needed."""
    read_tokens: Padding
    readouts: int
    pool_from: np.ndarray
    """Readout vector `pool_to[i]` gains `pool_weight[i]` times the state of token `read[pool_from[i]]`."""
    pool_to: np.ndarray
    pool_weight: np.ndarray


def pack(views: Sequence[View], layout: Layout) -> Packed:
    rows = len(views[0].first.lengths)
    ids, types, part_lengths = (
        np.concatenate(parts) for parts in zip(*(_lay_out(v, layout) for v in views), strict=True)
    )
    given_lengths = part_lengths.sum(1)
    order = np.argsort(given_lengths, kind="stable")
    lengths = given_lengths[order]
    source = spans((np.cumsum(given_lengths) - given_lengths)[order], lengths)
    ids, types = ids[source].astype(np.int64), types[source].astype(np.int64)
    sorted_starts = np.cumsum(lengths) - lengths
    starts = sorted_starts[np.argsort(order)]

    read_starts, read_lengths = [], []
    for number, view in enumerate(views):
        own = slice(number * rows, (number + 1) * rows)
        for readout in view.readouts:
            offset, length = _read_span(readout, part_lengths[own])
            read_starts.append(starts[own] + offset)
            read_lengths.append(length)
    pooled = np.concatenate(read_lengths)
    read, pool_from = np.unique(spans(np.concatenate(read_starts), pooled), return_inverse=True)
    reads_per_sequence = np.diff(np.searchsorted(read, np.append(sorted_starts, len(ids))))

    sizes = _group_sizes(lengths, layout.group_cost)
    tokens = _padding(lengths, sizes, layout.heads)
    groups = np.split(lengths, np.cumsum(sizes)[:-1])
    soft_at = np.flatnonzero(ids < 0)
    return Packed(
        rows=rows,
        ids=np.maximum(ids, 0),
        types=types,
        positions=np.arange(len(ids)) - np.repeat(sorted_starts, lengths),
        soft_at=soft_at,
        soft_rows=-1 - ids[soft_at],
        group_sizes=sizes,
        real=np.concatenate([(np.arange(group[-1]) < group[:, None]).ravel() for group in groups]),
        tokens=tokens,
        read=read,
        read_tokens=_padding(reads_per_sequence, sizes, layout.heads),
        readouts=len(read_lengths),
        pool_from=pool_from,
        pool_to=np.repeat(np.arange(len(pooled)), pooled),
        pool_weight=np.repeat(1 / np.maximum(pooled, 1), pooled).astype(np.float32),
    )


def truncate(first: np.ndarray, second: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
    """Lengths that fit in `room`, cut as Transformers' `longest_first` cuts them."""
    shorter = np.minimum(np.minimum(first, second), room // 2)
    longer = np.minimum(np.maximum(first, second), room - shorter)
    return np.where(first > second, longer, shorter), np.where(first > second, shorter, longer)


def _lay_out(view: View, layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A view's ids and types, row after row, and the `[rows, 5]` lengths of its specials and texts in turn."""
    template: Template = layout.tokenizer.single if view.second is None else layout.tokenizer.pair
    room = layout.max_length - template.overhead
    if view.second is None:
        texts, kept = [view.first], [np.minimum(view.first.lengths, room)]
    else:
        texts, kept = [view.first, view.second], list(truncate(view.first.lengths, view.second.lengths, room))
    starts = np.zeros((len(kept[0]), 5), np.int64)
    lengths = np.zeros_like(starts)
    ids, types, offset = [], [], 0
    for part in range(2 * len(texts) + 1):
        number, is_text = divmod(part, 2)
        if is_text:
            ids.append(texts[number].values)
            types.append(np.full(len(ids[-1]), template.text_types[number]))
            starts[:, part], lengths[:, part] = offset + texts[number].starts, kept[number]
        else:
            ids.append(np.array(template.specials[number], np.int32))
            types.append(np.array(template.special_types[number], np.int64))
            starts[:, part], lengths[:, part] = offset, len(ids[-1])
        offset += len(ids[-1])
    source = spans(starts.ravel(), lengths.ravel())
    return np.concatenate(ids)[source], np.concatenate(types)[source], lengths


def _read_span(readout: Readout, part_lengths: np.ndarray) -> tuple[np.ndarray | int, np.ndarray]:
    if readout == "second":
        return part_lengths[:, :3].sum(1), part_lengths[:, 3]
    return 0, part_lengths.sum(1) if readout == "all" else np.ones(len(part_lengths), np.int64)


def _group_sizes(lengths: np.ndarray, cost: int | None) -> tuple[int, ...]:
    """Cut sorted lengths where that saves the most padding, for as long as a cut saves more than `cost`."""
    saved = (lengths[-1] - lengths) * np.arange(1, len(lengths) + 1)
    cut = int(saved.argmax()) + 1
    if cost is None or saved[cut - 1] <= cost:
        return (len(lengths),)
    return _group_sizes(lengths[:cut], cost) + _group_sizes(lengths[cut:], cost)


def _padding(lengths: np.ndarray, sizes: tuple[int, ...], heads: int) -> Padding:
    widths = np.maximum.reduceat(lengths, np.cumsum(sizes) - sizes)
    width = np.repeat(widths, sizes)
    sequence = np.repeat(np.arange(len(lengths)), lengths)
    position = np.arange(len(sequence)) - (np.cumsum(lengths) - lengths)[sequence]
    first_head = (np.cumsum(width) - width)[sequence] * heads + position
    unpad = (first_head[:, None] + width[sequence, None] * np.arange(heads)).ravel()
    pad = np.zeros(width.sum() * heads, np.int64)
    pad[unpad] = np.arange(len(unpad))
    return Padding(tuple(widths.tolist()), pad, unpad)
