"""Registering a finished run's model in MLflow's model registry."""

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
from nli_dist.plugins import user_source_files
from nli_dist.run.folder import RunFolder
from nli_dist.run.identity import may_change
from nli_dist.tracking.client import translate_mlflow_errors
from nli_dist.tracking.defaults import import_mlflow, uploading
from nli_dist.tracking.names import with_mlflow_keys
from nli_dist.tracking.registry import CHALLENGER, MODEL_IN_ARTIFACTS
from nli_dist.tracking.runs import TrackedRun, final_scores, mlflow_text

logger = logging.getLogger("nli_dist")

FORMAT_VERSION = 1
REQUIREMENTS = (
    *("mlflow", "torch", "transformers", "tokenizers", "safetensors"),
    *("numpy", "scipy", "scikit-learn", "pandas", "pyarrow", "pydantic", "regex", "sentencex"),
)
"""The packages that a server needs. It needs neither Ray nor DeepSpeed."""
_DIGEST_TAG, _WAS_CHALLENGER_TAG = "nli_dist.digest", "nli_dist.was_challenger"


def register(name: str, folder: RunFolder, run: TrackedRun, config: Config, fingerprints: Mapping[str, str]) -> int:
    """Register the run's model as a new version with the alias `challenger`, and return the version's number.

    A second call for the same model returns the same version, and does not take `challenger` back from a later one.
    """
    digest = hashlib.sha256((folder.model / WEIGHTS).read() + (folder.model / CARD).read()).hexdigest()[:24]
    try:
        with translate_mlflow_errors():
            client = run.client
            # The model may exist already. The next call reports any other error.
            with suppress(import_mlflow().MlflowException):
                client.create_registered_model(name)
            versions = client.search_model_versions(f"run_id = '{run.run_id}'")
            entry = next((v for v in versions if v.name == name and v.tags.get(_DIGEST_TAG) == digest), None)
            if entry is None:
                source = _upload(folder, run, f"model-{digest[:8]}")
                tags = {_DIGEST_TAG: digest, **_lineage_tags(folder, config, fingerprints)}
                entry = client.create_model_version(
                    name, source, run.run_id, {k: mlflow_text(v) for k, v in with_mlflow_keys(tags).items()}
                )
            if _WAS_CHALLENGER_TAG not in entry.tags:
                client.set_registered_model_alias(name, CHALLENGER, entry.version)
                client.set_model_version_tag(name, entry.version, _WAS_CHALLENGER_TAG, "true")
            return int(entry.version)
    except RunError as error:
        raise RunError(f"The model is saved but not registered; the same command tries again. {error}") from None


def _lineage_tags(folder: RunFolder, config: Config, fingerprints: Mapping[str, str]) -> dict[str, Any]:
    """Return the tags that record a version's scores, and the data and settings that it was trained with."""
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


def _copy_custom_code(method: str, folder: Path) -> tuple[str, list[Path]]:
    """Copy a custom method's source files into `folder`. Return the module to import, and the top-level paths of the copy."""
    if method in METHODS:
        return "", []
    method_class = find_method(method)
    if method_class.__module__ == "__main__":
        raise InputError(f"The model is saved, but a server could not import {method}. Define it in a file of its own.")
    files = user_source_files(method_class)
    if not files:
        logger.warning(
            "To serve this model, install the package that provides `%s` beside it.", method_class.__module__
        )
    for name, source in files.items():
        Location.of(folder / name).write(source.encode())
    return method_class.__module__, sorted({folder / Path(name).parts[0] for name in files})


def _upload(folder: RunFolder, run: TrackedRun, path: str) -> str:
    """Store the model in the MLflow run, with a copy of this package to serve it, and return its URI."""
    mlflow = import_mlflow()
    from nli_dist.serving.mlflow_requests import PRECISION_VARIABLE, example_request, signature  # This imports MLflow.

    package = Path(nli_dist.__file__).parent
    with (
        tempfile.TemporaryDirectory() as scratch,
        folder.model.on_disk() as model,
        environment({PRECISION_VARIABLE: ""}),
    ):
        target = Path(scratch) / "mlflow"
        module, custom_code = _copy_custom_code(Card.read(folder.model).method["name"], Path(scratch) / "code")
        mlflow.pyfunc.save_model(
            str(target),
            python_model=str(package / "serving" / "served_model.py"),
            artifacts={"model": str(shutil.copytree(model, Path(scratch) / Path(MODEL_IN_ARTIFACTS).name))},
            code_paths=[str(package), *map(str, custom_code)],
            model_config={"import": module},
            signature=signature(Card.read(folder.model)),
            input_example=example_request(),
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in REQUIREMENTS],
            metadata={"nli_dist_format_version": FORMAT_VERSION},
        )
        with uploading():
            run.client.log_artifacts(run.run_id, str(target), path)
    return f"{run.client.get_run(run.run_id).info.artifact_uri}/{path}"
