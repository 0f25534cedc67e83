"""The spelling of labels, and how the labels of a data set are matched to those of a model."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from nli_dist.errors import InputError
from nli_dist.wording import argument, worded

NLI = ("entailment", "neutral", "contradiction")
NOT_ENTAILMENT = "non-entailment"
BINARY = ("entailment", NOT_ENTAILMENT)
NLI_NAMES = frozenset([*NLI, NOT_ENTAILMENT])
MAX_LABELS = 100
DROP = "-"
"""A row with this label counts as unlabelled, and is usually dropped."""

LETTERS = {name[0]: name for name in NLI}
"""The one-letter forms of NLI's labels. They apply only if a set has no other one-letter label, so the n of y/n is not
neutral."""

_ALIASES = {
    "entails": "entailment",
    "entail": "entailment",
    "contradicts": "contradiction",
    "nonentailment": NOT_ENTAILMENT,
    "notentailment": NOT_ENTAILMENT,
}
"""These spellings always mean one of NLI's labels."""
_SYNONYMS = {
    "entailed": "entailment",
    "contradict": "contradiction",
    "contradicted": "contradiction",
    "contradictory": "contradiction",
    **dict.fromkeys(["notentailed", "nonentailed", "notentail", "notentails", "noentailment"], NOT_ENTAILMENT),
}
"""These spellings mean one of NLI's labels only in a set of NLI. Elsewhere, each is a separate label."""
_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.[0-9]{1,9})?")


def canonical(name: str) -> str:
    """Return the standard spelling of a label: trimmed, in lower case, and with `entails` and the like replaced."""
    name = name.strip().lower()
    return _ALIASES.get(re.sub(r"[-_ ]", "", name), name)


def synonym(name: str) -> str | None:
    """Return the NLI label that a canonical name such as `entailed` stands for in a set of NLI, or None."""
    return _SYNONYMS.get(re.sub(r"[-_ ]", "", name))


def label_key(value: object) -> str:
    """Return the text by which a label is looked up in a mapping. It is the same for 1, 1.0 and "1"."""
    name = canonical(unicodedata.normalize("NFC", "" if value is None else str(value)))
    return f"{Decimal(name).normalize():f}" if _NUMBER.fullmatch(name) else name


def label_mapping(renaming: Mapping[Any, Any]) -> dict[str, str]:
    """Check a user's renaming of labels, and return it as a mapping from `label_key`s to canonical names or `DROP`. A
    bad renaming raises `ValueError`."""
    mapping: dict[str, str] = {}
    for key, value in renaming.items():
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
    """Join labels with commas for a message, and escape any control characters in them."""
    return ", ".join(label if label.isprintable() else repr(label) for label in labels)


def is_nli(labels: Collection[str]) -> bool:
    """Return whether a model with these labels says if a pair is entailed, and has no label that NLI lacks."""
    return "entailment" in labels and set(labels) <= NLI_NAMES


def label_set(seen: Collection[str]) -> tuple[str, ...]:
    """Return the labels for a model that trains on the `seen` labels, in the order of its logits.

    If neutral or contradiction was seen, `non-entailment` gets no logit, because it means either of those two.
    """
    for known in (NLI, BINARY):
        if set(seen) <= set(known):
            return tuple(name for name in known if name in seen)
    return NLI if set(seen) <= NLI_NAMES else tuple(sorted(seen))


@dataclass(frozen=True)
class Alignment:
    """How a model's labels map to the labels in which a data set is scored."""

    labels: tuple[str, ...]
    """The labels in which the set is scored."""
    from_model: tuple[int, ...]
    """For each of the model's labels, its position in `labels`."""

    def index(self, name: str) -> int:
        """Return the position of a gold label in `labels`. Neutral and contradiction may count as `non-entailment`."""
        return self.labels.index(name if name in self.labels else NOT_ENTAILMENT)


def align(model: Sequence[str], gold: Collection[str]) -> Alignment:
    """Match a set's gold labels to a model's labels by name, or raise `InputError` if the model lacks one.

    If the set or the model has `non-entailment`, neutral and contradiction are merged into it.
    """
    merges = NOT_ENTAILMENT in gold or NOT_ENTAILMENT in model
    if merges and "entailment" in model and {*model, *gold} <= NLI_NAMES:
        return Alignment(BINARY, tuple(int(name != "entailment") for name in model))
    unknown = sorted(set(gold) - set(model))
    if unknown:
        raise InputError(
            worded(
                "unknown label {!r}; the model's labels are {}, and the set's are {}. Rename labels with {} (data.labels in "
                "a recipe) or {}.",
                unknown[0][:60],
                listed(model),
                listed(sorted(gold)),
                argument("--labels", {"A": "B"}),
                argument("--model-labels", {"A": "B"}),
            )
        )
    return Alignment(tuple(model), tuple(range(len(model))))
