"""Packing all the token sequences of a batch into one flat array, with the indices that attention and pooling need.

This is integer work on the CPU, so it runs ahead of the training step. Sequences are sorted by length, and attention
pads them in a few groups of similar length. No other layer sees any padding.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from nli_dist.data.tokens import PairTokenizer, Ragged, Template, spans
from nli_dist.errors import InputError

Readout = Literal["cls", "second", "all"]
"""How a sequence is pooled into one vector for a head. `View` describes the choices."""
Summary = Literal["first", "last", "all"]
"""The tokens whose states represent a whole sequence: the first ([CLS]) in an encoder, the last in a decoder, or all."""


def soft_tokens(rows: Sequence[int]) -> list[int]:
    """Return the (negative) token ids that select these rows of a method's learned embeddings, in place of words."""
    return [-1 - row for row in rows]


@dataclass(frozen=True)
class View:
    """One way to show each row of a batch to the encoder: `[CLS] first [SEP]`, or `[CLS] first [SEP] second [SEP]`.

    `Method.views` returns a list of these, and the encoder reads them all in one pass. It adds its tokenizer's special
    tokens, and truncates a sequence that is too long. Its output is `[readouts, rows, width]`, with the readouts of all
    the views in order.

    Example:
        A method that reads each pair, and also its hypothesis alone through the first two layers:

            def views(self, pairs, rules=()):
                return [View(pairs.premise, pairs.hypothesis), View(pairs.hypothesis, layers=2)]

            def forward(self, batch):
                pair, hypothesis = self.encoder(batch)
                ...
    """

    first: Ragged
    """The token ids of each row's first text, without special tokens, such as `pairs.premise`."""
    second: Ragged | None = None
    """The token ids of each row's second text, or None for a sequence of one text."""
    readouts: tuple[Readout, ...] = ("cls",)
    """The vectors to return for each row. "cls" is the model's usual summary of a sequence, such as the state of [CLS].
    "second" is the mean over the second text's tokens, and "all" is the mean over all tokens."""
    layers: int | None = None
    """The number of encoder layers that this view goes through before it is read, or None for all of them."""


@dataclass(frozen=True)
class Layout:
    """The properties of an encoder that packing depends on."""

    tokenizer: PairTokenizer
    max_length: int
    heads: int
    """The encoder's number of attention heads."""
    group_cost: int | None
    """Another attention group is made only if it saves more padding tokens than this. None means one group."""
    depth: int
    """The encoder's number of layers."""
    summary: Summary = "first"


@dataclass(frozen=True)
class Padding:
    """Indices between flat `[tokens × heads, width]` rows and padded `[sequences, heads, length, width]` groups."""

    lengths: tuple[int, ...]
    """Each group's padded length."""
    pad: np.ndarray
    """For each padded row, the index of its flat row. Padding is filled with a copy of a real row."""
    unpad: np.ndarray
    """For each flat row, the index of its padded row."""


@dataclass(frozen=True)
class Tier:
    """Consecutive layers that the same sequences go through. There is one tier unless a view sets `layers`."""

    layers: range
    positions: np.ndarray
    """Each token's position in its sequence."""
    group_sizes: tuple[int, ...]
    """The number of sequences in each attention group."""
    real: np.ndarray
    """The flattened `[sequences, length]` masks of all groups, which are true for a token and false for padding."""
    tokens: Padding
    needed: np.ndarray
    """The tokens that the tier's last layer must compute: those that are read there, and those that go to the next tier."""
    needed_tokens: Padding
    read: np.ndarray
    """The positions in `needed` of the tokens that are read."""
    going_on: np.ndarray
    """The positions in `needed` of the tokens that go to the next tier."""


@dataclass(frozen=True)
class Packed:
    """A batch as the encoder takes it: the tokens of all views of all rows, in one flat array."""

    rows: int
    ids: np.ndarray
    types: np.ndarray
    """Each token's segment (token type) id."""
    soft_at: np.ndarray
    """The positions of the soft tokens, which use the rows `soft_rows` of the method's learned embeddings."""
    soft_rows: np.ndarray
    tiers: tuple[Tier, ...]
    read: np.ndarray
    """The tokens whose final states are read, in the order of their tiers."""
    readouts: int
    """The number of readouts in all views together."""
    pool_from: np.ndarray
    """Pooling adds `pool_weight[i]` times the state of token `read[pool_from[i]]` to the output vector `pool_to[i]`."""
    pool_to: np.ndarray
    pool_weight: np.ndarray


def pack(views: Sequence[View], layout: Layout) -> Packed:
    """Add special tokens to each view's sequences, truncate them, sort them by length and join them."""
    rows = len(views[0].first.lengths)
    ids, types, part_lengths = (
        np.concatenate(parts) for parts in zip(*(_lay_out(v, layout) for v in views), strict=True)
    )
    unsorted_lengths = part_lengths.sum(1)
    if not unsorted_lengths.all():
        raise InputError("A text has no tokens, and this model's tokenizer adds none, so there is nothing to read.")
    order = np.argsort(unsorted_lengths, kind="stable")
    lengths = unsorted_lengths[order]
    source = spans((np.cumsum(unsorted_lengths) - unsorted_lengths)[order], lengths)
    ids, types = ids[source].astype(np.int64), types[source].astype(np.int64)
    starts = (np.cumsum(lengths) - lengths)[np.argsort(order)]

    read_starts, read_lengths = [], []
    for number, view in enumerate(views):
        of_view = slice(number * rows, (number + 1) * rows)
        for readout in view.readouts:
            offset, length = _read_span(layout.summary if readout == "cls" else readout, part_lengths[of_view])
            read_starts.append(starts[of_view] + offset)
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
    """Yield a tier for each distinct value in `depths`, which has the number of layers for each sequence."""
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
    """Return the lengths of two texts after cutting them to `room` tokens, as Transformers' `longest_first` does."""
    shorter = np.minimum(np.minimum(first, second), room // 2)
    longer = np.minimum(np.maximum(first, second), room - shorter)
    return np.where(first > second, longer, shorter), np.where(first > second, shorter, longer)


def _lay_out(view: View, layout: Layout) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return a view's token ids and segment ids, row after row, and the `[rows, 5]` lengths of each row's parts.

    The parts are special tokens, the first text, special tokens, the second text, and special tokens.
    """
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
    """Return the offset and the number of the tokens that a readout averages in each sequence."""
    if readout == "second":
        return part_lengths[:, :3].sum(1), part_lengths[:, 3]
    if readout == "all":
        return 0, part_lengths.sum(1)
    return part_lengths.sum(1) - 1 if readout == "last" else 0, np.ones(len(part_lengths), np.int64)


def _group_sizes(lengths: np.ndarray, cost: int | None) -> tuple[int, ...]:
    """Split sorted lengths where that saves the most padding, and repeat while a split saves more than `cost` tokens."""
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
