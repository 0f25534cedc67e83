"""Token ids as ragged arrays, and a tokenizer that needs neither torch nor Transformers."""

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from tokenizers import Tokenizer

if TYPE_CHECKING:  # the encoder, and so this file, must load with torch and Transformers alone
    import pyarrow as pa


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The ranges `start, ..., start + length - 1`, one after another."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Ragged:
    """A list of token ids for each row."""

    values: np.ndarray
    lengths: np.ndarray

    @staticmethod
    def of(rows: Sequence[Sequence[int]]) -> "Ragged":
        values = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        return Ragged(values, np.array([len(row) for row in rows], np.int64))

    @staticmethod
    def repeat(ids: Sequence[int], rows: int) -> "Ragged":
        return Ragged(np.tile(np.array(ids, np.int32), rows), np.full(rows, len(ids)))

    @staticmethod
    def from_arrow(column: "pa.ChunkedArray") -> "Ragged":
        lists = column.combine_chunks()
        return Ragged(lists.flatten().to_numpy(), lists.value_lengths().to_numpy().astype(np.int64))

    def to_arrow(self) -> "pa.ListArray":
        import pyarrow as pa

        return pa.ListArray.from_arrays(np.append(self.starts, len(self.values)).astype(np.int32), self.values)

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def take(self, rows: np.ndarray) -> "Ragged":
        return Ragged(self.values[spans(self.starts[rows], self.lengths[rows])], self.lengths[rows])


@dataclass(frozen=True)
class Pairs:
    premise: Ragged
    hypothesis: Ragged

    @staticmethod
    def from_table(table: "pa.Table") -> "Pairs":
        return Pairs(Ragged.from_arrow(table["premise"]), Ragged.from_arrow(table["hypothesis"]))

    def __len__(self) -> int:
        return len(self.premise.lengths)

    def take(self, rows: np.ndarray) -> "Pairs":
        return Pairs(self.premise.take(rows), self.hypothesis.take(rows))


@dataclass(frozen=True)
class Template:
    """The special tokens before, between and after the texts of a sequence, and each part's segment."""

    specials: tuple[tuple[int, ...], ...]
    special_types: tuple[tuple[int, ...], ...]
    text_types: tuple[int, ...]

    @property
    def overhead(self) -> int:
        return sum(map(len, self.specials))


@dataclass(frozen=True)
class PairTokenizer:
    """Texts to ids, without special tokens: a method lays those out for each view with a `Template`."""

    definition: str
    """The JSON of a `tokenizers.Tokenizer`."""
    mask_id: int | None = None

    def __getstate__(self) -> dict[str, object]:
        return {"definition": self.definition, "mask_id": self.mask_id}

    @cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.definition.encode()).hexdigest()[:24]

    @cached_property
    def _backend(self) -> Tokenizer:
        backend = Tokenizer.from_str(self.definition)
        backend.no_padding()
        backend.no_truncation()
        return backend

    @property
    def vocabulary_size(self) -> int:
        return self._backend.get_vocab_size()

    @cached_property
    def single(self) -> Template:
        return self._template("a")

    @cached_property
    def pair(self) -> Template:
        return self._template("a", "b")

    def encode(self, texts: Sequence[str]) -> Ragged:
        encodings = self._backend.encode_batch_fast(list(texts), add_special_tokens=False)
        return Ragged.of([encoding.ids for encoding in encodings])

    def pairs(self, premises: Sequence[str], hypotheses: Sequence[str]) -> Pairs:
        return Pairs(self.encode(premises), self.encode(hypotheses))

    def truncated(self, pairs: Pairs, max_length: int) -> int:
        """How many of the pairs do not fit."""
        return int((pairs.premise.lengths + pairs.hypothesis.lengths + self.pair.overhead > max_length).sum())

    def _template(self, *texts: str) -> Template:
        """Read the layout off an encoded example, so that it is the tokenizer's own."""
        example = self._backend.encode(texts[0], texts[1] if len(texts) > 1 else None)
        specials: list[list[int]] = [[] for _ in range(len(texts) + 1)]
        special_types: list[list[int]] = [[] for _ in range(len(texts) + 1)]
        text_types, gap = [0] * len(texts), 0
        for token, kind, text in zip(example.ids, example.type_ids, example.sequence_ids, strict=True):
            if text is None:
                specials[gap].append(token)
                special_types[gap].append(kind)
            else:
                text_types[text], gap = kind, text + 1
        return Template(tuple(map(tuple, specials)), tuple(map(tuple, special_types)), tuple(text_types))
