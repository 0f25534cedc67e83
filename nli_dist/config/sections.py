"""A whole recipe: a run's settings, and the sections that only some commands read."""

from typing import Any

from nli_dist.config.k8s import K8sSection
from nli_dist.config.recipes import Overrides, Recipe, read_recipe
from nli_dist.config.schema import Config
from nli_dist.config.search import TuneSection
from nli_dist.errors import InputError

_OWN_SECTION = {"tune": "a search"}


class WholeRecipe(Config):
    """Gives the type of every key, for reading overrides."""

    tune: TuneSection
    k8s: K8sSection


def read_for(command: str, recipe: Recipe, overrides: Overrides) -> tuple[dict[str, Any], K8sSection]:
    """The values that the command takes, and apart from them the `k8s` section."""
    values = read_recipe(recipe, overrides, WholeRecipe)
    for section, what in _OWN_SECTION.items():
        if section != command and values.pop(section, None):
            raise InputError(f"This recipe is {what}. Run it with `nli-dist {section}`, or add {section}=null.")
    return values, K8sSection.parse(values.pop("k8s", None) or {}, "k8s.")
