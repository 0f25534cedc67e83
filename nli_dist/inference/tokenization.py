"""The interface to a classifier's tokenizer, for code that measures text without running the network."""

from collections.abc import Sequence

import numpy as np

from nli_dist.data.packing import truncate
from nli_dist.data.tokens import Ragged
from nli_dist.models.pretrained import Architecture


class TokenizingModel:
    """A model that can tokenize text, and that knows how many tokens it can read."""

    architecture: Architecture
    unknown_id: int | None = None
    """The id of the unknown token, if the tokenizer has one."""
    keeps_start = True
    """Whether truncation removes the end of a text. If false, it removes the start."""

    @property
    def max_length(self) -> int:
        """The largest number of tokens that the model reads at once."""
        raise NotImplementedError

    @property
    def overhead(self) -> int:
        """The number of special tokens that are added to a pair."""
        raise NotImplementedError

    def token_ids(self, texts: Sequence[str]) -> Ragged:
        """Return the token ids of each text, without special tokens and without truncation."""
        raise NotImplementedError

    def count_tokens(self, texts: Sequence[str]) -> np.ndarray:
        return self.token_ids(texts).lengths

    def shortened(self, premises: Sequence[str], hypotheses: Sequence[str]) -> tuple[Sequence[str], Sequence[str]]:
        """Return the pairs without text that truncation to `max_length` is sure to remove, so that they tokenize faster."""
        raise NotImplementedError

    def truncated_pair(self, premise: str, hypothesis: str) -> list[str]:
        """Return what is left of the two texts of a pair after truncation to `max_length`."""
        tokenizer = self.architecture.stock_tokenizer
        texts = [side[0] for side in self.shortened([premise], [hypothesis])]
        has_offsets = hasattr(tokenizer, "backend_tokenizer")
        tokens = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=has_offsets, verbose=False)
        first, second = (np.array([len(ids)]) for ids in tokens["input_ids"])
        for side, (count,) in enumerate(truncate(first, second, self.max_length - self.overhead)):
            ids = tokens["input_ids"][side]
            kept = slice(count) if self.keeps_start else slice(len(ids) - count, None)
            if count < len(ids) and has_offsets and count:
                offsets = tokens["offset_mapping"][side][kept]
                texts[side] = texts[side][offsets[0][0] : offsets[-1][1]]
            elif count < len(ids):
                texts[side] = tokenizer.decode(ids[kept])
        return texts
