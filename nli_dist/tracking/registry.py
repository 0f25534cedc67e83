"""Reading and changing the versions and aliases of a registered model."""

import json
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from nli_dist.errors import InputError, RunError, refuse_secret
from nli_dist.inference.saved import CARD
from nli_dist.io.storage import Location
from nli_dist.tracking.client import is_missing, new_client, registry_uri, tracking_uri, translate_mlflow_errors
from nli_dist.tracking.defaults import downloading

CHAMPION, CHALLENGER = "champion", "challenger"
MODEL_IN_ARTIFACTS = "artifacts/model"
_HISTORY_TAG = "nli_dist.former_champions"
_MAX_HISTORY = 500


def is_mlflow_uri(name: str) -> bool:
    return name.startswith(("models:/", "runs:/"))


@contextmanager
def download(uri: str) -> Iterator[Location]:
    """Download the saved model inside an MLflow model, and yield its folder.

    The code stored beside it is never run. Nor is it fetched, since each of its hundreds of files would take a request.
    """
    refuse_secret("The model's URI", uri, "set MLFLOW_TRACKING_TOKEN, or MLFLOW_TRACKING_USERNAME and its password")
    with tempfile.TemporaryDirectory() as folder:
        with translate_mlflow_errors(), downloading():
            new_client(create=False)
            from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

            files = get_artifact_repository(uri, tracking_uri=tracking_uri(), registry_uri=registry_uri())
            if not any(file.path.endswith(f"/{CARD}") for file in files.list_artifacts(MODEL_IN_ARTIFACTS)):
                raise InputError(f"{uri} is not a model that nli-dist registered.")
            model = files.download_artifacts(MODEL_IN_ARTIFACTS, folder)
        yield Location.of(model)


def read_alias(name: str, alias: str) -> int | None:
    """Return the number of the version of a model that has this alias, or None. It takes one call to the registry."""
    with translate_mlflow_errors():
        version = new_client(create=False).get_registered_model(name).aliases.get(alias)
    return None if version is None else int(version)


class RegisteredModel:
    def __init__(self, name: str) -> None:
        self.name = name
        with translate_mlflow_errors():
            self._client = new_client(create=False)
            self._client.get_registered_model(name)

    def uri(self, version: int) -> str:
        return f"models:/{self.name}/{version}"

    def alias(self, alias: str) -> int | None:
        """Return the number of the version that has this alias, or None."""
        return read_alias(self.name, alias)

    def has(self, version: int) -> bool:
        with translate_mlflow_errors():
            try:
                return self._client.get_model_version(self.name, str(version)) is not None
            except Exception as error:
                if is_missing(error):
                    return False
                raise

    def tags(self, version: int) -> dict[str, str]:
        with translate_mlflow_errors():
            return dict(self._client.get_model_version(self.name, str(version)).tags)

    def run_file(self, version: int, name: str) -> bytes:
        """Return the content of a file that was logged to the MLflow run which made this version."""
        with tempfile.TemporaryDirectory() as folder, translate_mlflow_errors(), downloading():
            run = self._client.get_model_version(self.name, str(version)).run_id
            return Path(self._client.download_artifacts(run, name, folder)).read_bytes()

    def tag(self, version: int, tags: Mapping[str, str]) -> None:
        with translate_mlflow_errors():
            for key, value in tags.items():
                self._client.set_model_version_tag(self.name, str(version), key, value)

    def set_champion(self, version: int, replacing: int | None) -> None:
        """Make `version` the champion. The old champion is recorded first, so that a crash in between loses nothing."""
        if self.alias(CHAMPION) != replacing:
            raise RunError(f"The champion of {self.name} changed while the candidate was being scored. Promote again.")
        if replacing is not None:
            self._save_history([*self._history(), replacing])
        self._move_alias(version)

    def restore_previous_champion(self) -> tuple[int, int]:
        """Make the previous champion the champion again, and return the versions before and after."""
        current, history = self.alias(CHAMPION), self._history()
        while history and (history[-1] == current or not self.has(history[-1])):
            history.pop()
        if current is None or not history:
            raise RunError(f"{self.name} has no earlier champion to go back to.")
        self._move_alias(history[-1])
        self._save_history(history[:-1])
        return current, history[-1]

    def _history(self) -> list[int]:
        """Return the earlier champions, oldest first."""
        with translate_mlflow_errors():
            return json.loads(self._client.get_registered_model(self.name).tags.get(_HISTORY_TAG, "[]"))

    def _save_history(self, history: list[int]) -> None:
        with translate_mlflow_errors():
            self._client.set_registered_model_tag(self.name, _HISTORY_TAG, json.dumps(history[-_MAX_HISTORY:]))

    def _move_alias(self, version: int) -> None:
        with translate_mlflow_errors():
            self._client.set_registered_model_alias(self.name, CHAMPION, str(version))
