"""`nli-dist train`, through the whole stack on this machine's CPUs, beside Transformers' `Trainer`.

    python -m benchmarks.speed [--data NAME=DATA ...] [--encoder tiny] [--only TEXT ...] [--once TEXT ...] [--rounds 3]

Both train the same encoder on rows of the same set, in batches of 64, in fp32, with dropout, on every core. A round
runs each once, so that they alternate. Figures are medians over the rounds, with their range.
"""

import argparse
import json
import math
import multiprocessing
import shutil
import statistics
import tempfile
import time
import timeit
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
import transformers

import nli_dist
from benchmarks import peer
from benchmarks.watch import print_table, watch
from nli_dist.config.reading import ReadOptions
from nli_dist.data.cache import Cache
from nli_dist.data.rows import Rows, load_rows, sample
from nli_dist.data.sources import resolve
from nli_dist.models.linear import onednn_product
from nli_dist.runtime.cluster import local_cores


@dataclass(frozen=True)
class Size:
    encoder: str
    steps: int
    predicted: int


SIZES = {
    "tiny": Size("google/bert_uncased_L-2_H-128_A-2", 200, 4096),
    "base": Size("google-bert/bert-base-uncased", 5, 256),
}
PEERS = {f"Trainer, {padding}": padding for padding in peer.PADDINGS}
OURS = {
    **{method: [f"method.name={method}"] for method in ("baseline", "multihead", "ldcrn")},
    **{f"2 workers, ZeRO-{stage}": ["scale.workers=2", f"scale.zero_stage={stage}"] for stage in range(4)},
}
PREDICT = "predict"
_SPELL_OPERATIONS = 3e10
Samples = dict[str, dict[str, list[float]]]


def matmul_rate(config: transformers.PretrainedConfig) -> float:
    """Operations per second in the encoder's widest product, for a batch's tokens.

    It is the best of torch's two libraries, and of several short spells, since one spell on a shared machine can be
    slower than training itself.
    """
    tokens, weight = torch.randn(2048, config.hidden_size), torch.randn(config.hidden_size, config.intermediate_size)
    product, operations = tokens @ weight, 2 * tokens.numel() * config.intermediate_size
    count = math.ceil(_SPELL_OPERATIONS / operations)
    ways = [lambda: torch.mm(tokens, weight, out=product)]
    if torch.backends.mkldnn.is_available():
        ways.append(lambda: onednn_product(tokens, weight.T, None))
    return count * operations / min(min(timeit.repeat(way, number=count, repeat=12)) for way in ways)


def operations_per_pair(config: transformers.PretrainedConfig, tokens: float) -> float:
    """The baseline's linear layers, forwards and backwards. The last layer's run once for each pair."""
    layer = 4 * config.hidden_size**2 + 2 * config.hidden_size * config.intermediate_size
    return 6 * layer * (tokens * (config.num_hidden_layers - 1) + 1)


def train_ours(name: str, size: Size, data: str, seed: int, folder: Path) -> dict[str, float]:
    out = folder / ("baseline" if name == "baseline" else "other")
    shutil.rmtree(out, ignore_errors=True)
    settings = [f"encoder={size.encoder}", f"data.train={data}", "data.validation=32", "scale.use_gpu=false"]
    settings += [f"train={{max_steps: {size.steps + 2}, warmup_steps: 0}}", "method={name: baseline}"]
    seen = watch(["train", *settings, *OURS[name], f"seed={seed}", f"output_dir={out}"], folder)
    metrics = json.loads((out / "metrics.json").read_text())
    return {
        "rate": metrics["pairs_per_second"],
        "waiting": 100 * metrics["data_wait_share"],
        "first step": seen.when("training"),
        "memory": seen.megabytes["worker"],
    }


