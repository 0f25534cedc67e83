"""Keep one MLflow run up to date with each training run's folder.

Workers never talk to MLflow. The driver sends whatever the folder has and MLflow lacks, so an outage, a lost worker
or a resume neither loses a point nor sends one twice.
"""

import json
import logging
import tempfile
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import BaseModel

import nli_dist
from nli_dist.config.schema import Config, flatten
from nli_dist.errors import DamagedFile, InputError, NliDistError, RunError
from nli_dist.io.storage import Location
from nli_dist.run.events import Event, ResourcesSampled, RunFailed, RunFinished, RunStarted
from nli_dist.run.fingerprints import TEST_DATA
from nli_dist.run.folder import Log, RunFolder
from nli_dist.run.identity import may_change
from nli_dist.tracking.client import (
    check_addresses,
    is_missing,
    new_client,
    registry_uri,
    tracking_uri,
    translate_mlflow_errors,
)
from nli_dist.tracking.defaults import import_mlflow, uploading
from nli_dist.tracking.names import with_mlflow_keys

logger = logging.getLogger("nli_dist")

_SYNC_SECONDS = 5.0
_FINAL_RETRY_SECONDS = 30.0
_METRICS_PER_REQUEST = 1000
_STEPS_PER_REQUEST = 50

Point = tuple[Mapping[str, float], int, int]
"""Some metrics by name, with their time in milliseconds and their step."""


class MlflowLink(BaseModel):
    """The content of `mlflow.json`, which links a folder to its MLflow run."""

    format_version: int
    run_id: str
    complete: bool = False
    """Whether the run has finished, and MLflow has received all of it."""

    @staticmethod
    def read(folder: Location) -> "MlflowLink | None":
        """Return the folder's link, or None if its file is missing, damaged or not nli-dist's."""
        with suppress(FileNotFoundError, NotADirectoryError, DamagedFile):
            return RunFolder(folder).mlflow_link.read_stored(MlflowLink, 1)
        return None


class TrackedRun:
    """The MLflow run that a folder's `mlflow.json` names. If there is none, the first use of `client` creates one."""

    def __init__(self, folder: Location, experiment: str, parent: str | None = None) -> None:
        check_addresses(tracking_uri(), registry_uri())  # A resumed run would otherwise train first.
        self._link, link = RunFolder(folder).mlflow_link, MlflowLink.read(folder)
        self.run_id, self.complete = (link.run_id, link.complete) if link else ("", False)
        if link is None and self._link.exists():
            logger.warning("%s is damaged, so this is sent to a new MLflow run.", self._link)
        self._name, self._experiment, self._parent = folder.name, experiment, parent

    @cached_property
    def client(self) -> Any:
        client = new_client()
        if not self._exists(client):
            tags = {"mlflow.parentRunId": self._parent} if self._parent else {}
            self.run_id = client.create_run(self._experiment_id(client), run_name=self._name, tags=tags).info.run_id
            self._save_link(complete=False)
        return client

    def begin(self) -> None:
        self.client.update_run(self.run_id, status="RUNNING")
        self._save_link(complete=False)

    def describe(self, params: Mapping[str, Any], tags: Mapping[str, Any]) -> None:
        """Log parameters and tags. MLflow cannot change a parameter, so those that it already has are skipped."""
        entities = import_mlflow().entities
        known = self.client.get_run(self.run_id).data.params
        self.client.log_batch(
            self.run_id,
            params=[entities.Param(k, mlflow_text(v)) for k, v in with_mlflow_keys(params).items() if k not in known],
            tags=[entities.RunTag(k, mlflow_text(v)) for k, v in with_mlflow_keys(tags).items()],
        )

    def log(self, points: Iterable[Point]) -> None:
        metric = import_mlflow().entities.Metric
        metrics = [metric(*pair, *when) for values, *when in points for pair in with_mlflow_keys(values).items()]
        for start in range(0, len(metrics), _METRICS_PER_REQUEST):
            self.client.log_batch(self.run_id, metrics[start : start + _METRICS_PER_REQUEST])

    def log_changed(self, scores: Mapping[str, float], step: int) -> None:
        """Log the scores that differ from the latest values in MLflow."""
        known = self.client.get_run(self.run_id).data.metrics
        self.log([({k: v for k, v in with_mlflow_keys(scores).items() if known.get(k) != v}, _now(), step)])

    def attach(self, files: Iterable[Location]) -> None:
        for file in filter(Location.exists, files):
            with tempfile.TemporaryDirectory() as folder, uploading():
                (Path(folder) / file.name).write_bytes(file.read())
                self.client.log_artifact(self.run_id, Path(folder) / file.name)

    def end(self, status: str) -> None:
        self.client.set_terminated(self.run_id, status)
        if status == "FINISHED":
            self._save_link(complete=True)

    @contextmanager
    def needed_if_new(self) -> Iterator[None]:
        """Wrap calls to MLflow. If it is down, a new run fails, but a resumed run goes on without it."""
        with suppress(RunError) if self.run_id else nullcontext(), translate_mlflow_errors():
            yield

    @contextmanager
    def ended_on_error(self) -> Iterator[None]:
        """Mark the MLflow run as failed or killed if the block raises, so that it does not stay "running"."""
        try:
            yield
        except BaseException as error:
            with suppress(NliDistError), translate_mlflow_errors():
                self.end("FAILED" if isinstance(error, Exception) else "KILLED")
            raise

    def _save_link(self, *, complete: bool) -> None:
        self.complete = complete
        self._link.write_json(MlflowLink(format_version=1, run_id=self.run_id, complete=complete).model_dump())

    def _exists(self, client: Any) -> bool:
        try:
            return bool(self.run_id) and client.get_run(self.run_id).info.lifecycle_stage == "active"
        except Exception as error:
            if is_missing(error):
                return False
            raise

    def _experiment_id(self, client: Any) -> str:
        if client.get_experiment_by_name(self._experiment) is None:
            with suppress(import_mlflow().MlflowException):  # Another run may have just created it.
                return client.create_experiment(self._experiment)
        experiment = client.get_experiment_by_name(self._experiment)
        if experiment is None or experiment.lifecycle_stage != "active":
            raise InputError(
                f"MLflow cannot use the experiment '{self._experiment}': it is deleted, or you may not create it."
            )
        return experiment.experiment_id


