"""`nli-dist train` and `predict` on this machine's CPUs, beside the fastest stock ways to do the same.

    python -m benchmarks.speed [--data NAME=DATA ...] [--encoder tiny] [--only TEXT ...] [--once TEXT ...] [--rounds 3]

Training goes through the whole stack, beside Transformers' `Trainer` grouped by length: the same encoder, set and
precision, in batches of 64, with dropout, on every core. Predicting is beside ONNX Runtime on rows sorted by length.
A round runs each once, so that they alternate. Figures are medians over the rounds, with their range.
"""

import argparse
import json
import math
import shutil
import statistics
import tempfile
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import transformers

import nli_dist
from benchmarks import onnx_peer, peer
from benchmarks.watch import print_table, watch
from nli_dist.cluster.connection import local_cores
from nli_dist.config.read_options import ReadOptions
from nli_dist.data.rows import load_rows, sample
from nli_dist.inference.precision import PRECISIONS
from nli_dist.io.cache import Cache
from nli_dist.io.readers.sources import resolve
from nli_dist.models.cpu_kernels.bf16 import has_native_bf16
from nli_dist.models.cpu_kernels.int8 import integer_product, pack_weight
from nli_dist.models.cpu_kernels.linear import onednn_product


@dataclass(frozen=True)
class Size:
    encoder: str
    steps: int
    predicted: int


SIZES = {
    "tiny": Size("google/bert_uncased_L-2_H-128_A-2", 200, 4096),
    "base": Size("google-bert/bert-base-uncased", 5, 256),
}
TRAINER = "Trainer, grouped by length"
BARE = "baseline, in a bare process"
OURS = {
    **{method: [f"method.name={method}"] for method in ("multihead", "baseline", "ldcrn")},
    BARE: [],
    "baseline, on Ray": ["scale.backend=ray"],
    "ldcrn, hypothesis_layers=4": ["method.name=ldcrn", "method.hypothesis_layers={layers}"],
    **{f"2 workers, ZeRO-{stage}": ["scale.workers=2", f"scale.zero_stage={stage}"] for stage in range(4)},
}
ONNX = {f"ONNX Runtime, {precision}": precision for precision in ("fp32", "int8")}
PREDICT = {f"predict, {precision}": precision for precision in PRECISIONS}
TRAINING_PRECISION = "bf16" if has_native_bf16(torch.device("cpu")) else "fp32"
_SPELL_OPERATIONS = 2e10
Figures = dict[str, float]
Samples = dict[str, dict[str, list[float]]]


def matmul_rate(config: transformers.PretrainedConfig, precision: str) -> float:
    """Operations per second in the encoder's widest product, for a batch's tokens.

    It is the best of torch's two libraries, and of several short spells, since one spell on a shared machine can be
    slower than training itself.
    """
    dtype = torch.bfloat16 if precision == "bf16" else torch.float32
    tokens, weight = (torch.randn(rows, config.hidden_size, dtype=dtype) for rows in (2048, config.intermediate_size))
    product, operations = tokens @ weight.T, 2 * tokens.numel() * config.intermediate_size
    ways = [lambda: torch.mm(tokens, weight.T, out=product), lambda: onednn_product(tokens, weight, None)]
    if precision == "int8":
        codes, packed = tokens.abs().to(torch.uint8), pack_weight(weight.to(torch.int8), torch.ones(len(weight)))
        ways = [lambda: integer_product(codes, packed)]
    count = math.ceil(_SPELL_OPERATIONS / operations)
    return count * operations / min(min(timeit.repeat(way, number=count, repeat=6)) for way in ways)


