"""The fingerprints that runs of formats 1 and 2 recorded for their models. No cache key depends on them."""

import hashlib
from functools import lru_cache

import torch

from nli_dist.evaluation.debias import EXPERT
from nli_dist.inference.content import ModelContent
from nli_dist.inference.saved import weights_digest
from nli_dist.io.cache import digest
from nli_dist.io.storage import Location
from nli_dist.run.plan import Plan
from nli_dist.run.settings import changed_settings
from nli_dist.run.teachers import NamedTeacher


def old_fingerprints(plan: Plan) -> dict[str, str]:
    """Return the old fingerprints of a plan's models, to compare with its record. A current run has none."""
    if plan.run_format >= 3:
        return {}
    fingerprints = {"origin": _weights_digest(plan.origin.content)} if plan.origin.saved else {}
    for role, teacher in (("teacher", plan.teacher), ("labeller", plan.labeller)):
        if isinstance(teacher, NamedTeacher):
            fingerprints[role] = _teacher_digest(teacher)
        elif teacher:
            settings = changed_settings(teacher.config, maths_only=True)
            inputs = teacher.data_and_code_fingerprints | teacher.old_fingerprints
            fingerprints[role] = digest(settings, inputs, teacher.run_format)
    return fingerprints


@lru_cache(maxsize=4)
def _weights_digest(content: ModelContent) -> str:
    return weights_digest(Location(content.name))


@lru_cache(maxsize=4)
def _teacher_digest(teacher: NamedTeacher) -> str:
    """Return a digest of a teacher's weights, labels and debiasing. It leaves out the tokenizer and the config."""
    model, content = teacher.load(), hashlib.sha256()
    for tensor in model.network.state_dict().values():
        content.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy())
    if model.debias.rule == EXPERT:
        for file in (Location(teacher.content.name) / "expert").children(recursive=True):
            content.update(file.read())
    temperature = [] if model.temperature == 1 else [model.temperature]
    return digest(content.hexdigest(), model.labels, model.debias.rule, model.debias.strength, *temperature)
