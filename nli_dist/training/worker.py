"""The function that each worker runs: it starts or resumes a run, trains, and saves the final model."""

import errno
import gc
import logging

import torch

from nli_dist.errors import Diverged, RunError
from nli_dist.models.encoder import PackedEncoder
from nli_dist.models.pretrained import Architecture
from nli_dist.plugins import SHIPPED_METHODS
from nli_dist.run.events import Notice, PhaseStarted
from nli_dist.training.checkpoint.saver import CheckpointSaver
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.dynamics import rewind
from nli_dist.training.engine import Engine
from nli_dist.training.final_model import finish, model_card
from nli_dist.training.loop import Stream, TrainingLoop, read_rows_here
from nli_dist.training.precision import choose_precision
from nli_dist.training.preemption import delayed_sigterm
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group
from nli_dist.training.reporter import Channel, Reporter, WriteHistory
from nli_dist.training.setup import set_up
from nli_dist.training.state import State
from nli_dist.training.system import release_free_memory, return_large_blocks
from nli_dist.training.writer import BackgroundWriter
from nli_dist.training.zero_stage import choose_zero_stage


def train_worker(run: PreparedRun, group: Group, stream: Stream = read_rows_here, *, channel: Channel) -> None:
    """Carry out one worker's part of a run. `stream` supplies its training rows, and `channel` takes its events."""
    SHIPPED_METHODS.update(run.shipped)
    try:
        with BackgroundWriter(enabled=group.leads, check_allowed=channel.check_open) as writer:
            reporter = Reporter(channel, group, WriteHistory(run.folder, writer))
            reporter.report(State(), PhaseStarted("loading the model"))
            architecture = run.origin.architecture(run.config.train.dropout)
            loop = _build_loop(run, architecture, group, writer, reporter)
            with delayed_sigterm() as reporter.sigterm:
                loop.run(stream)
            loop.report_progress("scoring", goes_on=False)
            state, precision = loop.state, loop.engine.precision
            card = model_card(run, loop.method, architecture, state)
            loop.engine.close()
            needs_memory = loop.engine.stage > 0 or loop.engine.is_sharded or group.device.type == "cuda"
            del loop
            if needs_memory:  # Scoring needs the engine's memory, which reference cycles still hold.
                gc.collect()
                release_free_memory()
            finish(run, card, architecture, state, precision, group, writer)
    except Diverged as error:
        run.folder.divergence.write(f"{error}\n".encode())
        raise
    except torch.OutOfMemoryError:
        raise RunError(
            "A GPU ran out of memory. Add workers, or set scale.zero_stage=3 or scale.offload_optimizer=true; "
            "or start a run with a lower train.batch_size and a higher train.accumulate."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(f"The disk that holds {run.folder.root} is full ({error.strerror}). Free some space.") from None


def _build_loop(
    run: PreparedRun, architecture: Architecture, group: Group, writer: BackgroundWriter, reporter: Reporter
) -> TrainingLoop:
    """Return a training loop that starts from the newest undamaged checkpoint, or else from step 0."""
    checkpoints = Checkpoints(run.folder.checkpoints)
    listing = (checkpoints.set_aside_damaged(), checkpoints.steps()) if group.leads else ([], [])
    damage, steps = group.from_leader(listing)
    last = checkpoints.load(steps[-1]) if steps else None
    stage = choose_zero_stage(run.config, architecture, group)
    if stage and run.config.scale.zero_stage == "auto":
        reporter.emit(Notice(f"scale.zero_stage=auto chose stage {stage}, to fit the workers' memory.", logging.INFO))
    split = stage == 3
    if split:  # Stage 3 is chosen to save memory, and it frees each layer's weights after their use.
        return_large_blocks()
    setup = set_up(run, architecture, group, last, split=split)
    method, state, frozen = setup.method, setup.state, setup.frozen
    state.add_notices(*damage)
    for log in (run.folder.history, run.folder.evaluations):
        writer.write(log.rewind, state.step if last else -1)
    writer.write(rewind, run.folder, state.step if last else -1)
    if run.config.scale.compile and isinstance(method.encoder, PackedEncoder):
        method.encoder.compile_layers()
    precision = choose_precision(run.config.scale.precision, last, state, group)
    if precision != "fp32":
        text = f"Training in {precision}, with fp32 master weights. The saved model is fp32."
        reporter.emit(Notice(text, logging.INFO))
    resumed, stored = last.optimizer if last else None, last.weights if last and split else None
    engine = Engine(
        method, run.config, precision, stage, group, resumed, frozen.parameters if frozen else set(), stored
    )
    release_free_memory()
    keep = run.config.train.keep_checkpoints
    saver = CheckpointSaver(checkpoints, keep, engine, group, writer, setup.attributes, frozen)
    return TrainingLoop(run, method, engine, state, group, reporter, saver, architecture)
