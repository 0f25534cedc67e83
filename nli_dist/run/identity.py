"""A run's record in `run.json`, which ensures that a folder is resumed only with the same settings, data and models."""

import json
import logging
from collections.abc import Collection, Mapping
from itertools import count
from typing import Any

from pydantic import BaseModel

from nli_dist.config.plain_yaml import from_yaml, to_yaml
from nli_dist.config.recipes import is_within, override_keys
from nli_dist.config.run_format import RUN_FORMAT, old_defaults
from nli_dist.config.schema import Config
from nli_dist.errors import DamagedFile, InputError
from nli_dist.methods.factory import method_options
from nli_dist.run.fingerprints import MODEL, TEST_DATA, changed_inputs, with_prefix
from nli_dist.run.folder import RunFolder, refuse_foreign_files
from nli_dist.run.old_runs.records import StoredRunFormat, guess_run_format

logger = logging.getLogger("nli_dist")

FORMAT_VERSION = 3

_MAY_CHANGE = (
    *("output_dir", "scale", "mlflow"),
    *("train.log_every", "train.checkpoint_every", "train.checkpoint_minutes", "train.keep_checkpoints"),
    *("data.train", "data.validation", "data.test", "data.cache_dir", "data.slices", "data.stress_rows"),
    *("data.suites", "data.validation_suite"),
)
"""The settings that a resumed run may change. Data is compared by its fingerprint instead, so its files may move."""


class RunRecord(BaseModel):
    """The content of `run.json`."""

    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    fingerprints: dict[str, str] | None
    """This is None if `run.json` is damaged. The settings then come from `config.yaml`."""
    run_format: StoredRunFormat = 1

    @staticmethod
    def read(folder: RunFolder) -> "RunRecord | None":
        if not folder.identity.exists():
            return None
        try:
            return folder.identity.read_stored(RunRecord, FORMAT_VERSION)
        except DamagedFile:
            if not (folder.config.exists() and folder.history.file.exists()):
                raise InputError(
                    f"{folder.identity} is damaged, or is not nli-dist's. Remove it, or choose another output_dir."
                ) from None
            config = Config.parse(from_yaml(folder.config.read(), str(folder.config)))
            settings = config.model_dump(mode="json")
            return RunRecord(config=settings, fingerprints=None, run_format=guess_run_format(config))


def record_if_begun(folder: RunFolder) -> RunRecord | None:
    """Return the record of the run in the folder, if that run has taken a step or has finished."""
    return RunRecord.read(folder) if folder.has_steps or folder.metrics.exists() else None


def run_format_of(folder: RunFolder) -> int:
    """Return the format of the run in the folder if it has begun, and otherwise the current format."""
    stored = record_if_begun(folder)
    return stored.run_format if stored else RUN_FORMAT


def may_change(key: str) -> bool:
    """Return whether a resumed run may have another value for the setting with this dotted key."""
    return any(is_within(key, section) for section in _MAY_CHANGE)


def with_method_defaults(config: Config) -> Config:
    """Return the settings with the method's options checked, and with their defaults filled in."""
    return Config.parse(config.model_dump() | {"method": method_options(config.method).model_dump(mode="json")})


def with_defaults_of(run_format: int, config: Config) -> Config:
    """Replace `auto` by the fixed defaults of an older format, so that the recipe that began a run resumes it."""
    settings = config.flat()
    fixed = {key: value for key, value in old_defaults(run_format).items() if settings[key] == "auto"}
    return Config.parse(override_keys(config.model_dump(), fixed)) if fixed else config


def differences(before: Mapping[str, Any], now: Mapping[str, Any], moved: Collection[str] = ()) -> list[str]:
    """Return a phrase for each setting that differs but must not. `moved` lists settings whose model has only moved."""
    keys = [key for key in {**before, **now} if not may_change(key) and key not in moved]
    changed = [key for key in keys if before.get(key) != now.get(key)]
    if "method.name" in changed:
        changed = [key for key in changed if key == "method.name" or not key.startswith("method.")]
    return [f"{key} was {json.dumps(before.get(key))}, now {json.dumps(now.get(key))}" for key in changed]


def unchanged_models(before: Mapping[str, str], now: Mapping[str, str] | None) -> list[str]:
    """Return the settings whose model has the same content as before. Without `now`, return all that name a model.

    A setting whose model the run does not read counts as unchanged, since `submit` may have uploaded it for another run.
    """
    models = with_prefix(MODEL, before)
    unread = [key for key in ("encoder", "data.augment.teacher") if models and key not in models]
    return [*unread, *(key for key, value in models.items() if now is None or now.get(MODEL + key) == value)]


def check_same_run(
    folder: RunFolder,
    config: Config,
    fingerprints: Mapping[str, str] | None = None,
    places: Mapping[str, str] | None = None,
) -> list[str]:
    """Refuse a folder that holds a different run, or files that are not a run's.

    A run that diverged, or that never took a step, may be replaced by a different one. This then returns a phrase for each
    difference. Without `fingerprints`, only settings are compared. `places` gives the paths of models, for the phrases.
    """
    stored = RunRecord.read(folder)
    if stored is None:
        refuse_foreign_files(folder.root, folder.files, "a run")
        return []
    finished = folder.metrics.exists()
    before = Config.parse(stored.config)
    if before.method.name == config.method.name:  # Looking up another method might import its module.
        before = with_method_defaults(before)
    moved = unchanged_models(stored.fingerprints or {}, fingerprints)
    run_format = run_format_of(folder)
    changed = differences(
        with_defaults_of(run_format, before).flat(), with_defaults_of(run_format, config).flat(), moved
    )
    if fingerprints is not None and stored.fingerprints is not None:
        changed += changed_inputs(stored.fingerprints, fingerprints, places or {}, with_tests=finished)
    if changed and (finished or (folder.has_steps and not folder.divergence.exists())):
        only_tests = all(change.removeprefix("data.").startswith(TEST_DATA) for change in changed)
        advice = (
            "Score its model on other sets with `nli-dist evaluate`."
            if only_tests
            else "Choose another output_dir, or change that back."
        )
        raise InputError(f"{folder.root} holds a run with other settings: {'; '.join(changed)}. {advice}")
    return changed


def claim(folder: RunFolder, config: Config, fingerprints: Mapping[str, str], run_format: int) -> None:
    """Record this run in the folder, or refuse if another run is there. The caller must hold the folder's lock."""
    changed, stored = check_same_run(folder, config, fingerprints), RunRecord.read(folder)
    damaged = stored is not None and stored.fingerprints is None
    if damaged:
        logger.warning(
            "%s was damaged, and is written again. The settings are those of config.yaml, but whether the data is the "
            "same cannot be checked.",
            folder.identity,
        )
    if changed and folder.has_steps:
        aside = next(place for number in count(1) if not (place := folder.root / f"diverged-{number}").exists())
        logger.warning("This run diverged, so it starts again (%s). Its files move to %s.", "; ".join(changed), aside)
        folder.set_aside(aside)
    elif changed:
        folder.mlflow_link.delete()  # MLflow cannot change a run's parameters, so a new MLflow run is needed.
    if damaged or not folder.metrics.exists():
        record_run(folder, config, fingerprints, run_format)


def record_run(
    folder: RunFolder, config: Config, fingerprints: Mapping[str, str], run_format: int = RUN_FORMAT
) -> None:
    values = config.model_dump(mode="json")
    record = RunRecord(config=values, fingerprints=dict(fingerprints), run_format=run_format)
    folder.identity.write_json(record.model_dump(), durable=True)
    folder.config.write(to_yaml(values).encode())
    folder.divergence.delete()
