"""The fastest stock way to predict, for `benchmarks.speed` to compare with: ONNX Runtime, on rows sorted by length."""

import logging
import timeit
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import transformers
from onnxruntime.quantization import quantize_dynamic
from onnxruntime.transformers.optimizer import optimize_model
from scipy.special import softmax

BATCHES = (8, 16, 64)
_INPUTS = ["input_ids", "token_type_ids", "attention_mask"]


class _Bert(torch.nn.Module):
    """A BERT classifier whose mask has the form that ONNX Runtime's optimiser needs in order to fuse attention."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, types: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        bert, added = self.model.bert, (1.0 - mask.unsqueeze(1).unsqueeze(2).float()) * -10000.0
        states = bert.embeddings(input_ids=ids, token_type_ids=types)
        for layer in bert.encoder.layer:
            own, shape = layer.attention.self, states.size()
            heads = (*shape[:2], own.num_attention_heads, own.attention_head_size)
            query, key, value = (part(states).view(heads).transpose(1, 2) for part in (own.query, own.key, own.value))
            weights = (query @ key.transpose(2, 3) / own.attention_head_size**0.5 + added).softmax(-1)
            context = (weights @ value).transpose(1, 2).reshape(*shape[:2], own.all_head_size)
            attended = layer.attention.output(context, states)
            states = layer.output(layer.intermediate(attended), attended)
        return self.model.classifier(bert.pooler(states))


@dataclass(frozen=True)
class OnnxPeer:
    session: Any
    tokenizer: Any
    graph: str
    batch: int

    def probabilities(self, premises: Sequence[str], hypotheses: Sequence[str]) -> np.ndarray:
        encoded = self.tokenizer(list(premises), list(hypotheses), truncation=True, max_length=128)
        order, parts = np.argsort([len(ids) for ids in encoded["input_ids"]], kind="stable"), []
        for rows in np.split(order, range(self.batch, len(order), self.batch)):
            width = len(encoded["input_ids"][rows[-1]])
            inputs = {
                name: np.array([encoded[name][row] + [0] * (width - len(encoded[name][row])) for row in rows])
                for name in _INPUTS
            }
            parts.append(self.session.run(None, inputs)[0])
        return softmax(np.concatenate(parts)[np.argsort(order)], axis=1)


def write_graphs(exported: Path) -> None:
    """Beside a Transformers BERT classifier: its graph, plain and with fused layers, each in fp32 and dynamic int8."""
    model = transformers.AutoModelForSequenceClassification.from_pretrained(exported).eval()
    plain, fused = (exported / f"{graph}.fp32.onnx" for graph in ("plain", "fused"))
    example = tuple(torch.ones(2, 5, dtype=torch.long) for _ in _INPUTS)
    logging.disable(logging.WARNING)
    with warnings.catch_warnings(action="ignore"):
        axes = {name: {0: "rows", 1: "tokens"} for name in _INPUTS}
        torch.onnx.export(
            _Bert(model).eval(), example, plain, input_names=_INPUTS, dynamic_axes=axes, opset_version=17, dynamo=False
        )
    optimised = optimize_model(str(plain), "bert", model.config.num_attention_heads, model.config.hidden_size, None, 0)
    optimised.use_dynamic_axes()
    optimised.save_model_to_file(str(fused))
    print("ONNX Runtime fused", {op: n for op, n in optimised.get_fused_operator_statistics().items() if n}, flush=True)
    for path in (plain, fused):
        quantize_dynamic(
            path,
            str(path).replace(".fp32.", ".int8."),
            op_types_to_quantize=["MatMul", "Attention"],
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT, "MatMulConstBOnly": True},
        )
    logging.disable(logging.NOTSET)


def fastest(exported: Path, precision: str, premises: Sequence[str], hypotheses: Sequence[str]) -> OnnxPeer:
    """The graph and batch size that label these pairs soonest, on as many threads as torch has."""
    options, tokenizer = onnxruntime.SessionOptions(), transformers.AutoTokenizer.from_pretrained(exported)
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3

    def seconds(peer: OnnxPeer) -> float:
        return min(timeit.repeat(partial(peer.probabilities, premises, hypotheses), number=1, repeat=2))

    graphs = [
        OnnxPeer(onnxruntime.InferenceSession(path, options), tokenizer, path.name.split(".")[0], BATCHES[1])
        for path in sorted(exported.glob(f"*.{precision}.onnx"))
    ]
    best = min(graphs, key=seconds)
    return min((replace(best, batch=batch) for batch in BATCHES), key=seconds)
