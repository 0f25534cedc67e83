"""Run a run's workers under Ray Train, and replace them when they are lost.

Ray Train's own retries would repeat every failure, a NaN loss included, with the same number of workers. Here a
failure of ours ends the run at once, and a new group is fitted to the cluster as it then is.
"""

import logging
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import replace
from typing import Any

import ray.cloudpickle
import ray.train
from ray.train.torch import TorchTrainer

from nli_dist.errors import NliDistError, RunError, first_line
from nli_dist.runtime.cluster import CPU_WORKER_ENV
from nli_dist.runtime.passes import warm_up
from nli_dist.runtime.placement import Placement, describe, fit_or_explain, node_resources
from nli_dist.runtime.rendezvous import torch_config
from nli_dist.training.folder import read_if_there
from nli_dist.training.prepared import PreparedRun

_POLL_SECONDS = 0.25
_START_SECONDS = 180  # for the workers' imports, on top of the wait for resources
logger = logging.getLogger("nli_dist")


def launch(run: PreparedRun, placement: Placement, watch: Callable[[Placement], None], runs: int = 1) -> None:
    """Train until the run's folder holds its result. `watch` is called several times a second meanwhile."""
    allowed = run.config.scale.max_failures
    for failures in range(allowed + 1):
        try:
            _attempt(replace(run, attempt=uuid.uuid4().hex), placement, watch)
            return
        except ray.train.TrainingFailedError as error:
            logging.getLogger("ray.train").error("The worker group failed.", exc_info=error)
            causes = [getattr(cause, "_base_exc", cause) for cause in getattr(error, "worker_failures", {}).values()]
            if ours := next((cause for cause in causes if isinstance(cause, NliDistError)), None):
                raise type(ours)(str(ours)) from None
            cause = first_line(causes[0] if causes else getattr(error, "controller_failure", error))
            if failures == allowed:
                raise RunError(
                    f"Training failed {failures + 1} times (scale.max_failures={allowed}). The last cause: {cause}"
                ) from None
            logger.warning(
                "A worker was lost (%s). Going on from the last checkpoint: restart %d of %d.",
                cause,
                failures + 1,
                allowed,
            )
            placement = _refit(run, runs)


def _refit(run: PreparedRun, runs: int) -> Placement:
    """Ray takes some seconds to notice a dead node. Asking each node for a sign of life settles it."""
    here = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    ping = ray.remote(num_cpus=0, max_retries=0)(lambda: None)
    answers = [ping.options(label_selector={"ray.io/node-id": node}).remote() for node in here]
    ray.wait(answers, num_returns=len(answers), timeout=60)
    return fit_or_explain(run.config, runs, patience=max(run.config.scale.wait_seconds, 1))


def _attempt(run: PreparedRun, placement: Placement, watch: Callable[[Placement], None]) -> None:
    folder = run.folder
    folder.live.delete()
    folder.attempt.write_json(run.attempt)
    trainer = TorchTrainer(
        _work,
        # As bytes, or Ray Train's controller would import all that the run refers to.
        train_loop_config={"run": ray.cloudpickle.dumps(run), "threads": placement.threads},
        torch_config=torch_config(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers,
            use_gpu=placement.use_gpu,
            resources_per_worker={"CPU": placement.cpus} | ({"GPU": 1} if placement.use_gpu else {}),
        ),
        run_config=ray.train.RunConfig(
            name=f"train-{run.attempt[:8]}",
            storage_path=folder.live.path,
            storage_filesystem=folder.live.filesystem,
            failure_config=ray.train.FailureConfig(max_failures=0),
            worker_runtime_env={"env_vars": {} if placement.use_gpu else CPU_WORKER_ENV},
        ),
    )
    outcome: Future[object] = Future()

    def fit() -> None:
        try:
            outcome.set_result(trainer.fit())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=fit, daemon=True)  # off the main thread, Ray Train leaves Ctrl-C to us
    thread.start()
    deadline = time.monotonic() + run.config.scale.wait_seconds + _START_SECONDS
    started = False
    try:
        while not outcome.done():
            thread.join(_POLL_SECONDS)
            watch(placement)
            started = started or read_if_there(folder.status(0)) is not None
            if not started and time.monotonic() > deadline:
                raise RunError(
                    f"Waited scale.wait_seconds={run.config.scale.wait_seconds:g} for {placement}. The cluster has "
                    f"{describe(node_resources())}, but other work holds them."
                )
        outcome.result()
    finally:
        with suppress(OSError):
            folder.attempt.delete()  # workers that are still going see this, and stop


def _work(settings: dict[str, Any]) -> None:
    warm_up()
    from nli_dist.runtime.ray_worker import run_worker

    run_worker(ray.cloudpickle.loads(settings["run"]), settings["threads"])