class Bench:
    """One encoder on one set. Each of its measurements gives the figures of one row of the table, for one round."""

    def __init__(self, size: Size, data: str, rows: int | None, folder: Path) -> None:
        self.size, self.data, self.folder = size, data, folder
        self.config = transformers.AutoConfig.from_pretrained(size.encoder)
        whole = load_rows(resolve(data), ReadOptions(), Cache.at(str(folder / "cache")))
        columns = ["premise", "hypothesis", "label"]
        self.pairs = sample(whole, peer.GROUPED_ROWS, 0, columns)
        pq.write_table(self.pairs, folder / "grouped.parquet")
        if rows:
            self.data = str(folder / "train.parquet")
            pq.write_table(sample(whole, rows, 0, columns), self.data)
        tokenizer = transformers.AutoTokenizer.from_pretrained(size.encoder)
        encoded = tokenizer(*_texts(self.pairs), truncation=True, max_length=128)
        self.lengths = np.array([len(ids) for ids in encoded["input_ids"]])
        self.matmul_rates: dict[str, float] = {}
        self._labellers: dict[str, Callable[[pa.Table], object]] = {}

    def operations(self, tokens: float, *, whole: bool) -> float:
        """The linear layers' operations for a pair, forwards. Unless `whole`, the last layer runs for one token."""
        config = self.config
        layer = 4 * config.hidden_size**2 + 2 * config.hidden_size * config.intermediate_size
        return 2 * layer * (tokens * (config.num_hidden_layers - 1) + (tokens if whole else 1))

    def measure(self, name: str, seed: int) -> Figures:
        if name == TRAINER:
            return self._train_peer(seed)
        return self._train(name, seed) if name in OURS else self._predict(name)

    def _train(self, name: str, seed: int) -> Figures:
        out = self.folder / ("baseline" if name == "baseline" else "other")
        shutil.rmtree(out, ignore_errors=True)
        settings = [f"encoder={self.size.encoder}", f"data.train={self.data}", "data.validation=32"]
        settings += [f"train={{max_steps: {self.size.steps + 2}, warmup_steps: 0}}", "method={name: baseline}"]
        settings += [own.format(layers=min(4, self.config.num_hidden_layers - 1)) for own in OURS[name]]
        warm = (self.folder / "cache/tokens").exists()
        settings += ["scale.use_gpu=false", f"seed={seed}", f"output_dir={out}"]
        seen = (
            watch(settings, self.folder, "benchmarks.bare")
            if name == BARE
            else watch(["train", *settings], self.folder)
        )
        metrics = json.loads((out / "metrics.json").read_text())
        found = {
            "rate": metrics["pairs_per_second"],
            "memory": seen.megabytes.get("worker", seen.megabytes["driver"]),
            "seconds": seen.seconds,
        }
        found["waiting"] = 100 * metrics["data_wait_share"]
        if warm and name != BARE:
            found["first step"] = seen.when("training")
        if "ldcrn" not in name:
            found["operations"] = found["rate"] * 3 * self.operations(float(self.lengths.mean()), whole=False)
        return found

    def _train_peer(self, seed: int) -> Figures:
        arguments = [self.size.encoder, "grouped.parquet", TRAINING_PRECISION, self.size.steps, seed]
        seen = watch(arguments, self.folder, peer.__name__)
        rate = json.loads((self.folder / peer.RESULT).read_text())
        operations = rate * 3 * self.operations(float(self.lengths.mean()), whole=True)
        return {"rate": rate, "first step": seen.when("training"), "operations": operations}

    def _predict(self, name: str) -> Figures:
        """From text to probabilities, with the model loaded and warm."""
        emulated = _is_emulated(name)
        rows = self._spread(self.size.predicted)[:: 16 if emulated else 1]
        pairs = self.pairs.take(np.random.default_rng(0).permutation(rows))
        if name not in self._labellers:
            self._labellers[name] = self._labeller(name)
            self._labellers[name](pairs[: len(pairs) // 4])
        began = time.perf_counter()
        self._labellers[name](pairs)
        rate = len(rows) / (time.perf_counter() - began)
        operations = rate * self.operations(float(self.lengths[rows].mean()), whole=name in ONNX)
        return {"rate": rate} if emulated else {"rate": rate, "operations": operations}

    def _spread(self, count: int) -> np.ndarray:
        """Whole batches from across the sorted set, so that a peer pads as little as it does on a large one."""
        batches = np.argsort(self.lengths)[: len(self.lengths) // peer.BATCH * peer.BATCH].reshape(-1, peer.BATCH)
        wanted = max(count // peer.BATCH, 1)
        return batches[((np.arange(wanted) + 0.5) * len(batches) / wanted).astype(int)].ravel()

    def _labeller(self, name: str) -> Callable[[pa.Table], object]:
        if name in PREDICT:
            model = nli_dist.load_model(self.folder / "baseline", precision=PREDICT[name])
            return lambda pairs: list(nli_dist.predict(model, pairs))
        trial = self.pairs.take(self._spread(self.size.predicted // 4))
        best = onnx_peer.fastest(self._exported, ONNX[name], *_texts(trial))
        print(f"{name} is fastest with its {best.graph} graph, in batches of {best.batch}.", flush=True)
        return lambda pairs: best.probabilities(*_texts(pairs))

    @cached_property
    def _exported(self) -> Path:
        nli_dist.export(self.folder / "baseline", self.folder / "exported")
        onnx_peer.write_graphs(self.folder / "exported")
        return self.folder / "exported"


def _texts(pairs: pa.Table) -> tuple[list[str], list[str]]:
    return pairs["premise"].to_pylist(), pairs["hypothesis"].to_pylist()


def _precision(name: str) -> str:
    return (ONNX | PREDICT).get(name, TRAINING_PRECISION)


def _is_emulated(name: str) -> bool:
    return _precision(name) == "bf16" and TRAINING_PRECISION != "bf16"


def run_rounds(bench: Bench, rounds: list[list[str]]) -> Samples:
    samples: Samples = defaultdict(lambda: defaultdict(list))
    for seed, names in enumerate(rounds):
        for name in names:
            found = bench.measure(name, seed)
            print(
                f"round {seed + 1}, {name}:", {key: float(f"{value:.4g}") for key, value in found.items()}, flush=True
            )
            for key, value in found.items():
                samples[name][key].append(value)
        for precision in {_precision(name) for name in names if not _is_emulated(name)}:
            rate = matmul_rate(bench.config, precision)
            bench.matmul_rates[precision] = max(rate, bench.matmul_rates.get(precision, 0))
    return samples


def spread(values: list[float], digits: int | None = None) -> str:
    if not values:
        return ""
    digits = digits or (1 if statistics.median(values) < 100 else 0)
    middle, low, high = (f"{value:,.{digits}f}" for value in (statistics.median(values), min(values), max(values)))
    return middle if len(values) == 1 else f"{middle} ({low}–{high})"


def report(samples: Samples, matmul_rates: dict[str, float]) -> None:
    def ratio(name: str, key: str) -> str:
        """Against the fastest peer that does the same job, round by round."""
        peers = [
            other for other in ([TRAINER] if name in OURS else ONNX if name in PREDICT else []) if other in samples
        ]
        if not peers:
            return ""
        best = samples[max(peers, key=lambda other: statistics.median(samples[other]["rate"]))]
        return spread([ours / theirs for ours, theirs in zip(samples[name][key], best[key], strict=False)], 2)

    header = ["", "precision", "pairs per second", "× the fastest peer", "% of matrix-multiply rate"]
    header += ["first step, s", "× `Trainer`'s", "a worker's peak, MB"]
    rows = [
        [
            name,
            _precision(name) + ", emulated" * _is_emulated(name),
            spread(samples[name]["rate"]),
            ratio(name, "rate"),
            spread([100 * done / matmul_rates[_precision(name)] for done in samples[name]["operations"]]),
            spread(samples[name]["first step"]),
            ratio(name, "first step"),
            spread(samples[name]["memory"]),
        ]
        for name in (TRAINER, *sorted(OURS, key=lambda name: (name[0].isdigit(), name)), *ONNX, *PREDICT)
        if name in samples
    ]
    print_table(header, rows)
    rates = ", ".join(f"{rate / 1e9:,.0f} in {precision}" for precision, rate in sorted(matmul_rates.items()))
    print(f"\nThe matrix-multiply rate, in billions of operations a second, is {rates}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", nargs="+", default=["SNLI=snli:train", "MultiNLI=mnli:train"], metavar="NAME=DATA")
    parser.add_argument("--encoder", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="TEXT", help="the rows whose names hold one of these"
    )
    parser.add_argument("--once", nargs="+", default=[], metavar="TEXT", help="rows to run in the first round alone")
    parser.add_argument("--skip", nargs="+", default=[], metavar="TEXT", help="rows to leave out")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--steps", type=int, help="timed steps in each run")
    parser.add_argument("--rows", type=int, help="train on a sample of this many rows, which is quicker to prepare")
    given = parser.parse_args()
    first, *others = OURS  # the first run fills the cache, so its first step is not timed
    order = [first, TRAINER, *others, *sorted([*ONNX, *PREDICT], key=_precision)]
    names = [name for name in order if _holds(name, given.only) and not _holds(name, given.skip)]
    if {*ONNX, *PREDICT} & {*names} and "baseline" not in names:
        parser.error("Predicting takes the baseline's model, so --only needs that too.")
    rounds = [names, *[[name for name in names if not _holds(name, given.once)]] * (given.rounds - 1)]
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for title, _, data in (spec.partition("=") for spec in given.data):
        source = str(Path(data).resolve()) if Path(data).exists() else data
        for size in (replace(SIZES[key], steps=given.steps or SIZES[key].steps) for key in given.encoder):
            print(f"\n## {size.encoder} on {title}: {size.steps} timed steps, {local_cores()} cores\n", flush=True)
            with tempfile.TemporaryDirectory() as folder:
                bench = Bench(size, source, given.rows, Path(folder))
                report(run_rounds(bench, rounds), bench.matmul_rates)


def _holds(name: str, texts: list[str]) -> bool:
    return any(text in name for text in texts)


if __name__ == "__main__":
    main()
