"""A run's settings: from a recipe to a checked `Config`, without opening any data."""

from typing import Any

from nli_dist.config.named_sets import TrainingSet
from nli_dist.config.recipes import Overrides, Recipe, override_keys
from nli_dist.config.run_format import FIXED_DEFAULTS
from nli_dist.config.schema import Config
from nli_dist.config.sections import read_for
from nli_dist.data.stages.experts import EXPERTS
from nli_dist.errors import InputError, suggestion
from nli_dist.evaluation.debias import EXPERT
from nli_dist.inference.classifier import MAX_STRENGTH, check_rule
from nli_dist.io.cache import Cache, digest
from nli_dist.io.readers.sources import as_path, is_table
from nli_dist.methods.factory import method_options
from nli_dist.run.identity import complete, may_change


def read_values(command: str, recipe: Recipe, overrides: Overrides) -> dict[str, Any]:
    """The recipe with its overrides, not yet checked. A table in memory becomes the path of a copy in the cache."""
    values = read_for(command, recipe, overrides)[0]
    if isinstance(data := values.get("data"), dict):
        cache = Cache.at(folder if isinstance(folder := data.get("cache_dir"), str) else None)
        for key in {"train", "validation"} & data.keys():
            data[key] = _with_paths(data[key], cache)
        if isinstance(data.get("test"), dict):
            data["test"] = {name: _with_paths(given, cache) for name, given in data["test"].items()}
    return values


def resolve_config(recipe: Recipe, overrides: Overrides) -> Config:
    return check_config(read_values("train", recipe, overrides))


def check_config(values: dict[str, Any]) -> Config:
    """Check every setting that can be checked without opening a file, and give the run a folder."""
    config = complete(Config.parse(values))
    options, debias = method_options(config.method), config.debias
    if unknown := [name for name in options.experts if name not in EXPERTS]:
        raise InputError(f"method.expert='{unknown[0]}' is not valid. {suggestion(unknown[0], EXPERTS)}")
    if debias.rule != "auto":
        check_rule(debias.rule, [*options.rules, EXPERT], f"debias.rule: {config.method.name}, with these settings,")
    elif not options.rules and debias.strength not in ("auto", 0):
        raise InputError(
            f"debias.strength needs a rule, and {config.method.name} has none of its own. Set debias.rule=expert."
        )
    if debias.strength != "auto" and debias.strength > MAX_STRENGTH:
        raise InputError(f"debias.strength={debias.strength:g} is past the limit of {MAX_STRENGTH:g}.")
    if config.output_dir is not None:
        return config
    return with_keys(config, {"output_dir": f"runs/{config.method.short_name}-{settings_digest(config)}"})


def settings_digest(config: Config, *more: object) -> str:
    """Names a default folder, so that the same command finds it again."""
    return digest(changed_settings(config), *more)[:8]


def changed_settings(config: Config, *, maths_only: bool = False) -> dict[str, Any]:
    """The settings that decide a run's result, less the defaults: releases add keys. `maths_only` leaves out its files."""
    defaults = Config.parse({"data": {"train": "-"}, "method": config.method.name}).flat()
    fields = type(method_options(config.method)).model_construct(name=config.method.name).model_dump(mode="json")
    defaults |= {f"method.{key}": value for key, value in fields.items()}
    earlier = defaults | FIXED_DEFAULTS  # so that a recipe which writes one of these out keeps the name of its folder
    own = {key: value for key, value in config.flat().items() if value not in (defaults.get(key), earlier.get(key))}
    kept = {
        key: value for key, value in own.items() if not may_change(key) or (key.startswith("data.") and not maths_only)
    }
    return kept | {"method.name": config.method.name} if maths_only else kept


def with_keys(config: Config, changes: dict[str, Any]) -> Config:
    return Config.parse(override_keys(config.model_dump(), changes))


def _with_paths(given: Any, cache: Cache) -> Any:
    if isinstance(given, dict) and "path" in given:
        return given | {"path": _with_paths(given["path"], cache)}
    if isinstance(given, list) and not all(map(_is_row, given)):
        return [_with_paths(each, cache) for each in given]
    return as_path(given, cache) if is_table(given) and len(given) else given


def _is_row(item: object) -> bool:
    """A list of dicts is one table, unless they are the mappings that name sets."""
    settings = TrainingSet.model_fields.keys()
    return isinstance(item, dict) and len(item.keys() - settings) >= 2  # one stray key is a typing error, two a pair
