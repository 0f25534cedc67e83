"""Put a finished run's model in MLflow's registry, once."""

import hashlib
import logging
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import nli_dist
from nli_dist.config.schema import Config
from nli_dist.environment import environment
from nli_dist.errors import InputError, RunError
from nli_dist.inference.saved import CARD, WEIGHTS, Card
from nli_dist.io.storage import Location
from nli_dist.methods import METHODS
from nli_dist.methods.lookup import find_method
from nli_dist.plugins import own_files
from nli_dist.run.folder import RunFolder
from nli_dist.run.identity import may_change
from nli_dist.tracking.client import import_mlflow, reaching_mlflow
from nli_dist.tracking.names import with_mlflow_keys
from nli_dist.tracking.registry import CHALLENGER, MODEL_IN_ARTIFACTS
from nli_dist.tracking.runs import TrackedRun, final_scores, mlflow_text

logger = logging.getLogger("nli_dist")

FORMAT_VERSION = 1
# All that serving imports. Ray and DeepSpeed are not among them.
REQUIREMENTS = (
    "mlflow",
    "torch",
    "transformers",
    "tokenizers",
    "safetensors",
    "numpy",
    "scipy",
    "scikit-learn",
    "pandas",
    "pyarrow",
    "pydantic",
    "regex",
)
_DIGEST, _ANNOUNCED = "nli_dist.digest", "nli_dist.was_challenger"
_EXAMPLE = {"premise": ["A man is playing a guitar on stage."], "hypothesis": ["A person is making music."]}


def register(name: str, folder: RunFolder, run: TrackedRun, config: Config, fingerprints: Mapping[str, str]) -> int:
    """The model's version. Asking again gives the same one, and does not take `challenger` back from a later model."""
    digest = hashlib.sha256((folder.model / WEIGHTS).read() + (folder.model / CARD).read()).hexdigest()[:24]
    try:
        with reaching_mlflow():
            client = run.client
            with suppress(import_mlflow().MlflowException):  # it may exist; any other trouble shows in the next call
                client.create_registered_model(name)
            own = client.search_model_versions(f"run_id = '{run.run_id}'")
            found = next((v for v in own if v.name == name and v.tags.get(_DIGEST) == digest), None)
            if found is None:
                source = _upload(folder, run, f"model-{digest[:8]}")
                tags = {_DIGEST: digest, **_lineage(folder, config, fingerprints)}
                found = client.create_model_version(
                    name, source, run.run_id, {k: mlflow_text(v) for k, v in with_mlflow_keys(tags).items()}
                )
            if _ANNOUNCED not in found.tags:
                client.set_registered_model_alias(name, CHALLENGER, found.version)
                client.set_model_version_tag(name, found.version, _ANNOUNCED, "true")
            return int(found.version)
    except RunError as error:
        raise RunError(f"The model is saved but not registered; the same command tries again. {error}") from None


def _lineage(folder: RunFolder, config: Config, fingerprints: Mapping[str, str]) -> dict[str, Any]:
    metrics = folder.metrics.read_json()
    settings = {
        f"settings.{key}": value
        for key, value in config.flat().items()
        if key.startswith("data.") or not may_change(key)
    }
    return {
        "nli_dist.version": nli_dist.__version__,
        "debias.rule": metrics["debias"]["rule"],
        **{f"score.{key}": value for key, value in final_scores(metrics).items()},
        **{f"fingerprint.{key}": value for key, value in fingerprints.items()},
        **settings,
    }


def _own_code(method: str, folder: Path) -> tuple[str, list[Path]]:
    """For a user's own network: the module that a server must import, and a copy in `folder` of the user's files."""
    if method in METHODS:
        return "", []
    kind = find_method(method)
    if kind.__module__ == "__main__":
        raise InputError(f"The model is saved, but a server could not import {method}. Define it in a file of its own.")
    files = own_files(kind)
    if not files:
        logger.warning("To serve this model, install the package that provides `%s` beside it.", kind.__module__)
    for name, source in files.items():
        Location.of(folder / name).write(source.encode())
    return kind.__module__, sorted({folder / Path(name).parts[0] for name in files})


def _upload(folder: RunFolder, run: TrackedRun, path: str) -> str:
    mlflow = import_mlflow()
    import pandas as pd

    from nli_dist.serving.requests import PRECISION_VARIABLE, signature

    package = Path(nli_dist.__file__).parent
    with (
        tempfile.TemporaryDirectory() as scratch,
        folder.model.on_disk() as model,
        environment({PRECISION_VARIABLE: ""}),
    ):
        target = Path(scratch) / "mlflow"
        module, own_code = _own_code(Card.read(folder.model).method["name"], Path(scratch) / "code")
        mlflow.pyfunc.save_model(
            str(target),
            python_model=str(package / "serving" / "served_model.py"),
            artifacts={"model": str(shutil.copytree(model, Path(scratch) / Path(MODEL_IN_ARTIFACTS).name))},
            code_paths=[str(package), *map(str, own_code)],
            model_config={"import": module},
            signature=signature(Card.read(folder.model)),
            input_example=pd.DataFrame(_EXAMPLE),
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in REQUIREMENTS],
            metadata={"nli_dist_format_version": FORMAT_VERSION},
        )
        run.client.log_artifacts(run.run_id, str(target), path)
    return f"{run.client.get_run(run.run_id).info.artifact_uri}/{path}"
