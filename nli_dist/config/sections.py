"""A whole recipe: a run's settings, and the sections that only some commands read."""

from collections.abc import Mapping
from typing import Any

from nli_dist.config.k8s import K8sSection
from nli_dist.config.recipes import Overrides, Recipe, read_recipe
from nli_dist.config.schema import Config
from nli_dist.config.search import TuneSection
from nli_dist.config.study import StudySection
from nli_dist.errors import InputError

_OWN_SECTION = {"tune": "a search", "study": "a study"}


class WholeRecipe(Config):
    """Gives the type of every key, for reading overrides."""

    tune: TuneSection
    study: StudySection
    k8s: K8sSection


def read_for(command: str, recipe: Recipe, overrides: Overrides) -> tuple[dict[str, Any], K8sSection]:
    """The values that the command takes, and apart from them the `k8s` section."""
    overrides = overrides if isinstance(overrides, Mapping) else list(overrides)
    values = read_recipe(recipe, overrides, WholeRecipe)
    if command == "study":
        _drop_overridden(values.get("study"), [key.partition("=")[0].strip() for key in overrides])
    for section, what in _OWN_SECTION.items():
        if section != command and values.pop(section, None):
            raise InputError(f"This recipe is {what}. Run it with `nli-dist {section}`, or add {section}=null.")
    return values, K8sSection.parse(values.pop("k8s", None) or {}, "k8s.")


def _drop_overridden(study: Any, keys: list[str]) -> None:
    """An override wins over a variant's own value, so that one override shrinks a whole study."""
    variants = study.get("variants") if isinstance(study, dict) else None
    for variant in variants.values() if isinstance(variants, dict) else ():
        for key in list(variant) if isinstance(variant, dict) else ():
            if any(key == given or str(key).startswith(f"{given}.") for given in keys):
                del variant[key]
