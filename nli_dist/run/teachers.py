"""What `method.teacher` and `data.augment.teacher` name: a model that exists, or the settings of one to train."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch

from nli_dist.arguments.models import is_stock
from nli_dist.config.recipes import is_within, override_keys
from nli_dist.config.schema import Config, flatten
from nli_dist.errors import InputError
from nli_dist.evaluation.debias import EXPERT
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.content import ModelContent
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.io.cache import Cache, digest
from nli_dist.io.storage import Location
from nli_dist.labels import BINARY, NLI, listed
from nli_dist.run.initial_model import absolute, open_model, open_once, saved_copy
from nli_dist.run.settings import check_config

_OWN_SETTINGS = ("encoder", "seed", "method", "train", "lora", "debias", "data.augment", "data.max_length")


@dataclass(frozen=True)
class NamedTeacher:
    content: ModelContent
    renaming: str
    """The user's names for its labels, as JSON."""
    logit_names: tuple[str, ...]

    @property
    def key(self) -> str:
        """A digest of all that decides its answers."""
        return digest(self.content.digest, self.logit_names)

    @property
    def place(self) -> Location | None:
        """What every node must see. A model on the Hub has none."""
        name = self.content.name
        return Location.of(name) if self.content.is_saved or Path(name).is_dir() else None

    def load(self) -> Classifier:
        return open_model(self.content, json.loads(self.renaming))


def find_teacher(
    name: str, given: ModelLabels | None, labels: Sequence[str], cache: Cache, commits: Mapping[str, str]
) -> NamedTeacher:
    """The model is opened once here, so that one that does not load or fit is refused before a cluster starts."""
    saved = None if is_stock(name) else saved_copy(name, cache)
    content = ModelContent.of_saved(saved) if saved else ModelContent.of_stock(absolute(name), commits)
    renaming = json.dumps(given)
    own, logit_names = open_once(content, renaming)
    if set(own) != set(labels) and (set(own), set(labels)) != (set(NLI), set(BINARY)):
        raise InputError(
            f"{name} has the labels {listed(own)}, and this run has {listed(labels)}. "
            "Rename the teacher's with --model-labels={A: B}."
        )
    return NamedTeacher(content, renaming, logit_names)


@lru_cache(maxsize=4)
def weights_only_key(teacher: NamedTeacher) -> str:
    """The fingerprint that runs of formats 1 and 2 recorded for a teacher. It leaves out the tokenizer and the config."""
    model, place, content = teacher.load(), teacher.place, hashlib.sha256()
    for tensor in model.network.state_dict().values():
        content.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy())
    for file in (place / "expert").children(recursive=True) if place and model.debias.rule == EXPERT else ():
        content.update(file.read())
    temperature = [] if model.temperature == 1 else [model.temperature]
    return digest(content.hexdigest(), model.labels, model.debias.rule, model.debias.strength, *temperature)


def teacher_config(student: Config, own: Mapping[str, Any], cache: Cache, precision: str) -> Config:
    """A baseline of the student's run, with `own` settings. Its seed is `data.seed`, so a study's seeds share it."""
    changes = flatten(dict(own))
    if strays := [key for key in changes if not any(is_within(key, allowed) for allowed in _OWN_SETTINGS)]:
        raise InputError(f"It cannot set {strays[0]}. Its own settings may be {', '.join(_OWN_SETTINGS)}.")
    plain: dict[str, Any] = {"method": {"name": "baseline"}, "debias": {}, "mlflow": {}, "seed": student.data.seed}
    plain |= {"data.augment": {}, "data.test": {}, "data.stress_rows": 0, "data.cache_dir": cache.root.uri}
    plain["scale.precision"] = precision
    plain["output_dir"] = str(cache.root / "models" / "teacher")  # its place in the cache is known only from its plan
    if "encoder" in changes or "train.init_from" in changes:
        plain |= {"train.init_from": None, "train.init_labels": None, "lora": {}}
    if "train.epochs" in changes:
        plain["train.max_steps"] = None
    return check_config(override_keys(override_keys(student.model_dump(), plain), changes))
