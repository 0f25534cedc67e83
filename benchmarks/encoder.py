"""Each method's training step beside `Trainer`'s model and optimizer in a plain loop, in bf16 on one GPU.

    python -m benchmarks.encoder [--compile]

A step is the forward pass, the method's loss, the backward pass, clipping and AdamW. The weights are random. Ray and
DeepSpeed are not in it, and need not be installed: `make bench` measures the whole stack.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, processors
from torch import Tensor
from torch.nn.functional import cross_entropy

from nli_dist.config.schema import MethodSection
from nli_dist.data.tokens import Pairs, PairTokenizer, Ragged
from nli_dist.methods import METHODS
from nli_dist.methods.base import Method
from nli_dist.methods.factory import build_method, method_columns, method_options
from nli_dist.methods.targets import Targets
from nli_dist.models.attention import without_cudnn_attention
from nli_dist.models.batch import Batch, to_device
from nli_dist.models.encoder import PackedEncoder

ROWS = 64
CLS, SEP, MASK = 1, 2, 3
STOCK = "stock, dynamic padding"


def random_model(**settings: Any) -> Any:
    torch.manual_seed(0)
    return transformers.BertForSequenceClassification(transformers.BertConfig(num_labels=3, **settings))


def random_pairs(rows: int, seed: int, vocabulary: int = 30_000) -> Pairs:
    """With about SNLI's lengths: 15 tokens in a premise and 9 in a hypothesis, on average."""
    rng = np.random.default_rng(seed)
    lengths = (np.clip(rng.lognormal(mean, 0.4, rows).round(), 1, 60).astype(np.int64) for mean in (2.6, 2.1))
    return Pairs(*(Ragged(rng.integers(MASK + 1, vocabulary, each.sum(), np.int32), each) for each in lengths))


def wrap(model: Any) -> PackedEncoder:
    backend = Tokenizer(models.WordLevel({"[UNK]": 0}, unk_token="[UNK]"))
    backend.post_processor = processors.BertProcessing(("[SEP]", SEP), ("[CLS]", CLS))
    return PackedEncoder(model, PairTokenizer(backend.to_str(), MASK), 128)


def stock_inputs(pairs: Pairs, device: torch.device) -> dict[str, Tensor]:
    """Padded to the batch's longest pair, as `Trainer` pads by default."""
    texts = (np.split(text.values, text.starts[1:]) for text in (pairs.premise, pairs.hypothesis))
    ids = np.zeros((len(pairs), (pairs.premise.lengths + pairs.hypothesis.lengths).max() + 3), np.int64)
    types = np.zeros_like(ids)
    for row, (premise, hypothesis) in enumerate(zip(*texts, strict=True)):
        end = len(premise) + len(hypothesis) + 3
        ids[row, :end], types[row, len(premise) + 2 : end] = [CLS, *premise, SEP, *hypothesis, SEP], 1
    arrays = {"input_ids": ids, "token_type_ids": types, "attention_mask": (ids > 0).astype(np.int64)}
    return {name: to_device(array, device) for name, array in arrays.items()}


def random_method(model: Any, **settings: Any) -> Method[Any]:
    """A method's network for three labels, on the model's device and ready to train."""
    settings |= {"teacher": {}} if settings["name"] == "distill" else {}  # `random_batch` stands in for it
    method = build_method(method_options(MethodSection.parse(settings)), wrap(model), 3)
    return method.to(model.device).train()


def random_batch(method: Method[Any], pairs: Pairs) -> tuple[Batch, Targets]:
    """The pairs packed, with random labels and the columns that the method's loss reads."""
    rng, rows, device = np.random.default_rng(0), len(pairs), method.encoder.device
    columns = {
        name: np.log(rng.dirichlet(np.ones(3), rows)) if name in ("expert", "teacher") else rng.random(rows)
        for name in method_columns(method.options)
    }
    columns |= {name: values < 0.2 for name, values in columns.items() if name.startswith("labelled_by")}
    tensors = {name: to_device(values.astype(np.float32), device) for name, values in columns.items()}
    return method.encoder.pack(method.training_views(pairs)), Targets(
        to_device(rng.integers(0, 3, rows), device), tensors
    )


