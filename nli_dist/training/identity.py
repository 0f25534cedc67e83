"""What makes a run that run. A folder is resumed only by a command with the same maths and the same data."""

import json
from collections.abc import Mapping
from typing import Any

from nli_dist.config.recipes import to_yaml
from nli_dist.config.schema import Config
from nli_dist.errors import InputError, check_version
from nli_dist.methods import method_options
from nli_dist.training.folder import RunFolder, read_if_there

FORMAT_VERSION = 1

# Data is compared by its fingerprint instead, so that it may move.
_FREE = (
    *("output_dir", "scale", "mlflow", "train.log_every", "train.checkpoint_every", "train.keep_checkpoints"),
    *("data.train", "data.validation", "data.test", "data.cache_dir", "data.slices", "data.stress_rows"),
)


def may_change(key: str) -> bool:
    """Whether a resume may have another value for the dotted key."""
    return any(key == free or key.startswith(f"{free}.") for free in _FREE)


def complete(config: Config) -> Config:
    """The settings with the method's own checked and their defaults written out."""
    return Config.parse(config.model_dump() | {"method": method_options(config.method).model_dump(mode="json")})


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    changed = [key for key in {**before, **now} if not may_change(key) and before.get(key) != now.get(key)]
    if "method.name" in changed:
        changed = [key for key in changed if key == "method.name" or not key.startswith("method.")]
    return [f"{key} was {json.dumps(before.get(key))}, now {json.dumps(now.get(key))}" for key in changed]


def check_same_run(folder: RunFolder, config: Config, fingerprints: Mapping[str, str] | None = None) -> None:
    """Refuse a folder that holds another run, or someone's files. Without `fingerprints`, only settings are compared."""
    if folder.root.exists() and not folder.root.is_folder():
        raise InputError(f"output_dir={folder.root} is a file.")
    stored = read_if_there(folder.identity)
    if stored is None:
        ours = (
            folder.config,
            folder.metrics,
            folder.model,
            folder.checkpoints,
            folder.history.file,
            folder.live,
            folder.report,
        )
        if taken := next((path for path in ours if path.exists()), None):
            raise InputError(
                f"{folder.root} is not a run's folder, and has its own {taken.name}. Choose another output_dir."
            )
        return
    check_version(stored.get("format_version"), FORMAT_VERSION, f"The run in {folder.root}")
    finished = folder.metrics.exists()
    if not (finished or folder.history.read() or folder.checkpoints.children()):
        return  # it never took a step, so there is nothing to lose
    changed = differences(complete(Config.parse(stored["config"])).flat(), config.flat())
    if fingerprints is not None:
        names = [
            name for name in stored["fingerprints"] | dict(fingerprints) if finished or not name.startswith("test.")
        ]
        changed += [
            f"data.{name} has changed" for name in names if stored["fingerprints"].get(name) != fingerprints.get(name)
        ]
    if changed:
        only_tests = all(change.startswith("data.test.") for change in changed)
        advice = (
            "Score its model on other sets with `nli-dist evaluate`."
            if only_tests
            else "Choose another output_dir, or change that back."
        )
        raise InputError(f"{folder.root} holds a run with other settings: {'; '.join(changed)}. {advice}")


def record_run(folder: RunFolder, config: Config, fingerprints: Mapping[str, str]) -> None:
    values = config.model_dump(mode="json")
    folder.identity.write_json(
        {"format_version": FORMAT_VERSION, "config": values, "fingerprints": fingerprints}, durable=True
    )
    folder.config.write(to_yaml(values).encode())
