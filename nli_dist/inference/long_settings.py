"""A model's settings for long pairs: `long`, `max_length`, `window` and `window_label`."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Self

from nli_dist.errors import InputError, suggestion
from nli_dist.inference.tokenization import TokenizingModel
from nli_dist.labels import is_nli, label_key, listed
from nli_dist.wording import argument, worded

_LEAST_LENGTH = 8
_LONG = ("auto", "window", "cut")


@dataclass(frozen=True)
class Windowing:
    """The user's settings for a premise that does not fit."""

    size: int | None = None
    """The largest number of premise tokens in a window. If it is given, it also applies to a premise that fits."""
    label: str | None = None
    """The label that one window is enough to prove. None means entailment."""
    required: bool = False
    """Whether a model that lacks that label is refused, as with `--long window`."""

    def proves(self, labels: Sequence[str]) -> int | None:
        """Return the index of the label that one window is enough to prove, or None if windows cannot be combined."""
        keys, name = [label_key(label) for label in labels], label_key(self.label or "entailment")
        if name in keys:
            return keys.index(name)
        if self.required or self.size or self.label:
            problem = "Windows need the label that one window can establish, and this model has no '{}'. Name one of {} with {}."
            raise InputError(worded(problem, name, listed(labels), argument("--window-label")))
        return None

    def is_nli(self, labels: Sequence[str]) -> bool:
        return is_nli(labels) and self.proves(labels) == labels.index("entailment")


class LongPairSettings(TokenizingModel):
    """The part of a `Classifier` that says how much it reads at once, and what it does with a longer pair.

    A setting is changed only on a copy, since a server's threads share one model.
    """

    labels: tuple[str, ...]
    windowing: Windowing | None = Windowing()
    """How a long premise is split into windows. If this is None, a long pair is truncated."""
    default_window: int | None = None
    """The window size, in tokens, that was saved with the model."""
    _length_is_given = False

    def reading(self, long: str | None, max_length: int | None, window: int | None, window_label: str | None) -> Self:
        """Return a copy that shares the weights and has these settings for long pairs. Without any, return the model."""
        if (long, max_length, window, window_label) == (None,) * 4:
            return self
        if long not in (None, *_LONG):
            raise InputError(f"{argument('--long')} cannot be {long!r}. {suggestion(str(long), _LONG)}")
        other, longest = copy.copy(self), self.architecture.longest
        if max_length is not None:
            if not isinstance(max_length, Integral) or not _LEAST_LENGTH <= max_length <= longest:
                raise InputError(
                    f"{argument('--max-length')} must be from {_LEAST_LENGTH} to this encoder's limit, {longest:,}, "
                    f"not {max_length}."
                )
            other._read_up_to(int(max_length))
            other._length_is_given = True
        if window is not None and (not isinstance(window, Integral) or window < 1):
            raise InputError(f"{argument('--window')} must be a positive number of tokens, not {window}.")
        if long != "cut" and (long or self.windowing):
            before = self.windowing or Windowing()
            required = long == "window" if long else before.required
            other.windowing = Windowing(window or before.size, window_label or before.label, required)
            other.windowing.proves(self.labels)
        elif window or window_label:
            raise InputError(
                f"{argument('--window')} and {argument('--window-label')} do not apply with {argument('--long', 'cut')}."
            )
        else:
            other.windowing = None
        return other

    @property
    def longest(self) -> int:
        """The most tokens that are ever read at once. Unless the user set `max_length`, it is the encoder's limit."""
        return self.max_length if self._length_is_given else self.architecture.longest_pair(self.max_length)

    def at_longest(self) -> Self:
        """Return a copy that shares the weights, and that truncates no pair of up to `longest` tokens."""
        other = copy.copy(self)
        other._read_up_to(self.longest)
        return other

    def _read_up_to(self, max_length: int) -> None:
        raise NotImplementedError
