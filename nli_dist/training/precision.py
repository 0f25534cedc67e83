"""Choose the precision that all of a run's workers train in."""

from nli_dist.models.cpu_kernels.bf16 import has_native_bf16
from nli_dist.training.checkpoint.store import Checkpoint
from nli_dist.training.process_group import Group
from nli_dist.training.state import State

EMULATED = (
    "This run trains in bf16, which a worker's processor only emulates, several times more slowly than fp32. "
    "scale.precision=fp32 avoids that, and a resume may set it."
)


def choose_precision(wanted: str, last: Checkpoint | None, state: State, group: Group) -> str:
    """Return the precision for `scale.precision`, and add notices to `state`. `last` is the checkpoint to resume from.

    For a new run, `auto` is bf16 if every worker has it in hardware, and otherwise fp32 on CPUs and fp16 on GPUs. For
    a resumed run, it is the precision of the checkpoint.
    """
    on_gpu, native = group.device.type == "cuda", all(group.gather(has_native_bf16(group.device)))
    before = None if last is None else last.precision or ("fp16" if last.optimizer.loss_scaler else None)
    if wanted != "auto":
        precision = wanted
    elif before is not None and (on_gpu or before != "fp16"):
        precision = before
    elif on_gpu:
        precision = "bf16" if native else "fp16"
    else:  # The first release's checkpoints do not record their precision, and its `auto` was fp32 on every CPU.
        precision = "bf16" if native and last is None else "fp32"

    if before is not None and before != precision:
        state.add_notices(
            f"The run trained in {before} up to step {state.step}, and goes on in {precision}. "
            "Its numbers will differ a little from an uninterrupted run's."
        )
    elif last is not None and before is None and not on_gpu and precision != "fp32":
        state.add_notices(
            f"The checkpoint of step {state.step} does not name its precision, which was fp32 unless scale.precision "
            f"was set. The run goes on in {precision}."
        )
    if precision == "bf16" and not native:
        state.add_notices(EMULATED)
    elif EMULATED in state.notices:
        state.notices.remove(EMULATED)
    return precision