def train_peer(name: str, size: Size, rows: Rows, seed: int) -> dict[str, float]:
    steps = -(-size.steps // 4) if PEERS[name] == "padded to 128" else size.steps  # its steps are slow, and all alike
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as apart:
        return {"rate": apart.submit(peer.trainer_rate, size.encoder, rows, PEERS[name], steps, seed).result()}


def predict_both(size: Size, rows: Rows, seed: int, folder: Path) -> dict[str, float]:
    """From text to labels and probabilities, with the models loaded and warm."""
    table = sample(rows, size.predicted, seed, ["premise", "hypothesis"])
    pq.write_table(table, folder / "pairs.parquet")
    shutil.rmtree(folder / "exported", ignore_errors=True)
    nli_dist.export(folder / "baseline", folder / "exported")
    model = nli_dist.load_model(folder / "baseline")
    stock = transformers.pipeline("text-classification", str(folder / "exported"), device="cpu")
    peer.pipeline_rate(stock, table.slice(0, 8))
    model.predict(["A man sings."], ["A man sleeps."])
    began = time.perf_counter()
    rate = len(list(nli_dist.predict(model, folder / "pairs.parquet"))) / (time.perf_counter() - began)
    return {"rate": rate, "pipeline": peer.pipeline_rate(stock, table)}


def measure(size: Size, data: str, rounds: list[list[str]], folder: Path) -> Samples:
    rows = load_rows(resolve(data), ReadOptions(), Cache.at(str(folder / "cache")))
    config, drawn = transformers.AutoConfig.from_pretrained(size.encoder), sample(rows, 5000, 0)
    tokenizer = transformers.AutoTokenizer.from_pretrained(size.encoder)
    encoded = tokenizer(drawn["premise"].to_pylist(), drawn["hypothesis"].to_pylist(), truncation=True, max_length=128)
    operations = operations_per_pair(config, float(np.mean([len(ids) for ids in encoded["input_ids"]])))
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for seed, names in enumerate(rounds):
        for name in names:
            cold = not (folder / "cache/tokens").exists()
            if name in PEERS:
                found = train_peer(name, size, rows, seed)
            elif name == PREDICT:
                found = predict_both(size, rows, seed, folder)
            else:
                found = train_ours(name, size, data, seed, folder)
                if cold:
                    del found["first step"]
                if name == "baseline":
                    found["GFLOP/s"] = matmul_rate(config) / 1e9
                    found["share"] = 100 * found["rate"] * operations / 1e9 / found["GFLOP/s"]
            print(f"round {seed + 1}, {name}: {found}", flush=True)
            for key, value in found.items():
                samples[name][key].append(value)
    return samples


def spread(values: list[float]) -> str:
    if not values:
        return ""
    digits = 1 if statistics.median(values) < 100 else 0
    middle, low, high = (f"{value:,.{digits}f}" for value in (statistics.median(values), min(values), max(values)))
    return middle if len(values) == 1 else f"{middle} ({low}–{high})"


def report(samples: Samples) -> None:
    predicted = samples.pop(PREDICT, None)
    peers = [name for name in list(PEERS)[:2] if name in samples]

    def ratios(own: list[float], other: list[float]) -> str:
        return f"{statistics.median(a / b for a, b in zip(own, other, strict=False)):.2f}×"

    header = ["", "pairs/s", *(f"against {PEERS[name]}" for name in peers), "waiting %", "first step, s", "worker, MB"]
    rows = [
        [
            name,
            spread(own["rate"]),
            *(ratios(own["rate"], samples[other]["rate"]) for other in peers),
            *(spread(own[key]) for key in ("waiting", "first step", "memory")),
        ]
        for name, own in samples.items()
    ]
    print_table(header, rows)
    if "baseline" in samples:
        share, rate = (spread(samples["baseline"][key]) for key in ("share", "GFLOP/s"))
        print(f"\nThe baseline uses {share}% of the machine's matrix-multiply rate, which is {rate} GFLOP/s.")
    if predicted:
        ours, stock = predicted["rate"], predicted["pipeline"]
        print(f"predict labels {spread(ours)} pairs/s, and the pipeline {spread(stock)}: {ratios(ours, stock)}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", nargs="+", default=["SNLI=snli:train", "MultiNLI=mnli:train"], metavar="NAME=DATA")
    parser.add_argument("--encoder", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="the rows whose names hold one of these"
    )
    parser.add_argument("--once", nargs="+", default=[], metavar="TEXT", help="rows to run in the first round alone")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="timed steps in each run")
    given = parser.parse_args()
    first, *others = PEERS
    order = [first, "baseline", others[0], *list(OURS)[1:], others[1], PREDICT]
    names = [name for name in order if any(text in name for text in given.only)]
    if PREDICT in names and "baseline" not in names:
        parser.error("predict takes the baseline's model, so --only needs both.")
    repeated = [name for name in names if not any(text in name for text in given.once)]
    rounds = [names, *[repeated] * (given.rounds - 1)]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for title, _, data in (spec.partition("=") for spec in given.data):
        source = str(Path(data).resolve()) if Path(data).exists() else data
        for size in (replace(SIZES[key], steps=given.steps or SIZES[key].steps) for key in given.encoder):
            print(f"\n## {size.encoder} on {title}: {size.steps} timed steps, {local_cores()} cores\n", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                report(measure(size, source, rounds, Path(folder)))


if __name__ == "__main__":
    main()
