"""Work out the label of each of a model's logits, from its config and from the user's `--model-labels`.

`compare` passes the same value to every model, so a value that does not apply to a model causes only a warning.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from nli_dist.errors import InputError
from nli_dist.labels import DROP, LETTERS, NLI, canonical, label_key, label_mapping
from nli_dist.wording import Message, argument, worded

logger = logging.getLogger("nli_dist")

ModelLabels = Sequence[str] | Mapping[str, str]
"""Either the labels of a Hugging Face model in the order of its logits, or a mapping from old labels to new ones."""

_NUMBERED = re.compile(r"(?:label_)?(\d+)", re.IGNORECASE)


def labels_argument(value: ModelLabels | None = None) -> Message:
    """Return the option that renames a model's labels, for a message. `load_model` has a name of its own for it."""
    option = argument("--model-labels", value)
    return Message(f"{option.python} (`labels` in load_model)", option.command_line)


class ModelLabelsError(InputError):
    """An error whose message names the setting that renames a model's labels.

    That setting is `--model-labels` for a command, but a recipe has other names for it. So the message is a template,
    in which `{setting}` is the setting's name and `{example}` is an example of its use. `values` fill the other fields.
    """

    def __init__(self, template: str, **values: object) -> None:
        self._message = partial(worded, template, **values)
        super().__init__(self._message(setting=labels_argument(), example=labels_argument(NLI)))

    def for_setting(self, key: str) -> InputError:
        """Return the same error, worded for a recipe's setting such as `train.init_labels`."""
        return InputError(self._message(setting=key, example=f"{key}=[{','.join(NLI)}]"))

    def __reduce__(self) -> tuple[Any, ...]:
        return InputError, self.args  # so that another process does not read the finished message as a template


def config_labels(model: str, config: Any, requested: ModelLabels | None) -> list[str]:
    """Return the labels in a Hugging Face config. Its two label maps must agree, unless the user lists new labels."""
    if sorted(config.id2label) != list(range(config.num_labels)):
        raise InputError(
            f"In the config of '{model}', id2label must number the labels from 0 to {config.num_labels - 1}."
        )
    labels = [str(config.id2label[index]) for index in range(config.num_labels)]
    if requested is not None and not isinstance(requested, Mapping):
        return labels
    for key, value in (config.label2id or {}).items():
        name, number = (str(key), str(value)) if str(value).isdecimal() else (str(value), str(key))  # some are inverted
        other = labels[int(number)] if number.isdecimal() and int(number) < len(labels) else None
        # A name such as LABEL_0 is a default that was never replaced, and says nothing.
        if _NUMBERED.fullmatch(name) or _NUMBERED.fullmatch(other or "") or canonical(name) == canonical(other or ""):
            continue
        if other is None and canonical(name) not in map(canonical, labels):
            continue  # such as "-": -1, for rows with no label
        raise ModelLabelsError(
            "The config of '{model}' contradicts itself: label2id gives '{name}' the number {number}, but id2label lists "
            "the labels as {labels}. Correct config.json, or give the names in the order of its logits, as in {example}.",
            model=model,
            name=name,
            number=number,
            labels=", ".join(labels),
        )
    return labels


def stock_names(model: str, in_config: Sequence[str], requested: ModelLabels | None) -> tuple[str, ...]:
    """Return the label of each logit of a Hugging Face model: those in its config, with the user's changes."""
    numbered = all(_NUMBERED.fullmatch(label) for label in in_config)
    names = _spelt(in_config)
    if requested is None or isinstance(requested, Mapping):
        new = _matched(model, names, requested or {})
        if numbered and len(new) < len(in_config):
            raise ModelLabelsError(
                "'{model}' does not name its labels, and models order them differently. Give the names of all "
                "{count} in the order of its logits, as in {example}.",
                model=model,
                count=len(in_config),
            )
        if not new and len(set(names)) < len(names):
            raise InputError(f"'{model}' has {len(in_config)} logits, so it needs {len(in_config)} different labels.")
        return _spelt([new.get(index, name) for index, name in enumerate(names)])
    if isinstance(requested, str) or len(requested) != len(in_config):
        raise InputError(f"'{model}' has {len(in_config)} logits, so it needs a list of {len(in_config)} labels.")
    listed = _spelt(requested)
    if not numbered and listed != names:
        old, new_names = ", ".join(names), ", ".join(listed)
        logger.warning(
            "'%s' calls its logits %s, but the list in %s makes them %s.", model, old, labels_argument(), new_names
        )
    return listed


def renamed(model: str, labels: Sequence[str], requested: ModelLabels) -> tuple[str, ...]:
    """Return the labels of a trained or loaded model with the user's changes. A mapping renames, and a list is ignored."""
    if isinstance(requested, Mapping):
        new = _matched(model, labels, requested)
        return _spelt([new.get(index, name) for index, name in enumerate(labels)]) if new else tuple(labels)
    if _spelt(requested) != tuple(labels):
        logger.warning(
            "The list in %s is not used for '%s', whose labels are %s. To rename them, give %s.",
            labels_argument(),
            model,
            ", ".join(labels),
            Message('{"OLD": "NEW"}', "OLD=NEW"),
        )
    return tuple(labels)


def _spelt(labels: Sequence[str]) -> tuple[str, ...]:
    """Return the labels in their standard spelling, with the letters e, n and c written out."""
    names = [canonical(str(label)) for label in labels]
    if not all(names):
        raise ModelLabelsError("A label in {setting} is empty.")
    return tuple(LETTERS[name] for name in names) if set(names) <= set(LETTERS) else tuple(names)


def _matched(model: str, labels: Sequence[str], requested: Mapping[str, str]) -> dict[int, str]:
    """Return the new labels by logit index. A key of the user's mapping is a label's name, or else its index."""
    try:
        mapping = label_mapping(requested)
    except ValueError as error:
        raise ModelLabelsError("{setting}: {error}", error=error) from None
    if DROP in mapping.values():
        raise ModelLabelsError("{setting} cannot drop one of a model's labels. Give it a name.")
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
            raise ModelLabelsError(
                "{setting} gives the label '{old}' of '{model}' two names.", old=labels[index], model=model
            )
    if unused:
        logger.warning(
            "'%s' has no label %s, so that part of %s is not used for it. Its labels are %s.",
            model,
            " or ".join(f"'{key}'" for key in unused),
            labels_argument(),
            ", ".join(labels),
        )
    if by_number:
        logger.warning(
            "'%s' names its labels, and %s renames by number: %s.", model, labels_argument(), ", ".join(by_number)
        )
    return new
