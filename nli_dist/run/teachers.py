"""Find the teacher that a setting such as `method.teacher` names: a model, or the settings of one to train."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nli_dist.arguments.models import is_stock
from nli_dist.config.recipes import is_within, override_keys
from nli_dist.config.schema import Config, flatten
from nli_dist.data.tokens import PairLimit
from nli_dist.errors import InputError
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.content import ModelContent
from nli_dist.inference.initial_model import packed
from nli_dist.inference.model_labels import ModelLabels, ModelLabelsError
from nli_dist.inference.precision import at_precision
from nli_dist.io.cache import Cache, digest
from nli_dist.labels import BINARY, NLI, listed
from nli_dist.run.initial_model import absolute_name, describe, open_model, saved_model_folder
from nli_dist.run.settings import check_config

_TEACHER_SETTINGS = ("encoder", "seed", "method", "train", "lora", "debias", "data.augment", "data.max_length")


@dataclass(frozen=True)
class NamedTeacher:
    """A teacher that already exists as a model."""

    content: ModelContent
    renaming: str
    """The user's new names for the model's labels, as JSON."""
    logit_names: tuple[str, ...]
    precision: str
    limit: PairLimit | None = field(default=None, compare=False, repr=False)

    @property
    def key(self) -> str:
        """A digest of everything that decides the teacher's answers."""
        return digest(self.content.digest, self.logit_names) + precision_key(self.precision)

    def load(self) -> Classifier:
        model = open_model(self.content, json.loads(self.renaming))
        return model if self.precision == "fp32" else at_precision(packed(model), self.precision)


def precision_key(precision: str) -> str:
    """Return what a teacher's precision adds to its key. For fp32 it is nothing, as in the records of stored runs."""
    return "" if precision == "fp32" else f" in {precision}"


def find_teacher(
    name: str,
    new_labels: ModelLabels | None,
    labels: Sequence[str],
    cache: Cache,
    commits: Mapping[str, str],
    precision: str,
) -> NamedTeacher:
    """Return the teacher with this name. It is opened here, so a bad one is refused before a cluster starts."""
    saved = None if is_stock(name) else saved_model_folder(name, cache)
    content = ModelContent.of_saved(saved) if saved else ModelContent.of_stock(absolute_name(name), commits)
    renaming = json.dumps(new_labels)
    teacher_labels, logit_names, limit = describe(content, renaming)
    if set(teacher_labels) != set(labels) and (set(teacher_labels), set(labels)) != (set(NLI), set(BINARY)):
        raise ModelLabelsError(
            "{name} has the labels {theirs}, and this run has {ours}. Rename the teacher's with {setting}={{A: B}}.",
            name=name,
            theirs=listed(teacher_labels),
            ours=listed(labels),
        )
    return NamedTeacher(content, renaming, logit_names, precision, limit)


def teacher_config(student: Config, settings: Mapping[str, Any], cache: Cache, precision: str) -> Config:
    """Return the config of a teacher's run: the student's with the baseline method, and with `settings` applied.

    Its seed is `data.seed`, so the runs of a study that differ only in `seed` share one teacher.
    """
    changes = flatten(dict(settings))
    if refused := [key for key in changes if not any(is_within(key, allowed) for allowed in _TEACHER_SETTINGS)]:
        raise InputError(f"It cannot set {refused[0]}. A teacher may set only {', '.join(_TEACHER_SETTINGS)}.")
    baseline: dict[str, Any] = {"method": {"name": "baseline"}, "debias": {}, "mlflow": {}, "seed": student.data.seed}
    baseline |= {"data.augment": {}, "data.test": {}, "data.stress_rows": 0, "data.cache_dir": cache.root.uri}
    baseline |= {"data.suites": {}, "train.teacher": None, "train.teacher_labels": None}
    baseline["scale.precision"] = precision
    baseline["output_dir"] = str(cache.root / "models" / "teacher")  # The real folder is known only after planning.
    if "encoder" in changes or "train.init_from" in changes:
        baseline |= {"train.init_from": None, "train.init_labels": None, "train.keep_initial": 0, "lora": {}}
        baseline["train.vocabulary_size"] = None
    if "train.epochs" in changes:
        baseline["train.max_steps"] = None
    return check_config(override_keys(override_keys(student.model_dump(), baseline), changes))
