"""Convert a loaded model to bf16 or int8 for faster prediction."""

import copy
import logging

from nli_dist.errors import InputError, first_line, suggestion
from nli_dist.inference.classifier import Classifier
from nli_dist.models.cpu_kernels.bf16 import has_native_bf16
from nli_dist.models.cpu_kernels.int8 import cpu_has_int8
from nli_dist.models.devices import default_device
from nli_dist.models.encoder import Encoder
from nli_dist.models.low_precision import copy_sharing_weights, lower_layers

logger = logging.getLogger("nli_dist")

PRECISIONS = ("fp32", "bf16", "int8")
# Running a network on these two pairs shows which of its layers run for every token, and which inputs are outliers.
_TRIAL = (
    [
        "The committee met on Tuesday, but nobody agreed to the plan.",
        "Two brown dogs run through a field of tall grass.",
    ],
    ["They didn't reach an agreement, so the vote was put off.", "Are there 3 animals playing outside in the sun?"],
)
_LEAST_ROWS = 9  # this is more than the rows that a head gets from those two pairs, and fewer than their tokens


def check_precision(precision: str | None) -> None:
    if precision is not None and precision not in PRECISIONS:
        raise InputError(f"There is no precision '{precision}'. {suggestion(str(precision), PRECISIONS)}")
    if precision == "int8" and not cpu_has_int8():
        raise InputError("The precision int8 needs an x86 CPU with AVX2. Use fp32 on this machine.")


def at_precision(model: Classifier, precision: str | None) -> Classifier:
    """Return a copy of the model in this precision. Return the model itself if no change is needed.

    The shortcut expert stays in fp32, so that the hard subset is the same at every precision.
    """
    check_precision(precision)
    if precision is None or precision == model.precision:
        return model
    if model.precision != "fp32":
        raise InputError(f"This model was opened in {model.precision}. To use {precision}, load its files again.")
    _warn_if_slower(precision)
    lowered = copy.copy(model)
    lowered.precision = precision
    lowered.network = copy_sharing_weights(model.network)
    if precision == "int8":
        lowered.network.cpu()
        # Padding changes the last bit of a sum, and rounding to 8 bits can turn that into a visibly different answer.
        for encoder in (module for module in lowered.network.modules() if isinstance(module, Encoder)):
            encoder.pads_attention = False
    lower_layers(lowered.network, precision, lambda: lowered.logits(*_TRIAL), _LEAST_ROWS)
    try:
        lowered.logits(*_TRIAL, model.method_rules)
    except (RuntimeError, TypeError) as error:  # this happens if the network reads a layer's weight directly
        raise InputError(f"This model cannot run in {precision}: {first_line(error)}. Use fp32.") from error
    return lowered


def _warn_if_slower(precision: str) -> None:
    on_gpu = default_device().type == "cuda"
    if precision == "int8" and on_gpu:
        logger.warning("int8 runs on the CPU, and leaves the GPU idle. bf16 runs on the GPU.")
    if precision == "bf16" and not has_native_bf16(default_device()):
        advice = " int8 is faster." if not on_gpu and cpu_has_int8() else ""
        device = "GPU" if on_gpu else "CPU"
        logger.warning("This machine's %s emulates bf16, which is slower than fp32.%s", device, advice)
