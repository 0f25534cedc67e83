"""Time training on one GPU beside Transformers' `Trainer`, grouped by length. It is part of `make gpu-check`.

    python -m benchmarks.gpu [--compile]

Both train a BERT-base with random weights, in bf16 and in batches of 64, on random sentences of about SNLI's lengths. So
no network is needed. nli-dist runs as a whole, with DeepSpeed and the local backend. The two take turns, round by round.
"""

import argparse
import json
import os
import shutil
import statistics
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers

from benchmarks import peer
from nli_dist.labels import NLI
from nli_dist.models.cpu_kernels.bf16 import has_native_bf16
from nli_dist.run.execute import execute
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config

TARGET = 3
_SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_WORDS = [f"w{number}" for number in range(30_522 - len(_SPECIAL_TOKENS))]


def write_inputs(folder: Path, layers: int, width: int) -> None:
    """Write the encoder and the pairs. A premise has 15 tokens on average, and a hypothesis 9."""
    vocabulary = {token: number for number, token in enumerate([*_SPECIAL_TOKENS, *_WORDS])}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder / "encoder")
    size = {"num_hidden_layers": layers, "hidden_size": width, "intermediate_size": 4 * width}
    config = transformers.BertConfig(**size, num_attention_heads=width // 64)
    transformers.BertModel(config).save_pretrained(folder / "encoder")
    rng, rows = np.random.default_rng(0), peer.GROUPED_ROWS

    def sentences(log_length: float) -> list[str]:
        lengths = rng.lognormal(log_length, 0.4, rows).round().clip(1, 60).astype(int)
        return [" ".join(_WORDS[word] for word in rng.integers(0, 2000, length)) for length in lengths]

    pairs = {"premise": sentences(2.6), "hypothesis": sentences(2.1), "label": rng.choice(NLI, rows)}
    pq.write_table(pa.table(pairs), folder / "pairs.parquet")


def our_rate(folder: Path, precision: str, steps: int, seed: int, *, compiles: bool) -> float:
    recipe = {
        "output_dir": str(folder / "run"),
        "seed": seed,
        "encoder": str(folder / "encoder"),
        "data": {"train": str(folder / "pairs.parquet"), "validation": 32, "cache_dir": str(folder / "cache")},
        "train": {"max_steps": steps + 2, "eval_every": steps + 2, "batch_size": peer.BATCH},
        "scale": {"backend": "local", "use_gpu": True, "precision": precision, "compile": compiles},
    }
    execute(plan_run(resolve_config(recipe, ())))
    rate = json.loads((folder / "run/metrics.json").read_text())["pairs_per_second"]
    shutil.rmtree(folder / "run")
    return rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--compile", action="store_true", help="train with scale.compile=true")
    for name, default in (("layers", 12), ("width", 768), ("steps", 150), ("rounds", 3)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    if torch.cuda.device_count() != 1:  # `Trainer` would use them all.
        parser.error("Name one GPU in CUDA_VISIBLE_DEVICES.")
    os.environ.pop("LOCAL_RANK", None)  # With it, `Trainer` would look for other workers.
    precision = "bf16" if has_native_bf16(torch.device("cuda")) else "fp16"
    transformers.logging.disable_progress_bar()
    ratios = []
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name), given.layers, given.width)
        for seed in range(given.rounds):
            ours = our_rate(folder, precision, given.steps, seed, compiles=given.compile)
            inputs = str(folder / "encoder"), str(folder / "pairs.parquet")
            theirs = peer.trainer_rate(*inputs, precision, given.steps, seed, on_gpu=True)
            print(f"Round {seed + 1}, in pairs per second: nli-dist {ours:,.0f}, Trainer {theirs:,.0f}", flush=True)
            ratios.append(ours / theirs)
    median = statistics.median(ratios)
    print(
        f"On {torch.cuda.get_device_name()} in {precision}, nli-dist trains {median:.2f}× as fast as Trainer "
        f"({min(ratios):.2f} to {max(ratios):.2f}). The target of {TARGET}× is {'met' if median >= TARGET else 'missed'}."
    )


if __name__ == "__main__":
    main()
