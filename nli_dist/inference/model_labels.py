"""`--model-labels`: the name that each of a model's logits takes.

`compare` gives every model the same value, so one that is not meant for a model gives a notice, not an error.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from typing import Any

from nli_dist.errors import InputError
from nli_dist.labels import DROP, LETTERS, canonical, label_key, label_mapping

logger = logging.getLogger("nli_dist")

ModelLabels = Sequence[str] | Mapping[str, str]
"""Names in the order of a Hugging Face model's logits, or any model's own names with a new name for each."""

_NUMBERED = re.compile(r"(?:label_)?(\d+)", re.IGNORECASE)


def config_labels(model: str, config: Any, given: ModelLabels | None) -> list[str]:
    """What a Hugging Face config calls its logits. Its two maps must agree, unless `given` lists the names anew."""
    if sorted(config.id2label) != list(range(config.num_labels)):
        raise InputError(
            f"In the config of '{model}', id2label must number the labels from 0 to {config.num_labels - 1}."
        )
    own = [str(config.id2label[index]) for index in range(config.num_labels)]
    if given is not None and not isinstance(given, Mapping):
        return own
    for key, value in (config.label2id or {}).items():
        name, number = (str(key), str(value)) if str(value).isdecimal() else (str(value), str(key))  # some are inverted
        other = own[int(number)] if number.isdecimal() and int(number) < len(own) else None
        # A name such as LABEL_0 is a default that was never replaced, and says nothing.
        if _NUMBERED.fullmatch(name) or _NUMBERED.fullmatch(other or "") or canonical(name) == canonical(other or ""):
            continue
        if other is None and canonical(name) not in map(canonical, own):
            continue  # such as "-": -1, for rows with no label
        raise InputError(
            f"The config of '{model}' contradicts itself: label2id gives '{name}' the number {number}, but id2label "
            f"lists the labels as {', '.join(own)}. Correct config.json, or give the names in the order of its logits, "
            "as in --model-labels entailment,neutral,contradiction."
        )
    return own


def stock_names(model: str, own: Sequence[str], given: ModelLabels | None) -> tuple[str, ...]:
    """For a Hugging Face model whose config calls its logits `own`."""
    numbered = all(_NUMBERED.fullmatch(label) for label in own)
    names = _spelt(own)
    if given is None or isinstance(given, Mapping):
        new = _matched(model, names, given or {})
        if numbered and len(new) < len(own):
            raise InputError(
                f"'{model}' does not name its labels, and models order them differently. Give the names of all "
                f"{len(own)} in the order of its logits, as in --model-labels entailment,neutral,contradiction."
            )
        if not new and len(set(names)) < len(names):
            raise InputError(f"'{model}' has {len(own)} logits, so it needs {len(own)} different labels.")
        return _spelt([new.get(index, name) for index, name in enumerate(names)])
    if isinstance(given, str) or len(given) != len(own):
        raise InputError(f"'{model}' has {len(own)} logits, so it needs a list of {len(own)} labels.")
    listed = _spelt(given)
    if not numbered and listed != names:
        logger.warning(
            "'%s' calls its logits %s, but the list in --model-labels makes them %s.",
            model,
            ", ".join(names),
            ", ".join(listed),
        )
    return listed


def renamed(model: str, labels: Sequence[str], given: ModelLabels) -> tuple[str, ...]:
    """For a model that has its `labels` already. Only a mapping changes them."""
    if isinstance(given, Mapping):
        new = _matched(model, labels, given)
        return _spelt([new.get(index, name) for index, name in enumerate(labels)]) if new else tuple(labels)
    if _spelt(given) != tuple(labels):
        logger.warning(
            "The list in --model-labels is not used for '%s', whose labels are %s. To rename them, give OLD=NEW.",
            model,
            ", ".join(labels),
        )
    return tuple(labels)


def _spelt(labels: Sequence[str]) -> tuple[str, ...]:
    names = [canonical(str(label)) for label in labels]
    if not all(names):
        raise InputError("A label in --model-labels is empty.")
    return tuple(LETTERS[name] for name in names) if set(names) <= set(LETTERS) else tuple(names)


def _matched(model: str, labels: Sequence[str], given: Mapping[str, str]) -> dict[int, str]:
    """The new names by position. A key is a label's name, or else its number."""
    try:
        mapping = label_mapping(given)
    except ValueError as error:
        raise InputError(f"--model-labels: {error}") from None
    if DROP in mapping.values():
        raise InputError("--model-labels cannot drop one of a model's labels. Give it a name.")
    new: dict[int, str] = {}
    keys, unused, by_number = [label_key(label) for label in labels], [], []
    for key, name in mapping.items():
        index = next((keys.index(each) for each in (key, LETTERS.get(key)) if each in keys), None)
        if index is None and (number := _NUMBERED.fullmatch(key)) and int(number[1]) < len(labels):
            index = int(number[1])
            if not _NUMBERED.fullmatch(labels[index]) and labels[index] != name:
                by_number.append(f"{labels[index]} to {name}")
        if index is None:
            unused.append(key)
        elif new.setdefault(index, name) != name:
            raise InputError(f"--model-labels gives the label '{labels[index]}' of '{model}' two names.")
    if unused:
        logger.warning(
            "'%s' has no label %s, so that part of --model-labels is not used for it. Its labels are %s.",
            model,
            " or ".join(f"'{key}'" for key in unused),
            ", ".join(labels),
        )
    if by_number:
        logger.warning("'%s' names its labels, and --model-labels renames by number: %s.", model, ", ".join(by_number))
    return new
