"""One worker's whole part in a run: start or resume, train, and finish."""

import errno
import gc

import torch

from nli_dist.errors import Diverged, InputError, RunError
from nli_dist.methods.lookup import blaming
from nli_dist.models.encoder import PackedEncoder
from nli_dist.models.heads import set_activations
from nli_dist.models.pretrained import Architecture
from nli_dist.models.weights import fit_buffers
from nli_dist.plugins import SHIPPED
from nli_dist.training.attributes import Attributes
from nli_dist.training.checkpoints import Checkpoints
from nli_dist.training.engine import Engine
from nli_dist.training.finish import describe, finish
from nli_dist.training.frozen import FrozenWeights
from nli_dist.training.group import Group
from nli_dist.training.journal import Journal
from nli_dist.training.loop import Loop, Stream
from nli_dist.training.precision import choose_precision
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.starting import first_state, new_method


def work(run: PreparedRun, group: Group, stream: Stream) -> None:
    SHIPPED.update(run.shipped)
    try:
        with Journal(run, group) as journal:
            architecture = run.origin.architecture(run.config.train.dropout)
            loop = _start(run, architecture, group, journal)
            loop.run(stream)
            state, precision = loop.state, loop.precision
            card = describe(run, loop.method, architecture, state)
            loop.engine.close()
            is_tight = loop.engine.stage > 0 or group.device.type == "cuda"
            del loop
            if is_tight:  # the model that is scored needs the engine's memory, which cycles of references hold
                gc.collect()
            finish(run, card, architecture, state, precision, group, journal)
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


def _start(run: PreparedRun, architecture: Architecture, group: Group, journal: Journal) -> Loop:
    checkpoints = Checkpoints(run.folder.checkpoints)
    damage, steps = group.from_leader(
        (checkpoints.set_aside_damaged(), checkpoints.steps()) if group.leads else ([], [])
    )
    last = checkpoints.load(steps[-1]) if steps else None
    with blaming(run.config.method.name, RunError):
        method = new_method(run, architecture)
    frozen = FrozenWeights(method, run.origin.name) if run.config.lora.rank else None
    if frozen and len(set(group.gather(frozen.digest))) > 1:
        raise InputError(f"The workers' nodes hold different weights for {run.origin.name}. Give each the same files.")
    if frozen and last:
        frozen.check_digest(last.frozen_digest)
    with blaming(run.config.method.name, RunError):
        method.to(group.device)
        state = last.state if last else first_state(method, run)
    attributes = Attributes(method)
    if last:
        if frozen:
            frozen.load_others(last.weights)
        else:
            fit_buffers(method, last.weights)
            method.load_state_dict(last.weights)
        set_activations(method, state.activations)
        if last.attributes:
            attributes.restore(last.attributes, group.device)
    state.tell(*damage)
    for log in (run.folder.history, run.folder.evaluations):
        journal.write(log.rewind, state.step if last else -1)
    if run.config.scale.compile and isinstance(method.encoder, PackedEncoder):
        method.encoder.compile_layers()
    precision = choose_precision(run.config.scale.precision, last, state, group)
    unsaved = frozen.parameters if frozen else set()
    engine = Engine(method, run.config, precision, group, last.optimizer if last else None, unsaved)
    return Loop(run, method, engine, state, group, journal, attributes, precision, frozen)
