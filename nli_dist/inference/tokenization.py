"""The interface to a classifier's tokenizer, for code that measures text without running the network."""

from collections.abc import Sequence

import numpy as np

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