def learner(network: torch.nn.Module, lr: float) -> Callable[[Tensor], Tensor]:
    """From a loss, it goes back, clips and updates. It returns the gradient's norm."""
    parameters = list(network.parameters())
    optimizer = torch.optim.AdamW(parameters, lr=lr, fused=True)

    def learn(loss: Tensor) -> Tensor:
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return norm

    return learn


def method_step(method: Method[Any], lr: float = 1e-5, bf16: bool = True) -> Callable[[Any], tuple[Tensor, Tensor]]:
    """A whole training step on a `random_batch`. It returns the loss and the gradient's norm."""
    learn = learner(method, lr)

    def step(given: tuple[Batch, Targets]) -> tuple[Tensor, Tensor]:
        batch, targets = given
        with torch.autocast(batch.ids.device.type, torch.bfloat16, enabled=bf16):
            outputs = method(batch)
        losses = method.losses({name: each.float() for name, each in outputs.items()}, targets)
        loss = losses["loss"] if isinstance(losses, dict) else losses
        return loss.detach(), learn(loss)

    return step


def contenders(
    size: dict[str, int], device: torch.device, compiles: bool
) -> dict[str, tuple[Callable[[Pairs], Any], Callable[[Any], Any]]]:
    """Each one's way to make a batch, which is not timed, and its step. All keep fp32 weights, under autocast."""
    stock = random_model(**size).to(device).train()
    learn, labels = learner(stock, 1e-5), torch.arange(ROWS, device=device) % 3

    def stock_step(batch: dict[str, Tensor]) -> Tensor:
        # Our encoder keeps off cuDNN's attention, so the peer is spared its planning too.
        with torch.autocast(device.type, torch.bfloat16), without_cudnn_attention():
            logits = stock(**batch).logits
        return learn(cross_entropy(logits.float(), labels))

    ways: dict[str, Any] = {STOCK: (partial(stock_inputs, device=device), stock_step)}
    for name in METHODS:
        method = random_method(random_model(**size).bert.to(device), name=name)
        if compiles and isinstance(method.encoder, PackedEncoder):
            method.encoder.compile_layers()
        ways[name] = partial(random_batch, method), method_step(method)
    return ways


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", type=torch.device, default="cuda")
    parser.add_argument("--compile", action="store_true")
    for name, default in (("layers", 12), ("width", 768), ("steps", 50), ("rounds", 5)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    on_gpu = given.device.type == "cuda"
    if on_gpu and not torch.cuda.is_available():
        return print("Skipped: there is no GPU.")
    size = {"hidden_size": given.width, "intermediate_size": 4 * given.width, "num_hidden_layers": given.layers}
    ways = contenders(size | {"num_attention_heads": given.width // 64}, given.device, given.compile)
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    rates: dict[str, list[float]] = {name: [] for name in ways}
    for number in range(given.rounds + 1):  # the first round warms up
        for name, (make, step) in ways.items():
            batches = [make(random_pairs(ROWS, number * given.steps + index)) for index in range(given.steps)]
            wait()
            began = time.perf_counter()
            for batch in batches:
                step(batch)
            wait()
            rates[name] += [ROWS * given.steps / (time.perf_counter() - began)] * bool(number)
    print(
        f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}, torch {torch.__version__}: median pairs per second (range)"
    )
    peer = statistics.median(rates[STOCK])
    for name, own in rates.items():
        median = statistics.median(own)
        print(f"{name:28} {median:8,.0f} ({min(own):,.0f} to {max(own):,.0f})  {median / peer:.2f}×")


if __name__ == "__main__":
    main()