class MlflowCallback:
    """Keeps one MLflow run up to date with a run's folder, from a background thread.

    Args:
        folder: The run's folder, whose history and evaluations are sent.
        config: Its settings, which become parameters, or tags if a resume may change them.
        fingerprints: The fingerprints of its data and models.
        parent_run_id: The MLflow run of the study or search that it is part of.
        is_trial: Whether it is a search's trial, which never waits for MLflow. The search sends what is missing at its end.
    """

    def __init__(
        self,
        folder: RunFolder,
        config: Config,
        fingerprints: Mapping[str, str],
        parent_run_id: str | None = None,
        *,
        is_trial: bool = False,
    ) -> None:
        self._folder, self._config, self._fingerprints = folder, config, fingerprints
        self._parent_run_id, self._is_trial = parent_run_id, is_trial
        self._sent: dict[str, int] | None = None
        self._system: list[Point] = []
        self._down = False
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    @cached_property
    def run(self) -> TrackedRun:
        """The MLflow run. Its link is read on first use, since `claim` may first remove the link to an earlier run."""
        return TrackedRun(self._folder.root, self._config.mlflow.experiment, self._parent_run_id)

    def __call__(self, event: Event) -> None:
        if isinstance(event, RunStarted):
            if self.run.run_id or self._is_trial:
                self._try_sync()
            else:  # A new run needs MLflow, so that a wrong address is reported at once.
                with translate_mlflow_errors():
                    self._sync()
            self._thread.start()
        elif isinstance(event, ResourcesSampled):
            prefix = f"system/worker_{event.rank}_" if event.rank else "system/"
            self._system.append(({prefix + name: value for name, value in event.values.items()}, _now(), event.step))
        elif isinstance(event, RunFailed):
            thread = threading.Thread(target=self._mark_failed, args=(event.error,), daemon=True)
            thread.start()
            thread.join(5)  # A server that hangs must not delay Ctrl-C.
        elif isinstance(event, RunFinished):
            self._stop_following()
            if not self.run.complete or self._config.mlflow.register_as:
                self.finish(0 if self._is_trial else _FINAL_RETRY_SECONDS)

    def _follow(self) -> None:
        while not self._ended.wait(_SYNC_SECONDS):
            self._try_sync()

    def _stop_following(self) -> None:
        self._ended.set()
        if self._thread.is_alive():
            self._thread.join()

    def _mark_failed(self, error: BaseException) -> None:
        self._stop_following()
        with suppress(NliDistError), translate_mlflow_errors():
            self._sync()
            self.run.end("FAILED" if isinstance(error, Exception) else "KILLED")

    def _try_sync(self) -> None:
        try:
            with translate_mlflow_errors():
                self._sync()
            self._down = False
        except NliDistError as error:
            if not self._down:
                logger.warning("Training goes on, and its metrics will be sent when MLflow is back. %s", error)
            self._down, self._sent = True, None  # A request may have arrived although its answer did not.

    def finish(self, retry_seconds: float = _FINAL_RETRY_SECONDS) -> bool:
        """Send the finished run, and return whether that succeeded within `retry_seconds`."""
        deadline = time.monotonic() + retry_seconds
        while True:
            try:
                with translate_mlflow_errors():
                    self._finish()
                return True
            except RunError as error:
                self._sent = None
                if time.monotonic() > deadline:
                    logger.warning(
                        "The run is saved, but MLflow lacks part of it. The same command sends the rest. %s", error
                    )
                    return False
                time.sleep(2)

    def _finish(self) -> None:
        self._sync()
        metrics = self._folder.metrics.read_json()
        self.run.log_changed(final_scores(metrics), metrics["steps"])
        self.run.describe({}, {"debias.chosen_rule": metrics["debias"]["rule"], "stopped": metrics["stopped"]})
        self.run.attach([self._folder.config, self._folder.metrics, self._folder.report])
        self.run.end("FINISHED")

    def _sync(self) -> None:
        """Send the settings if this is a new connection, and then every point that MLflow lacks."""
        if self._sent is None:
            self.run.begin()
            settings = self._config.flat()
            fingerprints = {f"fingerprint.{name}": value for name, value in self._fingerprints.items()}
            of_tests = {f"fingerprint.{name}" for name in self._fingerprints if name.startswith(TEST_DATA)}
            params = {key: value for key, value in settings.items() if not may_change(key)}
            params |= {key: value for key, value in fingerprints.items() if key not in of_tests}
            tags = {key: value for key, value in settings.items() if may_change(key)}
            self.run.describe(params, tags | fingerprints | {"nli_dist.version": nli_dist.__version__})
            history = self.run.client.get_metric_history
            self._sent = {
                key: max((m.step for m in history(self.run.run_id, key)), default=0) for key in ("lr", "eval/accuracy")
            }
        self._send(self._folder.history, "", "lr", self._sent)
        self._send(self._folder.evaluations, "eval/", "eval/accuracy", self._sent)
        samples = list(self._system)
        self.run.log(samples)
        del self._system[: len(samples)]

    def _send(self, log: Log, prefix: str, key: str, sent: dict[str, int]) -> None:
        """Send a log's records after the step `sent[key]`, which is the last step at which MLflow has the metric `key`."""
        points = [
            ({prefix + k: v for k, v in record.items() if k != "step" and v is not None}, _now(), record["step"])
            for record in log.read()
            if record["step"] > sent[key]
        ]
        for start in range(0, len(points), _STEPS_PER_REQUEST):
            chunk = points[start : start + _STEPS_PER_REQUEST]
            self.run.log(chunk)
            sent[key] = chunk[-1][2]


