"""Token ids as ragged arrays, and a tokenizer that needs neither torch nor Transformers."""

import hashlib
import itertools
import json
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from nli_dist.io.sizes import runs

logger = logging.getLogger("nli_dist")

Tokens = tuple[list[int], list[int]]
"""A sequence's token ids, and each token's segment id."""

CHARACTERS_AT_ONCE = 500_000
"""The most text to tokenise in one call. A tokenizer uses hundreds of bytes for each token while it works."""
_CHARACTERS_PER_TOKEN = 8  # This is a generous first guess at how much text fills a model's input.
_UNSETTLED_CHARACTERS = 256  # This close to a cut, the text after it could still change the tokens.
_MUCH_UNKNOWN = 0.1
_SAMPLE_TEXTS, _SAMPLE_CHARACTERS = 256, 500


def spans(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return the ranges `start, ..., start + length - 1`, joined into one array."""
    return np.repeat(starts - np.cumsum(lengths) + lengths, lengths) + np.arange(lengths.sum())


@dataclass(frozen=True)
class Ragged:
    """A list of token ids for each row, stored as one flat array of `values` and each row's length."""

    values: np.ndarray
    lengths: np.ndarray

    @staticmethod
    def of(rows: Sequence[Sequence[int]]) -> "Ragged":
        values = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
        return Ragged(values, np.array([len(row) for row in rows], np.int64))

    @staticmethod
    def joined(parts: Sequence["Ragged"]) -> "Ragged":
        return Ragged(np.concatenate([part.values for part in parts]), np.concatenate([part.lengths for part in parts]))

    @staticmethod
    def repeat(ids: Sequence[int], rows: int) -> "Ragged":
        return Ragged(np.tile(np.array(ids, np.int32), rows), np.full(rows, len(ids)))

    @staticmethod
    def from_arrow(column: pa.ChunkedArray) -> "Ragged":
        lists = column.combine_chunks()
        return Ragged(lists.flatten().to_numpy(), lists.value_lengths().to_numpy().astype(np.int64))

    def to_arrow(self) -> pa.ListArray:
        return pa.ListArray.from_arrays(np.append(self.starts, len(self.values)).astype(np.int32), self.values)

    @property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    def take(self, rows: np.ndarray) -> "Ragged":
        return Ragged(self.values[spans(self.starts[rows], self.lengths[rows])], self.lengths[rows])


@dataclass(frozen=True)
class Pairs:
    """The token ids of each row's premise and hypothesis, without special tokens."""

    premise: Ragged
    hypothesis: Ragged

    def __len__(self) -> int:
        return len(self.premise.lengths)

    def take(self, rows: np.ndarray) -> "Pairs":
        return Pairs(self.premise.take(rows), self.hypothesis.take(rows))


def warn_of_unknown(
    name: str,
    premises: Sequence[str],
    hypotheses: Sequence[str],
    encode: Callable[[Sequence[str]], Ragged],
    unknown_id: int | None,
) -> bool:
    """Log a warning and return true if, in a sample, many of the premises' or the hypotheses' tokens are unknown."""
    if unknown_id is None or not len(premises):
        return False
    shares = {}
    for side, texts in (("premises", premises), ("hypotheses", hypotheses)):
        sample = texts[:: -(-len(texts) // _SAMPLE_TEXTS)]
        ids = encode([text[:_SAMPLE_CHARACTERS] for text in sample]).values
        shares[side] = np.count_nonzero(ids == unknown_id) / max(len(ids), 1)
    much = [f"{share:.0%} of the {side}' tokens" for side, share in shares.items() if share > _MUCH_UNKNOWN]
    if much:
        logger.warning(
            "In %s, %s are unknown to the tokenizer, so the model cannot read them. Use one made for this language.",
            name,
            " and ".join(much),
        )
    return bool(much)


@dataclass(frozen=True)
class Template:
    """The special tokens that go before, between and after the texts of a sequence, and the segment id of each part."""

    specials: tuple[tuple[int, ...], ...]
    special_types: tuple[tuple[int, ...], ...]
    text_types: tuple[int, ...]

    @property
    def overhead(self) -> int:
        """Return the number of special tokens in a sequence."""
        return sum(map(len, self.specials))

    def around(self, *texts: list[int]) -> Tokens:
        """Join the texts' token ids and the special tokens into one sequence."""
        ids, types = list(self.specials[0]), list(self.special_types[0])
        for number, text in enumerate(texts):
            ids += [*text, *self.specials[number + 1]]
            types += [*[self.text_types[number]] * len(text), *self.special_types[number + 1]]
        return ids, types


@dataclass(frozen=True)
class PairTokenizer:
    """Converts texts to token ids without special tokens. Those are added later for each view, from a `Template`."""

    definition: str
    """The JSON of a `tokenizers.Tokenizer`."""
    mask_id: int | None = None
    settings: tuple[tuple[str, str], ...] = ()
    """The settings of the Transformers tokenizer that `definition` leaves out. They count towards the fingerprint."""

    def __getstate__(self) -> dict[str, object]:
        return {"definition": self.definition, "mask_id": self.mask_id, "settings": self.settings}

    @cached_property
    def fingerprint(self) -> str:
        """Return a hash of everything that can change the tokens. Padding and truncation settings are left out."""
        definition = json.loads(self.definition) | {"padding": None, "truncation": None}
        return hashlib.sha256(json.dumps([definition, self.mask_id, self.settings]).encode()).hexdigest()[:24]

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
        texts = list(texts)
        parts = [
            Ragged.of([each.ids for each in self._backend.encode_batch_fast(texts[rows], add_special_tokens=False)])
            for rows in runs(map(len, texts), CHARACTERS_AT_ONCE)
        ]
        return Ragged.joined(parts)

    def pairs(self, premises: Sequence[str], hypotheses: Sequence[str]) -> Pairs:
        return Pairs(self._encode_once(premises), self._encode_once(hypotheses))

    def _encode_once(self, texts: Sequence[str]) -> Ragged:
        """Encode each distinct text once. A claim is repeated for every window, and a window for every claim."""
        numbers: dict[str, int] = {}
        rows = [numbers.setdefault(text, len(numbers)) for text in texts]
        tokens = self.encode(list(numbers))
        return tokens if len(numbers) == len(rows) else tokens.take(np.array(rows))

    def warn_of_unknown(self, name: str, premises: Sequence[str], hypotheses: Sequence[str]) -> bool:
        """Log a warning and return true if many tokens of the set called `name` are unknown to this tokenizer."""
        return warn_of_unknown(name, premises, hypotheses, self.encode, self.unknown_id)

    @cached_property
    def unknown_id(self) -> int | None:
        model = json.loads(self.definition)["model"]  # Unigram models store the id, and other models store the token.
        return self._backend.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")

    def shortened(
        self, premises: Sequence[str], hypotheses: Sequence[str], max_length: int
    ) -> tuple[list[str], list[str]]:
        """Cut the ends off long texts, to save tokenising them. Truncated to `max_length`, the pairs give the same
        tokens."""
        pairs = [self._shortened(pair, max_length) for pair in zip(premises, hypotheses, strict=True)]
        return [pair[0] for pair in pairs], [pair[1] for pair in pairs]

    def _shortened(self, texts: tuple[str, str], max_length: int) -> Sequence[str]:
        kept = [self._beginning(text, max_length) for text in texts]
        cut = [side for side in (0, 1) if len(kept[side]) < len(texts[side])]
        if not cut:
            return texts
        # Truncation gives a leftover token to the longer text, so that text must stay the longer one.
        longer = cut[0] if len(cut) == 1 else self._longer(texts)
        if (other := int(self.encode([kept[1 - longer]]).lengths[0])) > max_length:
            kept[longer] = self._beginning(texts[longer], other)
        return kept

    def _longer(self, texts: tuple[str, str]) -> int:
        """Return the index of the text with more tokens, or 1 in a tie. Tokenise only as much as is needed to tell."""
        small, large = (0, 1) if len(texts[0]) <= len(texts[1]) else (1, 0)
        counts = {small: int(self.encode([texts[small]]).lengths[0])}
        counts[large] = int(self.encode([self._beginning(texts[large], counts[small])]).lengths[0])
        return int(counts[1] >= counts[0])

    def _beginning(self, text: str, tokens: int) -> str:
        """Return a prefix that has more than this many tokens and ends with a whole word, or else the whole text."""
        size = tokens * _CHARACTERS_PER_TOKEN + _UNSETTLED_CHARACTERS
        while 2 * size < len(text):
            start = self._backend.encode(text[:size], add_special_tokens=False)
            words, offsets = start.word_ids, start.offsets
            for at in range(tokens + 1, len(words)):
                if words[at] != words[at - 1] and offsets[at][1] < size - _UNSETTLED_CHARACTERS:
                    return text[: offsets[at - 1][1]]
            size *= 4
        return text

    def _template(self, *texts: str) -> Template:
        """Find where the tokenizer puts its special tokens, by encoding an example."""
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


@dataclass(frozen=True)
class PairLimit:
    """The length of the pairs that a model reads at once, and the tokenizer that measures it."""

    tokenizer: PairTokenizer
    max_length: int

    @property
    def key(self) -> tuple[str, int]:
        return self.tokenizer.fingerprint, self.max_length

    @property
    def room(self) -> int:
        """The number of tokens that the two texts may have together."""
        return self.max_length - self.tokenizer.pair.overhead

    def count(self, texts: Sequence[str]) -> np.ndarray:
        return self.tokenizer.encode(texts).lengths

    def exceeded_by(self, table: pa.Table) -> np.ndarray:
        """Return which rows are too long. Short ASCII texts are not tokenised: they have at most one token more than
        they have bytes."""
        sides = table["premise"], table["hypothesis"]
        long = sum(pc.binary_length(side).to_numpy() + 1 for side in sides) > self.room
        long |= ~pc.and_(*map(pc.string_is_ascii, sides)).to_numpy()
        if len(rows := np.flatnonzero(long)):
            pairs = self.tokenizer.pairs(*(side.take(rows).to_pylist() for side in sides))
            long[rows] = pairs.premise.lengths + pairs.hypothesis.lengths > self.room
        return long
