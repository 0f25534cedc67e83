"""Label names, and how a set's labels line up with a model's."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nli_dist.errors import InputError

NLI = ("entailment", "neutral", "contradiction")
NOT_ENTAILMENT = "non-entailment"
BINARY = ("entailment", NOT_ENTAILMENT)
MAX_LABELS = 100

LETTERS = {name[0]: name for name in NLI}
"""Abbreviations, in a set that has no other one-letter label: the n of y/n is not neutral."""

_ALIASES = {
    "entails": "entailment",
    "entail": "entailment",
    "contradicts": "contradiction",
    "nonentailment": NOT_ENTAILMENT,
    "notentailment": NOT_ENTAILMENT,
}


def canonical(name: str) -> str:
    """The one spelling of a label: trimmed, in lower case, with NLI's synonyms made one."""
    name = name.strip().lower()
    return _ALIASES.get(re.sub(r"[-_ ]", "", name), name)


def label_set(seen: Collection[str]) -> tuple[str, ...]:
    """The labels of a training set, in the order that a model gives its logits."""
    for known in (NLI, BINARY):
        if set(seen) <= set(known):
            return tuple(name for name in known if name in seen)
    return tuple(sorted(seen))


@dataclass(frozen=True)
class Alignment:
    """The labels that a set is scored in, and where each of the model's labels falls among them."""

    labels: tuple[str, ...]
    from_model: tuple[int, ...]

    def index(self, name: str) -> int:
        """The position of a gold label."""
        return self.labels.index(name if name in self.labels else NOT_ENTAILMENT)


def align(model: Sequence[str], gold: Collection[str]) -> Alignment:
    """Match a set's labels to a model's by name.

    Neutral and contradiction merge when either side says only "not entailment".
    """
    nli = {*NLI, NOT_ENTAILMENT}
    merges = NOT_ENTAILMENT in gold or NOT_ENTAILMENT in model
    if merges and "entailment" in model and {*model, *gold} <= nli:
        return Alignment(BINARY, tuple(int(name != "entailment") for name in model))
    unknown = sorted(set(gold) - set(model))
    if unknown:
        raise InputError(f"unknown label '{unknown[0]}'; the model's labels are {', '.join(model)}")
    return Alignment(tuple(model), tuple(range(len(model))))
