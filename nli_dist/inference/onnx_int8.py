"""Quantise an ONNX graph to int8, so that a pair's answer does not depend on the rest of its batch.

ONNX Runtime's dynamic quantisation rounds a layer's input with one scale for the whole batch, padding included. Here its
graph is edited to give each token a scale of its own.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.helper import make_node
from onnxruntime.quantization import quantize_dynamic

_CONSTANTS = {
    "nli_dist/one": np.float32(1),
    "nli_dist/middle_code": np.uint8(128),
    "nli_dist/highest_level": np.float32(127),
    "nli_dist/least_peak": np.float32(1e-20),
}
_ONE, _MIDDLE_CODE, _HIGHEST_LEVEL, _LEAST_PEAK = _CONSTANTS


def quantise(source: Path, target: Path, *, large: bool) -> None:
    """Write `source` to `target` with int8 products. The weights of a `large` model go in a file beside the graph."""
    # The weights get 7 bits, because on a CPU without VNNI the sums of 8-bit products can overflow.
    quantize_dynamic(source, target, ["MatMul"], per_channel=True, reduce_range=True, use_external_data_format=large)
    model = onnx.load(target, load_external_data=False)
    nodes = _with_token_scales(list(model.graph.node))
    model.graph.ClearField("node")
    model.graph.node.extend(nodes)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(v), name) for name, v in _CONSTANTS.items())
    onnx.save(model, target)


def _with_token_scales(nodes: list[Any]) -> list[Any]:
    """Divide each token by its scale before it is rounded, and multiply its product by that scale afterwards.

    Each product is `DynamicQuantizeLinear`, `MatMulInteger`, `Cast` and `Mul`, in that order.
    """
    edited = []
    scale_of: dict[str, str] = {}  # for each value that still lacks its tokens' scales, the name of those scales
    for node in nodes:
        scales = next((scale_of[name] for name in node.input if name in scale_of), None)
        if node.op_type == "DynamicQuantizeLinear":
            values, (codes, scale, zero) = node.input[0], node.output
            scale_of[codes] = f"{codes}/scales"
            edited += [
                make_node("Abs", [values], [f"{codes}/sizes"]),
                make_node("ReduceMax", [f"{codes}/sizes"], [f"{codes}/largest"], axes=[-1]),
                make_node("Max", [f"{codes}/largest", _LEAST_PEAK], [f"{codes}/peaks"]),
                make_node("Div", [f"{codes}/peaks", _HIGHEST_LEVEL], [scale_of[codes]]),
                make_node("Div", [values, scale_of[codes]], [f"{codes}/levels"]),
                make_node("QuantizeLinear", [f"{codes}/levels", _ONE, _MIDDLE_CODE], [codes]),
                make_node("Identity", [_ONE], [scale]),
                make_node("Identity", [_MIDDLE_CODE], [zero]),
            ]
        elif scales and node.op_type == "Mul":
            product, node.output[0] = node.output[0], f"{node.output[0]}/unscaled"
            edited += [node, make_node("Mul", [node.output[0], scales], [product])]
        else:
            if scales:
                scale_of[node.output[0]] = scales
            edited.append(node)
    return edited
