"""The lifecycle of a run. `train`, a search's trials, a study's runs, teachers and the shallow expert all go through it."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from nli_dist.config.schema import Config
from nli_dist.errors import DamagedFile, InputError
from nli_dist.evaluation.scores import Evaluation
from nli_dist.inference.content import check_saved
from nli_dist.inference.saved import WEIGHTS, Card, missing_files
from nli_dist.io.lock import locked
from nli_dist.io.storage import Location
from nli_dist.run.backends import Backend, open_backend
from nli_dist.run.callbacks import ForwardProgress
from nli_dist.run.events import Callback, Event, Notice, PhaseStarted, RunFailed, RunFinished, RunStarted
from nli_dist.run.folder import RunFolder
from nli_dist.run.identity import claim
from nli_dist.run.plan import Plan
from nli_dist.run.preparation import prepare
from nli_dist.run.reuse import reuse_weights
from nli_dist.training.checkpoint.integrity import DamagedCheckpoint, check_file
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.prepared import PreparedRun

OpenBackend = Callable[[Config, Location, Callback], AbstractContextManager[Backend]]
"""A function like `open_backend`. `execute` calls it only if there is training to do, since Ray is slow to start."""


def execute(
    plan: Plan,
    backend: OpenBackend = open_backend,
    callbacks: Sequence[Callback] = (),
    *,
    source_run: RunFolder | None = None,
) -> None:
    """Carry out a plan, from wherever an earlier attempt stopped, until its folder holds a model and its scores.

    Args:
        plan: The run's checked settings and data, from `plan_run`.
        backend: It opens the backend that prepares the data and runs the workers.
        callbacks: Each is called with every event of the run, in this order.
        source_run: A finished run with the same weights. If it is given, nothing is trained: its model is only scored.

    Example:
        execute(plan_run(config), callbacks=[print])
    """
    folder = plan.folder

    def notify(event: Event) -> None:
        for callback in callbacks:
            callback(event)

    with locked(folder.root) as check_lock:

        def emit(event: Event) -> None:
            check_lock()
            notify(event)

        claim(folder, plan.config, plan.fingerprints, plan.run_format)
        if is_finished(folder):
            emit(Notice(f"{plan.config.output_dir} has already finished.", logging.INFO))
        else:
            _explain_start(plan, source_run, emit)
            emit(RunStarted())
            try:
                if source_run is not None:
                    reuse_weights(plan, source_run)
                else:
                    with backend(plan.config, folder.log, emit) as opened:
                        opened.train(prepare_run(plan, opened, emit), emit)
                    for text in folder.metrics.read_json()["notices"]:
                        emit(Notice(text))
            except BaseException as error:
                notify(RunFailed(error))
                raise
        emit(RunFinished())


def prepare_run(plan: Plan, backend: Backend, emit: Callback = lambda event: None) -> PreparedRun:
    """Prepare a run's data. A teacher or a shallow expert that it needs is first trained, as a run of its own."""
    emit(PhaseStarted("preparing the data"))
    return prepare(plan, backend, partial(_execute_inner, backend, emit))


def is_finished(folder: RunFolder) -> bool:
    """Return whether a run or a search has its scores and its model, and both are undamaged."""
    return folder.metrics.exists() and _find_damage(folder) is None


def _execute_inner(backend: Backend, emit: Callback, name: str, plan: Plan) -> None:
    """An inner run lives in the cache, uses its outer run's backend, and is not sent to MLflow."""
    execute(replace(plan, is_inner=True), lambda *_: nullcontext(backend), [ForwardProgress(name, emit)])
    plan.folder.checkpoints.delete()


def _find_damage(folder: RunFolder) -> str | None:
    """Return a sentence on what a run that had finished has lost since, or None if it is whole."""
    if missing := missing_files(folder.model):
        return f"{folder.model} lacks {', '.join(missing)}." if folder.model.exists() else f"{folder.model} is missing."
    try:
        folder.metrics.read_stored(Evaluation)
        check_saved(folder.model)
        if not Card.read(folder.model).checksums:  # a model before format 4 can be checked only by its header
            check_file(folder.model / WEIGHTS, None)
    except (DamagedFile, DamagedCheckpoint) as error:
        return str(error)
    return None


def _explain_start(plan: Plan, source_run: RunFolder | None, emit: Callback) -> None:
    """Set damaged checkpoints aside, and tell the user where the run goes on from."""
    folder, name, checkpoints = plan.folder, plan.config.output_dir, Checkpoints(plan.folder.checkpoints)
    if source_run is not None:
        emit(
            Notice(f"{folder.root.name} has the weights of {source_run.root.name}, so it is only scored.", logging.INFO)
        )
        return
    for damage in checkpoints.set_aside_damaged():
        emit(Notice(damage))
    steps = checkpoints.steps()
    if folder.metrics.exists():
        if not steps:
            raise InputError(
                f"{_find_damage(folder)} The run has no checkpoint to make it from. "
                f"To train it again, remove {folder.metrics}."
            )
        emit(Notice(f"{_find_damage(folder)} It is made again from the checkpoint of step {steps[-1]}."))
    elif plan.steps in steps:
        emit(Notice(f"{name} has its trained weights, so only the scoring is left.", logging.INFO))
    elif steps:
        emit(Notice(f"Resuming {name} from step {steps[-1]}.", logging.INFO))
