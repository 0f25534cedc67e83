"""Start a run's workers with Ray Train, and replace them when they are lost.

Ray Train's own retries are not used. They would repeat every failure, a NaN loss included, and after a pre-emption
they have no limit. Its elastic groups wait for ever for their smallest size, and restart healthy workers in order to
grow, which loses the steps since the last checkpoint. Here, an `NliDistError` ends the run at once. After any other
failure or a pre-emption, a new group of workers is fitted to the nodes that are left.
"""

import gc
import logging
import math
import tempfile
import time
import uuid
from concurrent.futures import wait
from typing import Any

import ray.cloudpickle
import ray.data
import ray.train
from ray.train.torch import TorchTrainer
from ray.util.queue import Queue

from nli_dist.cluster.background import in_background
from nli_dist.cluster.channel import ForwardReports, RayChannel, new_queue
from nli_dist.cluster.connection import CPU_WORKER_ENV, NO_GPU_ENV
from nli_dist.cluster.ingest import TRAIN_DATASET, data_config, training_dataset
from nli_dist.cluster.placement import Placement, describe, node_resources, refit
from nli_dist.cluster.ray_internals import original_error
from nli_dist.cluster.rendezvous import torch_config
from nli_dist.cluster.supervision import FailureCount, StallWatch
from nli_dist.data.sampler import Order
from nli_dist.errors import NliDistError, RunError, first_line
from nli_dist.run.events import Callback, Notice, PhaseStarted, Waiting
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.preemption import Preempted
from nli_dist.training.prepared import PreparedRun

_POLL_SECONDS = 0.25
_START_SECONDS = 180
"""The workers have this long for their imports, in addition to `scale.wait_seconds`."""
_RAYS_START_SECONDS = 60
"""After this long, Ray Train counts a group that has not started as a failure, and asks for it again."""


def launch(
    run: PreparedRun, placement: Placement, emit: Callback, concurrent_runs: int = 1, decisions: Queue | None = None
) -> None:
    """Train until the run's folder holds its result, and pass the workers' events to `emit`.

    For a trial, `decisions` is the queue in which the search says after each evaluation whether to stop.
    """
    failures = FailureCount(run)
    while True:
        try:
            _attempt(run, placement, emit, decisions)
            return
        except ray.train.TrainingFailedError as error:
            logging.getLogger("ray.train").error("The worker group failed.", exc_info=error)
            causes = [original_error(cause) for cause in getattr(error, "worker_failures", {}).values()]
            if saved := next((cause for cause in causes if isinstance(cause, Preempted)), None):
                emit(Notice(f"{saved} It goes on from there on other nodes."))
            elif ours := next((cause for cause in causes if isinstance(cause, NliDistError)), None):
                raise type(ours)(str(ours)) from None
            else:
                cause = first_line(causes[0] if causes else getattr(error, "controller_failure", error))
                emit(Notice(f"A worker was lost ({cause}). Going on from the last checkpoint: {failures.add(cause)}."))
            _notice_dead_nodes()
            placement = refit(run.config, concurrent_runs, placement)


def _notice_dead_nodes() -> None:
    """Send a task to each node, so that Ray learns now which nodes have died. It would otherwise take some seconds."""
    alive = [node["NodeID"] for node in ray.nodes() if node["Alive"]]
    ping = ray.remote(num_cpus=0, max_retries=0)(lambda: None)
    answers = [ping.options(label_selector={"ray.io/node-id": node}).remote() for node in alive]
    ray.wait(answers, num_returns=len(answers), timeout=60)


def _remaining_rows(run: PreparedRun, workers: int, emit: Callback) -> ray.data.Dataset:
    """Return the dataset of the batches that follow the run's newest undamaged checkpoint."""
    checkpoints = Checkpoints(run.folder.checkpoints)
    for damage in checkpoints.set_aside_damaged():
        emit(Notice(damage))
    order = Order(run.train, run.config.train.batch_size, run.config.seed, workers=workers)
    return training_dataset(order, run.schedule.batches_after(max(checkpoints.steps(), default=0)))


def _attempt(run: PreparedRun, placement: Placement, emit: Callback, decisions: Queue | None) -> None:
    """Start one group of workers, and follow it until it ends."""
    emit(PhaseStarted(f"starting {placement}"))
    dataset = _remaining_rows(run, placement.workers, emit)
    events, patience = new_queue(), run.config.scale.wait_seconds + _START_SECONDS
    # Ray Train holds no checkpoint of ours, so only its controller, which runs on this node, uses its storage.
    scratch = tempfile.TemporaryDirectory(prefix="nli-train-", ignore_cleanup_errors=True)
    trainer = TorchTrainer(
        _work,
        # The run is sent as bytes. Otherwise Ray Train's controller would import every module that it refers to.
        train_loop_config={
            "run": ray.cloudpickle.dumps(run),
            "channel": RayChannel(events, decisions),
            "threads": placement.threads,
        },
        datasets={TRAIN_DATASET: dataset},
        dataset_config=data_config(placement.workers),
        torch_config=torch_config(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=placement.workers, use_gpu=placement.use_gpu, resources_per_worker=placement.resources
        ),
        run_config=ray.train.RunConfig(
            name=f"train-{uuid.uuid4().hex[:8]}",
            callbacks=[ForwardReports(events)],
            storage_path=scratch.name,
            failure_config=ray.train.FailureConfig(
                max_failures=0,
                max_preemption_failures=0,
                controller_failure_limit=math.ceil(patience / _RAYS_START_SECONDS),
            ),
            worker_runtime_env={"env_vars": {} if placement.use_gpu else CPU_WORKER_ENV | NO_GPU_ENV},
        ),
    )
    outcome = in_background(trainer.fit)  # Outside the main thread, Ray Train does not take over Ctrl-C.
    deadline, has_started, has_ended = time.monotonic() + patience, False, False
    watch_for_stall = StallWatch(run.config.scale.stall_seconds, emit)
    try:
        while not has_ended:
            has_ended = bool(wait([outcome], _POLL_SECONDS).done)
            received = events.get_nowait_batch(events.size())
            for event in (*received, Waiting()):
                emit(event)
                watch_for_stall(event)
            has_started = has_started or bool(received)
            if not has_started and time.monotonic() > deadline:
                raise RunError(
                    f"Waited scale.wait_seconds={run.config.scale.wait_seconds:g} for {placement}. The cluster has "
                    f"{describe(node_resources())}, but other work holds them."
                )
        outcome.result()
    finally:
        ray.kill(events.actor)  # Any workers that are still running find the queue closed, and stop.
        scratch.cleanup()


def _work(settings: dict[str, Any]) -> None:
    """Run one worker. Its modules are imported here, because Ray Train's controller has no use for them."""
    gc.disable()  # The imports make millions of objects, and none of them is garbage. `join_group` enables it again.
    from nli_dist.cluster.worker import run_worker

    run_worker(ray.cloudpickle.loads(settings["run"]), settings["channel"], settings["threads"])
