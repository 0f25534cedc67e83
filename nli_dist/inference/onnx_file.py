"""Write a Transformers classifier as `model.onnx`, which takes the tokenizer's output and returns `logits`."""

import logging
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nli_dist.errors import InputError, first_line

NAME = "model.onnx"
_OPSET = 17
_ONE_FILE_BYTES = 2_000_000_000  # Protobuf's limit. Larger weights go in files beside the graph.


def check_installed() -> None:
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise InputError("ONNX needs two more packages: pip install 'nli-dist[onnx]'.")


class _ByPosition(torch.nn.Module):
    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(**dict(zip(self.names, inputs, strict=True))).logits


def write_onnx(model: Any, example: Mapping[str, np.ndarray], folder: Path, precision: str) -> None:
    """Trace the model on `example`, a padded batch with every input that the tokenizer makes, and write the file."""
    names, large = list(example), 4 * model.num_parameters() > _ONE_FILE_BYTES
    axes = {name: {0: "rows", 1: "tokens"} for name in names} | {"logits": {0: "rows"}}
    with tempfile.TemporaryDirectory() as scratch, _quietly():
        fp32_file = (folder if precision == "fp32" else Path(scratch)) / NAME
        try:
            torch.onnx.export(
                _ByPosition(model, names).eval(),
                tuple(map(torch.from_numpy, example.values())),
                str(fp32_file),
                input_names=names,
                output_names=["logits"],
                dynamic_axes=axes,
                opset_version=_OPSET,
                dynamo=False,
            )
        except (RuntimeError, TypeError, ValueError, LookupError) as error:
            raise InputError(
                f"Torch cannot write a {model.config.model_type} model as ONNX: {first_line(error)}"
            ) from None
        if precision == "int8":
            from nli_dist.inference.onnx_int8 import quantise  # ONNX is an optional dependency

            quantise(fp32_file, folder / NAME, large=large)


def onnx_runner(folder: Path) -> Callable[[Mapping[str, np.ndarray]], np.ndarray]:
    import onnxruntime  # ONNX is an optional dependency

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(folder / NAME, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(["logits"], dict(inputs))[0]


@contextmanager
def _quietly() -> Iterator[None]:
    """Hide the tracer's warnings about branches that it makes constant. The export check finds any that matter."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
