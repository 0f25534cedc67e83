"""One worker's whole part in a run: start or resume, train, and finish."""

import errno
import gc
import logging

import torch

from nli_dist.errors import Diverged, RunError
from nli_dist.models.encoder import PackedEncoder
from nli_dist.models.pretrained import Architecture
from nli_dist.plugins import SHIPPED
from nli_dist.run.events import Notice, PhaseStarted
from nli_dist.training.checkpoint.saver import Saver
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.deepspeed_adapter import zero_stage
from nli_dist.training.dynamics import rewind
from nli_dist.training.engine import Engine
from nli_dist.training.final_model import describe, finish
from nli_dist.training.loop import Loop, Stream, read_rows_here
from nli_dist.training.precision import choose_precision
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group
from nli_dist.training.reporter import Channel, Reporter, WriteHistory
from nli_dist.training.setup import start
from nli_dist.training.state import State
from nli_dist.training.system import release_free_memory, return_large_blocks
from nli_dist.training.writer import BackgroundWriter


def train_worker(run: PreparedRun, group: Group, stream: Stream = read_rows_here, *, channel: Channel) -> None:
    """Do one worker's whole part in a run. `stream` gives it its training rows, and `channel` takes its events."""
    SHIPPED.update(run.shipped)
    try:
        with BackgroundWriter(enabled=group.leads, check_allowed=channel.check_open) as writer:
            reporter = Reporter(channel, group, WriteHistory(run.folder, writer))
            reporter.report(State(), PhaseStarted("loading the model"))
            architecture = run.origin.architecture(run.config.train.dropout)
            loop = _start(run, architecture, group, writer, reporter)
            loop.run(stream)
            loop.report_progress("scoring")
            state, precision = loop.state, loop.engine.precision
            card = describe(run, loop.method, architecture, state)
            loop.engine.close()
            is_tight = loop.engine.stage > 0 or loop.engine.in_shares or group.device.type == "cuda"
            del loop
            if is_tight:  # the model that is scored needs the engine's memory, which cycles of references hold
                gc.collect()
                release_free_memory()
            finish(run, card, architecture, state, precision, group, writer)
    except Diverged as error:
        run.folder.divergence.write(f"{error}\n".encode())
        raise
    except torch.OutOfMemoryError:
        raise RunError(
            "A GPU ran out of memory. Add workers, raise scale.zero_stage or set scale.offload_optimizer=true; "
            "or start a run with a lower train.batch_size and a higher train.accumulate."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(f"The disk that holds {run.folder.root} is full ({error.strerror}). Free some space.") from None


def _start(
    run: PreparedRun, architecture: Architecture, group: Group, writer: BackgroundWriter, reporter: Reporter
) -> Loop:
    checkpoints = Checkpoints(run.folder.checkpoints)
    damage, steps = group.from_leader(
        (checkpoints.set_aside_damaged(), checkpoints.steps()) if group.leads else ([], [])
    )
    last = checkpoints.load(steps[-1]) if steps else None
    split = zero_stage(run.config, "fp32", group) == 3
    if split:  # stage 3 is chosen for its memory, and frees each layer's weights as it goes
        return_large_blocks()
    begun = start(run, architecture, group, last, split=split)
    method, state, frozen = begun.method, begun.state, begun.frozen
    state.tell(*damage)
    for log in (run.folder.history, run.folder.evaluations):
        writer.write(log.rewind, state.step if last else -1)
    writer.write(rewind, run.folder, state.step if last else -1)
    if run.config.scale.compile and isinstance(method.encoder, PackedEncoder):
        method.encoder.compile_layers()
    precision = choose_precision(run.config.scale.precision, last, state, group)
    if precision != "fp32":
        reporter.emit(
            Notice(f"Training in {precision}, with fp32 master weights. The saved model is fp32.", logging.INFO)
        )
    resumed, stored = (last.optimizer, last.weights if split else None) if last else (None, None)
    engine = Engine(method, run.config, precision, group, resumed, frozen.parameters if frozen else set(), stored)
    release_free_memory()
    keep = run.config.train.keep_checkpoints
    saver = Saver(run.folder.checkpoints, keep, engine, group, writer, begun.attributes, frozen)
    return Loop(run, method, engine, state, group, reporter, saver)
