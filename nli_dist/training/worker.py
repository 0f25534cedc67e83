"""One worker's whole part in a run: start or resume, train, and finish."""

import errno
from typing import Any

import torch

from nli_dist.data.rows import sample
from nli_dist.errors import Diverged, RunError
from nli_dist.inference.saved import load_model
from nli_dist.methods import build_method, method_options
from nli_dist.methods.base import Method, TrainingData
from nli_dist.models.encoder import PackedEncoder
from nli_dist.models.pretrained import Architecture
from nli_dist.training.checkpoints import Checkpoints
from nli_dist.training.engine import Engine
from nli_dist.training.finish import finish
from nli_dist.training.group import Group
from nli_dist.training.job import Job
from nli_dist.training.journal import Journal
from nli_dist.training.loop import Loop, Stream
from nli_dist.training.state import State


def work(job: Job, group: Group, stream: Stream) -> None:
    try:
        with Journal(job, group) as journal:
            architecture = Architecture.named(job.config.encoder, job.config.train.dropout)
            loop = _start(job, architecture, group, journal)
            loop.run(stream)
            state = loop.state
            del loop  # frees the engine's memory for the model that is scored
            finish(job, architecture, state, group, journal)
    except Diverged as error:
        job.folder.divergence.write(f"{error}\n".encode())
        raise
    except torch.OutOfMemoryError:
        raise RunError(
            "A GPU ran out of memory. Add workers, raise scale.zero_stage or set scale.offload_optimizer=true; "
            "or start a run with a lower train.batch_size and a higher train.accumulate."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise RunError(f"The disk that holds {job.folder.root} is full ({error.strerror}). Free some space.") from None


def new_method(job: Job, architecture: Architecture) -> Method[Any]:
    """The network before its first step, which depends on the seed alone."""
    config = job.config
    torch.manual_seed(config.seed)
    encoder = architecture.pretrained(config.encoder, config.data.max_length)
    torch.manual_seed(config.seed)
    return build_method(method_options(config.method), encoder, len(job.labels), config.train.dropout)


def fit_method(method: Method[Any], job: Job) -> dict[str, Any]:
    def premises(count: int) -> list[str]:
        return sample(job.train.rows, count, job.config.data.seed, ["premise"])["premise"].to_pylist()

    earlier = load_model(job.earlier_model, method.encoder.device).method.encoder if job.earlier_model else None
    with torch.no_grad():
        return method.fit(TrainingData(job.train.statistics(), premises, earlier))


def resolve_precision(wanted: str, group: Group) -> str:
    """`auto` is bf16 if every worker's GPU has it, fp16 on other GPUs, and fp32 on CPU."""
    if group.device.type != "cuda" or wanted != "auto":
        return "fp32" if wanted == "auto" else wanted
    return "bf16" if all(group.gather(torch.cuda.is_bf16_supported(including_emulation=False))) else "fp16"


def _start(job: Job, architecture: Architecture, group: Group, journal: Journal) -> Loop:
    method = new_method(job, architecture).to(group.device)
    checkpoints = Checkpoints(job.folder.checkpoints)
    steps = group.from_leader(checkpoints.steps())
    if steps:
        checkpoint = checkpoints.load(steps[-1])
        method.load_state_dict(checkpoint.weights)
        state, optimizer = checkpoint.state, checkpoint.optimizer
    else:
        state, optimizer = State(fitted=fit_method(method, job)), None
    for log in (job.folder.history, job.folder.evaluations):
        journal.write(log.rewind, state.step)
    if job.config.scale.compile and isinstance(method.encoder, PackedEncoder):
        method.encoder.compile_layers()
    engine = Engine(method, job.config, resolve_precision(job.config.scale.precision, group), group, optimizer)
    return Loop(job, method, engine, state, group, journal)