def final_scores(metrics: Mapping[str, Any]) -> dict[str, float]:
    """Return the main numbers of a `metrics.json`, under their names in MLflow."""
    scores = {"pairs_per_second": metrics["pairs_per_second"], "debias/strength": metrics["debias"]["strength"]}
    for name, result in metrics["sets"].items():
        picked = {key: result.get(key) for key in ("n", "accuracy", "robust_accuracy", "macro_f1", "worst_slice")}
        picked |= {
            "hard_accuracy": result.get("hard", {}).get("accuracy"),
            "calibration_error": result["calibration"]["expected_error"],
        }
        picked |= {f"f1_{label}": label_scores["f1"] for label, label_scores in result["labels"].items()}
        scores |= flatten(picked, f"{name}/")
    for name, suite in metrics.get("suites", {}).items():
        of_sets = {f"sets/{set_name}": each["balanced_accuracy"] for set_name, each in suite["sets"].items()}
        scores |= flatten(
            {"mean": suite["mean"], "overlap_floor": suite["floors"]["overlap"], **of_sets}, f"suites/{name}/"
        )
    return {key: value for key, value in scores.items() if value is not None}


def mlflow_text(value: Any) -> str:
    """Return a value as text that is short enough for an MLflow parameter or tag."""
    return (value if isinstance(value, str) else json.dumps(value))[:5000]


def _now() -> int:
    return int(time.time() * 1000)
