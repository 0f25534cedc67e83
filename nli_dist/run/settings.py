"""Turn a recipe and its overrides into a checked `Config`, without opening any data."""

from typing import Any

from nli_dist.config.named_sets import TrainingSet
from nli_dist.config.recipes import Overrides, Recipe, override_keys
from nli_dist.config.run_format import FIXED_DEFAULTS
from nli_dist.config.schema import Config
from nli_dist.config.sections import read_command_recipe
from nli_dist.data.stages.experts import EXPERTS
from nli_dist.errors import InputError, suggestion
from nli_dist.evaluation.calibration import MAX_STRENGTH
from nli_dist.evaluation.debias import EXPERT, check_rule
from nli_dist.io.cache import Cache, digest
from nli_dist.io.readers.sources import as_path, is_table
from nli_dist.methods.factory import method_options
from nli_dist.run.identity import may_change, with_method_defaults


def read_values(command: str, recipe: Recipe, overrides: Overrides) -> dict[str, Any]:
    """Return the recipe with its overrides applied, unchecked. A table in memory becomes the path of a cached copy."""
    values = read_command_recipe(command, recipe, overrides)[0]
    if isinstance(data := values.get("data"), dict):
        cache = Cache.at(folder if isinstance(folder := data.get("cache_dir"), str) else None)
        for key in {"train", "validation"} & data.keys():
            data[key] = _with_paths(data[key], cache)
        if isinstance(data.get("test"), dict):
            data["test"] = {name: _with_paths(value, cache) for name, value in data["test"].items()}
    return values


def resolve_config(recipe: Recipe, overrides: Overrides) -> Config:
    return check_config(read_values("train", recipe, overrides))


def check_config(values: dict[str, Any]) -> Config:
    """Check every setting that can be checked without opening a file, and give the run a folder."""
    config = with_method_defaults(Config.parse(values))
    options, debias = method_options(config.method), config.debias
    if unknown := [name for name in options.experts if name not in EXPERTS]:
        raise InputError(f"method.expert='{unknown[0]}' is not valid. {suggestion(unknown[0], EXPERTS)}")
    if debias.rule != "auto":
        check_rule(debias.rule, [*options.rules, EXPERT], f"debias.rule: {config.method.name}, with these settings,")
    elif not options.rules and debias.strength not in ("auto", 0):
        raise InputError(f"debias.strength needs a rule, and {config.method.name} has none. Set debias.rule=expert.")
    if debias.strength != "auto" and debias.strength > MAX_STRENGTH:
        raise InputError(f"debias.strength={debias.strength:g} is above the limit of {MAX_STRENGTH:g}.")
    if config.output_dir is not None:
        return config
    return with_keys(config, {"output_dir": f"runs/{config.method.short_name}-{settings_digest(config)}"})


def settings_digest(config: Config, *more: object) -> str:
    """Return a short digest for the name of a default `output_dir`, so that the same command finds its folder again."""
    return digest(changed_settings(config), *more)[:8]


def changed_settings(config: Config, *, maths_only: bool = False) -> dict[str, Any]:
    """Return the settings that decide a run's result and are not at their defaults.

    Defaults are left out so that digests stay the same when a release adds a setting. With `maths_only`, the paths of
    the data are left out too, and so is `data.long`, which changes nothing unless a row is long.
    """
    defaults = Config.parse({"data": {"train": "-"}, "method": config.method.name}).flat()
    fields = type(method_options(config.method)).model_construct(name=config.method.name).model_dump(mode="json")
    defaults |= {f"method.{key}": value for key, value in fields.items()}
    old_defaults = defaults | FIXED_DEFAULTS  # A recipe that states an old default must keep the name of its folder.
    changed = {k: v for k, v in config.flat().items() if v not in (defaults.get(k), old_defaults.get(k))}
    if maths_only:
        kept = {k: v for k, v in changed.items() if not may_change(k) and k != "data.long"}
        return kept | {"method.name": config.method.name}
    return {k: v for k, v in changed.items() if not may_change(k) or k.startswith("data.")}


def with_keys(config: Config, changes: dict[str, Any]) -> Config:
    return Config.parse(override_keys(config.model_dump(), changes))


def _with_paths(value: Any, cache: Cache) -> Any:
    """Return a setting that names sets, with each table in it replaced by the path of a cached copy."""
    if isinstance(value, dict) and "path" in value:
        return value | {"path": _with_paths(value["path"], cache)}
    if isinstance(value, list) and not all(map(_is_row, value)):
        return [_with_paths(each, cache) for each in value]
    return as_path(value, cache) if is_table(value) and len(value) else value


def _is_row(item: object) -> bool:
    """Return whether an item of a list is a row of a table, and not a mapping that describes a set."""
    # A row has at least a premise and a hypothesis. A single unknown key is more likely a mistyped setting.
    return isinstance(item, dict) and len(item.keys() - TrainingSet.model_fields.keys()) >= 2
