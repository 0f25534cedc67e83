"""A whole recipe: a run's settings, and the sections that only some commands read."""

import logging
from collections.abc import Mapping
from typing import Any

from nli_dist.config.k8s import K8sSection
from nli_dist.config.recipes import Overrides, Recipe, is_within, read_recipe
from nli_dist.config.schema import Config
from nli_dist.config.search import TuneSection
from nli_dist.config.study import StudySection
from nli_dist.errors import InputError

logger = logging.getLogger("nli_dist")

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
    """An override wins over a variant's own key, so that one override shrinks a whole study. The user is told."""
    variants = study.get("variants") if isinstance(study, dict) else None
    for name, variant in variants.items() if isinstance(variants, dict) else ():
        if not isinstance(variant, dict):
            continue
        beaten = [key for key in variant if any(is_within(str(key), given) for given in keys)]
        if lost := ", ".join(f"{key}={variant.pop(key)}" for key in beaten):
            rest = "" if variant else " It no longer differs from the plain recipe."
            logger.warning("The command line overrides %s in the variant '%s'.%s", lost, name, rest)
        if missed := [(given, key) for given in keys for key in variant if is_within(given, str(key))]:
            logger.warning(
                "%s does not reach the variant '%s', which sets all of `%s`.", missed[0][0], name, missed[0][1]
            )
