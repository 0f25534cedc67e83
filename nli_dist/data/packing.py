"""Lay all views of a batch's rows end to end, with the indices that attention and pooling need.

This is integer work on the host, so it runs ahead of the step. Sequences are sorted by length, and attention pads
them in a few groups of similar length; nothing else sees padding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nli_dist.data.tokens import PairTokenizer, Ragged, Template, spans
from nli_dist.errors import InputError

Readout = Literal["cls", "second", "all"]
"""What a head reads of a sequence: the encoder's `Summary`, the mean of its second text, or the mean of all tokens."""
Summary = Literal["first", "last", "all"]
"""The tokens whose state stands for a whole sequence: [CLS] in an encoder, and the last in a decoder."""


def soft_tokens(rows: Sequence[int]) -> list[int]:
    """Ids that stand for rows of the method's table of soft tokens, in place of words."""
    return [-1 - row for row in rows]


@dataclass(frozen=True)
class View:
    """One sequence for each row: `[CLS] first [SEP]` or `[CLS] first [SEP] second [SEP]`."""

    first: Ragged
    second: Ragged | None = None
    readouts: tuple[Readout, ...] = ("cls",)
    layers: int | None = None
    """Read it after this many layers, and leave it out of the rest. None is all of them."""


@dataclass(frozen=True)
class Layout:
    """What an encoder asks of packing."""

    tokenizer: PairTokenizer
    max_length: int
    heads: int
    group_cost: int | None
    """The padded tokens that one more attention group must save to be worth its calls. None keeps one group."""
    depth: int
    """The encoder's number of layers."""
    summary: Summary = "first"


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
class Tier:
    """Consecutive layers that the same sequences go through. There is one tier unless a view sets `layers`."""

    layers: range
    positions: np.ndarray
    """Each token's place in its sequence."""
    group_sizes: tuple[int, ...]
    real: np.ndarray
    """For each group's `[sequences, length]`, flattened: true for a token, false for padding."""
    tokens: Padding
    needed: np.ndarray
    """The tokens that the tier's last layer computes: those that are read there, and those that go on."""
    needed_tokens: Padding
    read: np.ndarray
    """Of `needed`, those that are read."""
    going_on: np.ndarray
    """Of `needed`, the next tier's tokens."""


@dataclass(frozen=True)
class Packed:
    rows: int
    ids: np.ndarray
    types: np.ndarray
    soft_at: np.ndarray
    soft_rows: np.ndarray
    tiers: tuple[Tier, ...]
    read: np.ndarray
    """The tokens whose last states are read, tier after tier."""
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
    if not given_lengths.all():
        raise InputError("A text has no tokens, and this model's tokenizer adds none, so there is nothing to read.")
    order = np.argsort(given_lengths, kind="stable")
    lengths = given_lengths[order]
    source = spans((np.cumsum(given_lengths) - given_lengths)[order], lengths)
    ids, types = ids[source].astype(np.int64), types[source].astype(np.int64)
    starts = (np.cumsum(lengths) - lengths)[np.argsort(order)]

    read_starts, read_lengths = [], []
    for number, view in enumerate(views):
        own = slice(number * rows, (number + 1) * rows)
        for readout in view.readouts:
            offset, length = _read_span(layout.summary if readout == "cls" else readout, part_lengths[own])
            read_starts.append(starts[own] + offset)
            read_lengths.append(length)
    pooled = np.concatenate(read_lengths)
    read, pool_from = np.unique(spans(np.concatenate(read_starts), pooled), return_inverse=True)

    depths = np.repeat([_depth(view, layout) for view in views], rows)[order]
    by_tier = np.argsort(np.repeat(depths, lengths)[read], kind="stable")
    soft_at = np.flatnonzero(ids < 0)
    return Packed(
        rows=rows,
        ids=np.maximum(ids, 0),
        types=types,
        soft_at=soft_at,
        soft_rows=-1 - ids[soft_at],
        tiers=tuple(_tiers(lengths, depths, read, layout)),
        read=read[by_tier],
        readouts=len(read_lengths),
        pool_from=np.argsort(by_tier)[pool_from],
        pool_to=np.repeat(np.arange(len(pooled)), pooled),
        pool_weight=np.repeat(1 / np.maximum(pooled, 1), pooled).astype(np.float32),
    )


def _depth(view: View, layout: Layout) -> int:
    if view.layers is not None and not 1 <= view.layers <= layout.depth:
        raise InputError(f"A view asks for {view.layers} layers, of an encoder that has {layout.depth}.")
    return view.layers or layout.depth


def _tiers(lengths: np.ndarray, depths: np.ndarray, read: np.ndarray, layout: Layout) -> Iterator[Tier]:
    """`depths` has each sequence's number of layers."""
    is_read, done = np.zeros(lengths.sum(), bool), 0
    is_read[read] = True
    for depth in np.unique(depths).tolist():
        starts, deeper = np.cumsum(lengths) - lengths, depths > depth
        goes_on = np.repeat(deeper, lengths)
        needed = np.flatnonzero(is_read | goes_on)
        needed_lengths = np.diff(np.searchsorted(needed, np.append(starts, len(is_read))))
        sizes = _group_sizes(lengths, layout.group_cost)
        groups = np.split(lengths, np.cumsum(sizes)[:-1])
        yield Tier(
            layers=range(done, depth),
            positions=np.arange(len(is_read)) - np.repeat(starts, lengths),
            group_sizes=sizes,
            real=np.concatenate([(np.arange(group[-1]) < group[:, None]).ravel() for group in groups]),
            tokens=_padding(lengths, sizes, layout.heads),
            needed=needed,
            needed_tokens=_padding(needed_lengths, sizes, layout.heads),
            read=np.flatnonzero(~goes_on[needed]),
            going_on=np.flatnonzero(goes_on[needed]),
        )
        lengths, depths, is_read, done = lengths[deeper], depths[deeper], is_read[goes_on], depth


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


def _read_span(readout: Summary | Literal["second"], part_lengths: np.ndarray) -> tuple[np.ndarray | int, np.ndarray]:
    if readout == "second":
        return part_lengths[:, :3].sum(1), part_lengths[:, 3]
    if readout == "all":
        return 0, part_lengths.sum(1)
    return part_lengths.sum(1) - 1 if readout == "last" else 0, np.ones(len(part_lengths), np.int64)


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
