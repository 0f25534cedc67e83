"""Label names, and how a set's labels line up with a model's."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from nli_dist.errors import InputError

NLI = ("entailment", "neutral", "contradiction")
NOT_ENTAILMENT = "non-entailment"
BINARY = ("entailment", NOT_ENTAILMENT)
NLI_NAMES = frozenset([*NLI, NOT_ENTAILMENT])
MAX_LABELS = 100
DROP = "-"
"""The label of a row that has none."""

LETTERS = {name[0]: name for name in NLI}
"""Abbreviations, in a set that has no other one-letter label: the n of y/n is not neutral."""

_ALIASES = {
    "entails": "entailment",
    "entail": "entailment",
    "contradicts": "contradiction",
    "nonentailment": NOT_ENTAILMENT,
    "notentailment": NOT_ENTAILMENT,
}
_SYNONYMS = {
    "entailed": "entailment",
    "contradict": "contradiction",
    "contradicted": "contradiction",
    "contradictory": "contradiction",
    **dict.fromkeys(["notentailed", "nonentailed", "notentail", "notentails", "noentailment"], NOT_ENTAILMENT),
}
_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.[0-9]{1,9})?")


def canonical(name: str) -> str:
    """The one spelling of a label: trimmed, in lower case, with NLI's synonyms made one."""
    name = name.strip().lower()
    return _ALIASES.get(re.sub(r"[-_ ]", "", name), name)


def synonym(name: str) -> str | None:
    """The NLI label that a canonical name means in a set of NLI. In another set, or a model, it is a name of its own."""
    return _SYNONYMS.get(re.sub(r"[-_ ]", "", name))


def label_key(value: object) -> str:
    """What a label is matched by in a mapping: its canonical name, with one spelling for 1, 1.0 and "1"."""
    name = canonical(unicodedata.normalize("NFC", "" if value is None else str(value)))
    return f"{Decimal(name).normalize():f}" if _NUMBER.fullmatch(name) else name


def label_mapping(given: Mapping[Any, Any]) -> dict[str, str]:
    """A user's renaming of labels, from each `label_key` to a canonical name or to DROP. Raises ValueError."""
    mapping: dict[str, str] = {}
    for key, value in given.items():
        name = DROP if value is None else label_key(value)
        if not name or isinstance(value, list | tuple | dict):
            raise ValueError(f"give {str(key)[:40]!r} one name, or - to drop its rows.")
        if mapping.setdefault(label_key(key), name) != name:
            raise ValueError(f"{str(key)[:40]!r} is given two names.")
    if len({*mapping.values()} - {DROP}) > MAX_LABELS:
        raise ValueError(f"give at most {MAX_LABELS} different names.")
    if all(name in LETTERS or name in NLI_NAMES or name == DROP or synonym(name) for name in mapping.values()):
        return {key: LETTERS.get(name, name) for key, name in mapping.items()}
    return mapping


def listed(labels: Iterable[str]) -> str:
    """Labels for a message, with control characters escaped."""
    return ", ".join(label if label.isprintable() else repr(label) for label in labels)


def label_set(seen: Collection[str]) -> tuple[str, ...]:
    """The labels of a training set, in the order that a model gives its logits.

    Beside neutral or contradiction, `non-entailment` is no label of its own: it stands for either.
    """
    for known in (NLI, BINARY):
        if set(seen) <= set(known):
            return tuple(name for name in known if name in seen)
    return NLI if set(seen) <= NLI_NAMES else tuple(sorted(seen))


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
    merges = NOT_ENTAILMENT in gold or NOT_ENTAILMENT in model
    if merges and "entailment" in model and {*model, *gold} <= NLI_NAMES:
        return Alignment(BINARY, tuple(int(name != "entailment") for name in model))
    unknown = sorted(set(gold) - set(model))
    if unknown:
        raise InputError(
            f"unknown label {unknown[0][:60]!r}; the model's labels are {listed(model)}, and the set's are "
            f"{listed(sorted(gold))}. Rename labels with --labels A=B (data.labels in a recipe) or --model-labels A=B."
        )
    return Alignment(tuple(model), tuple(range(len(model))))
