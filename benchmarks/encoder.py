"""The packed encoder beside `Trainer`'s model and optimizer in a plain loop, in bf16 on one GPU, on random weights.

    python -m benchmarks.encoder [--compile]

It needs torch and Transformers alone. Ray and DeepSpeed are not in it: `make bench` measures the whole stack.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, models, processors
from torch import Tensor
from torch.nn.functional import cross_entropy

from nli_dist.data.packing import View
from nli_dist.data.tokens import Pairs, PairTokenizer, Ragged
from nli_dist.models.batch import to_device
from nli_dist.models.encoder import PackedEncoder
from nli_dist.models.heads import Head

ROWS = 64
CLS, SEP = 1, 2


def random_model(**settings: Any) -> Any:
    torch.manual_seed(0)
    return transformers.BertForSequenceClassification(transformers.BertConfig(num_labels=3, **settings))


def random_pairs(rows: int, seed: int) -> Pairs:
    """With about SNLI's lengths: 15 tokens in a premise and 9 in a hypothesis, on average."""
    rng = np.random.default_rng(seed)
    lengths = (np.clip(rng.lognormal(mean, 0.4, rows).round(), 1, 60).astype(np.int64) for mean in (2.6, 2.1))
    return Pairs(*(Ragged(rng.integers(3, 30_000, each.sum(), np.int32), each) for each in lengths))


def wrap(model: Any) -> PackedEncoder:
    backend = Tokenizer(models.WordLevel({"[UNK]": 0}, unk_token="[UNK]"))
    backend.post_processor = processors.BertProcessing(("[SEP]", SEP), ("[CLS]", CLS))
    return PackedEncoder(model, PairTokenizer(backend.to_str()), 128)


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


def learner(parameters: list[torch.nn.Parameter]) -> Callable[[Tensor], None]:
    optimizer = torch.optim.AdamW(parameters, lr=1e-5, fused=True)
    labels = torch.arange(ROWS, device=parameters[0].device) % 3

    def learn(logits: Tensor) -> None:
        cross_entropy(logits.float(), labels).backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        optimizer.zero_grad()

    return learn


def contenders(
    size: dict[str, int], device: torch.device, compiles: bool
) -> dict[str, tuple[Callable[[Pairs], Any], Callable[[Any], None]]]:
    """Each one's way to make a batch, which is not timed, and its step. All keep fp32 weights, under autocast."""
    stock = random_model(**size).to(device).train()
    encoder, width = wrap(random_model(**size).bert).to(device).train(), size["hidden_size"]
    head = Head(width, width, 3, 0.1).to(device)
    if compiles:
        encoder.compile_layers()
    learn_stock, learn_ours = learner(list(stock.parameters())), learner([*encoder.parameters(), *head.parameters()])
    bf16 = torch.autocast(device.type, torch.bfloat16)
    stock_logits, our_logits = (
        bf16(lambda batch: stock(**batch).logits),
        bf16(lambda batch: head(encoder(batch).sum(0))),
    )
    labels = Ragged.repeat([3, 4, 5], ROWS)
    return {
        "stock, dynamic padding": (lambda pairs: stock_inputs(pairs, device), lambda b: learn_stock(stock_logits(b))),
        "packed": (lambda p: encoder.pack([View(p.premise, p.hypothesis)]), lambda b: learn_ours(our_logits(b))),
        "packed, two views as LDCRN": (
            lambda p: encoder.pack([View(p.premise, p.hypothesis), View(labels, p.hypothesis)]),
            lambda b: learn_ours(our_logits(b)),
        ),
    }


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
    peer = statistics.median(rates["stock, dynamic padding"])
    for name, own in rates.items():
        median = statistics.median(own)
        print(f"{name:28} {median:8,.0f} ({min(own):,.0f} to {max(own):,.0f})  {median / peer:.2f}×")


if __name__ == "__main__":
    main()
