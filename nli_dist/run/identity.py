"""What makes a run that run. A folder is resumed only by a command with the same maths, data and models."""

import json
import logging
from collections.abc import Collection, Mapping
from itertools import count
from typing import Annotated, Any

from pydantic import AliasChoices, BaseModel, Field

from nli_dist.config.plain_yaml import from_yaml, to_yaml
from nli_dist.config.recipes import is_within
from nli_dist.config.run_format import RUN_FORMAT, with_defaults_of
from nli_dist.config.schema import Config, DebiasSection
from nli_dist.errors import DamagedFile, InputError
from nli_dist.methods.factory import method_options
from nli_dist.run.fingerprints import MODEL, changed_inputs, with_prefix
from nli_dist.run.folder import RunFolder, refuse_strangers

logger = logging.getLogger("nli_dist")

FORMAT_VERSION = 3

# Data is compared by its fingerprint instead, so that it may move.
_FREE = (
    *("output_dir", "scale", "mlflow", "train.log_every", "train.checkpoint_every", "train.keep_checkpoints"),
    *("data.train", "data.validation", "data.test", "data.cache_dir", "data.slices", "data.stress_rows"),
)

StoredRunFormat = Annotated[int, Field(validation_alias=AliasChoices("run_format", "words_version"))]
"""The format that a run or a search began with. Records of version 2 call it `words_version`, and those of 1 lack it."""


class RunRecord(BaseModel):
    """The content of `run.json`."""

    format_version: int = FORMAT_VERSION
    config: dict[str, Any]
    fingerprints: dict[str, str] | None
    """None where `run.json` is damaged, and the settings come from `config.yaml`."""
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
            # The key `data.header` came with format 2, and `data.columns.group` with format 3.
            began = 1 + ("header" in config.data.model_fields_set) + ("group" in config.data.columns.model_fields_set)
            return RunRecord(config=config.model_dump(mode="json"), fingerprints=None, run_format=began)


def begun_record(folder: RunFolder) -> RunRecord | None:
    """The record of the run in the folder, if it has taken a step or has finished."""
    return RunRecord.read(folder) if folder.has_steps or folder.metrics.exists() else None


def run_format_of(folder: RunFolder) -> int:
    """The format of the run in the folder if it has begun, and otherwise the newest."""
    stored = begun_record(folder)
    return stored.run_format if stored else RUN_FORMAT


def calibration_of(folder: RunFolder, debias: DebiasSection) -> DebiasSection:
    """A run of format 1 ends as it would have: with no temperature."""
    return debias if run_format_of(folder) > 1 else debias.model_copy(update={"calibrate": False})


def may_change(key: str) -> bool:
    """Whether a resume may have another value for the dotted key."""
    return any(is_within(key, free) for free in _FREE)


def complete(config: Config) -> Config:
    """The settings with the method's own checked and their defaults written out."""
    return Config.parse(config.model_dump() | {"method": method_options(config.method).model_dump(mode="json")})


def differences(before: Mapping[str, Any], now: Mapping[str, Any], moved: Collection[str] = ()) -> list[str]:
    """A phrase for each setting that differs, other than those that name a model that has only `moved`."""
    keys = [key for key in {**before, **now} if not may_change(key) and key not in moved]
    changed = [key for key in keys if before.get(key) != now.get(key)]
    if "method.name" in changed:
        changed = [key for key in changed if key == "method.name" or not key.startswith("method.")]
    return [f"{key} was {json.dumps(before.get(key))}, now {json.dumps(now.get(key))}" for key in changed]


def same_models(before: Mapping[str, str], now: Mapping[str, str] | None) -> list[str]:
    """The settings whose model has the same content in both sets of fingerprints. Without `now`, all that may have."""
    return [key for key, value in with_prefix(MODEL, before).items() if now is None or now.get(MODEL + key) == value]


def check_same_run(
    folder: RunFolder,
    config: Config,
    fingerprints: Mapping[str, str] | None = None,
    places: Mapping[str, str] | None = None,
) -> list[str]:
    """Refuse a folder that holds another run, or someone's files. Without `fingerprints`, only settings are compared.

    `places` says where the model of a fingerprint is, for the message.
    A run that diverged, or that never took a step, may give way to another. Then this returns what differs.
    """
    stored = RunRecord.read(folder)
    if stored is None:
        refuse_strangers(folder.root, folder.files, "a run")
        return []
    finished = folder.metrics.exists()
    before = Config.parse(stored.config)
    if before.method.name == config.method.name:  # else it is not looked up, since that may import a module
        before = complete(before)
    moved = same_models(stored.fingerprints or {}, fingerprints)
    changed = differences(before.flat(), with_defaults_of(run_format_of(folder), config).flat(), moved)
    if fingerprints is not None and stored.fingerprints is not None:
        changed += changed_inputs(stored.fingerprints, fingerprints, places or {}, with_tests=finished)
    if changed and (finished or (folder.has_steps and not folder.divergence.exists())):
        only_tests = all(change.startswith("data.test.") for change in changed)
        advice = (
            "Score its model on other sets with `nli-dist evaluate`."
            if only_tests
            else "Choose another output_dir, or change that back."
        )
        raise InputError(f"{folder.root} holds a run with other settings: {'; '.join(changed)}. {advice}")
    return changed


def claim(folder: RunFolder, config: Config, fingerprints: Mapping[str, str], run_format: int) -> None:
    """Make the folder this run's, or refuse. The caller holds the folder's lock."""
    changed, stored = check_same_run(folder, config, fingerprints), RunRecord.read(folder)
    damaged = stored is not None and stored.fingerprints is None
    if damaged:
        logger.warning(
            "%s was damaged, and is written anew. The settings are those of config.yaml, but whether the data is the "
            "same cannot be checked.",
            folder.identity,
        )
    if changed and folder.has_steps:
        aside = next(place for number in count(1) if not (place := folder.root / f"diverged-{number}").exists())
        logger.warning("This run diverged, so it starts again (%s). Its files move to %s.", "; ".join(changed), aside)
        folder.set_aside(aside)
    elif changed:
        folder.mlflow_link.delete()  # MLflow cannot change a run's parameters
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
