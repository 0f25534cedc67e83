"""A whole recipe: the settings of a run, and the sections that only `tune`, `study` or `submit` read."""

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

_COMMAND_SECTIONS = {"tune": "a search", "study": "a study"}
"""Each of these sections belongs to the command of the same name, and other commands refuse a recipe that needs it."""


class WholeRecipe(Config):
    """Every key that a recipe may have. It supplies the keys' types for parsing overrides, and is never
    instantiated."""

    tune: TuneSection
    """A hyperparameter search, for `nli-dist tune`."""
    study: StudySection
    """Variants of the recipe to compare over several seeds, for `nli-dist study`."""
    k8s: K8sSection
    """How `nli-dist submit` runs the job on Kubernetes."""


def read_command_recipe(command: str, recipe: Recipe, overrides: Overrides) -> tuple[dict[str, Any], K8sSection]:
    """Read a recipe for `train`, `tune` or `study`. Return its unchecked values, and its checked `k8s` section."""
    overrides = overrides if isinstance(overrides, Mapping) else list(overrides)
    values = read_recipe(recipe, overrides, WholeRecipe)
    keys = [key.partition("=")[0].strip() for key in overrides]
    if command == "study":
        _drop_overridden(values.get("study"), keys)
    if command != "tune" and _has_optional_search(values) and not any(is_within(key, "tune") for key in keys):
        logger.info("The recipe's `tune` section is not used. Only a search reads it.")
        del values["tune"]
    for section, what in _COMMAND_SECTIONS.items():
        if section != command and values.pop(section, None):
            raise InputError(f"This recipe is {what}. Run it with `nli-dist {section}`, or add {section}=null.")
    return values, K8sSection.parse(values.pop("k8s", None) or {}, "k8s.")


def _has_optional_search(values: Mapping[str, Any]) -> bool:
    """Return whether a recipe has a search, and is also one whole run, since it gives every searched key a value."""

    def value_at(key: str) -> Any:
        value: Any = values
        for name in key.split("."):
            value = value.get(name) if isinstance(value, dict) else None
        return value

    space = value_at("tune.space")
    return isinstance(space, dict) and bool(space) and all(value_at(str(key)) is not None for key in space)


def _drop_overridden(study: Any, keys: list[str]) -> None:
    """Remove from a study's variants the keys that the command line overrides, and warn about each variant that changes.

    The command line wins over the variants, so that one override can shrink a whole study.
    """
    variants = study.get("variants") if isinstance(study, dict) else None
    if not isinstance(variants, dict):
        return
    for name, variant in variants.items():
        if not isinstance(variant, dict):
            continue
        overridden = [key for key in variant if any(is_within(str(key), override) for override in keys)]
        if removed := ", ".join(f"{key}={variant.pop(key)}" for key in overridden):
            note = "" if variant else " It no longer differs from the plain recipe."
            logger.warning("The command line overrides %s in the variant '%s'.%s", removed, name, note)
        if shadowed := [(override, key) for override in keys for key in variant if is_within(override, str(key))]:
            override, section = shadowed[0]
            logger.warning("%s does not reach the variant '%s', which sets all of `%s`.", override, name, section)
