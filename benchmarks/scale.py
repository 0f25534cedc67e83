"""Time and peak memory of each command, on a corpus and on one ten times its size.

    python -m benchmarks.scale DATA [--pairs 550000] [--commands train,audit,curate,evaluate,predict]
    python -m benchmarks.scale DATA --scoring 10000,100000,400000 [--model MODEL]

The corpora pair DATA's premises with its labelled hypotheses at random. The encoder has BERT's tokenizer but one
narrow layer of random weights, so that the data's cost shows, and not the network's.

With --scoring, it runs only `predict` and `evaluate`, at each of those sizes and with a real network: MODEL, or else
BERT-tiny trained for a few steps.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import transformers

from benchmarks.watch import Watched, print_table, watch
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import resolve

BERT_TINY = "google/bert_uncased_L-2_H-128_A-2"
ROW_GROUP = 50_000
TRAIN = ["encoder=encoder", "data.validation=2000", "train={max_steps: 2200, warmup_steps: 10}", "scale.backend=ray"]


def write_corpus(source: pa.Table, pairs: int, file: Path) -> None:
    rng = np.random.default_rng(0)
    with pq.ParquetWriter(file, source.schema) as writer:
        for start in range(0, pairs, ROW_GROUP):
            first, second = rng.integers(len(source), size=(2, min(ROW_GROUP, pairs - start)))
            writer.write_table(source.take(first).set_column(0, "premise", source["premise"].take(second)))


def save_encoder(folder: Path) -> None:
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(BERT_TINY).save_pretrained(folder)


def figures(command: str, seen: Watched) -> dict[str, float]:
    found = {f"{command}: {role}, MB": megabytes for role, megabytes in sorted(seen.megabytes.items())}
    if not command.startswith("train"):
        return {f"{command}: seconds": seen.seconds, **found}
    reading = seen.when("starting Ray") - seen.when("reading the data")
    return {f"{command}: preparing, seconds": reading + seen.when("starting 1") - seen.when("preparing"), **found}


def measure(folder: Path, commands: list[str]) -> dict[str, float]:
    def cache() -> dict[Path, int]:
        return {file: file.stat().st_mtime_ns for file in (folder / "cache").rglob("*")}

    train = ["train", "data.train=corpus.parquet", *TRAIN]
    found = figures("train", watch([*train, "output_dir=first"], folder))
    filled = cache()
    again = watch([*train, "output_dir=second", "train.max_steps=10"], folder)
    found["train again: preparing, seconds"] = figures("train", again)["train: preparing, seconds"]
    found["train again: cache files written"] = len(cache().items() - filled.items())
    others = {
        "audit": ["corpus.parquet"],
        "curate": ["corpus.parquet", "--run", "first", "--drop", "conflicts,doubted"],
        "evaluate": ["first", "corpus.parquet"],
        "predict": ["first", "corpus.parquet"],
    }
    for command in filter(others.__contains__, commands):
        found |= figures(command, watch([command, *others[command]], folder))
    return found


def measure_scoring(source: pa.Table, sizes: list[int], model: str | None) -> None:
    rows = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if model is None:
            model = "tiny"
            write_corpus(source, 10_000, folder / "train.parquet")
            few_steps = [f"encoder={BERT_TINY}", "train.max_steps=20", "output_dir=tiny"]
            watch(["train", "data.train=train.parquet", *TRAIN, *few_steps], folder)
        elif Path(model).exists():
            model = str(Path(model).resolve())
        for pairs in sizes:
            write_corpus(source, pairs, folder / "corpus.parquet")
            rows.append([f"{pairs:,}"])
            for command in ("predict", "evaluate"):
                seen = watch([command, model, "corpus.parquet"], folder)
                rows[-1] += [f"{seen.seconds:,.0f} s", f"{seen.megabytes['driver']:,.0f} MB"]
            print(*rows[-1], sep=", ", flush=True)
    print_table(["pairs", "`predict`", "its peak", "`evaluate`", "its peak"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--pairs", type=int, default=550_000)
    parser.add_argument("--commands", default="train,audit,curate,evaluate,predict", help="train always runs")
    parser.add_argument("--scoring", metavar="SIZES", help="numbers of pairs, with commas between")
    parser.add_argument("--model", help="for --scoring")
    given = parser.parse_args()
    source = pa.concat_tables(PairReader(resolve(given.data))).select(["premise", "hypothesis", "label"])
    if given.scoring:
        measure_scoring(source.combine_chunks(), [int(size) for size in given.scoring.split(",")], given.model)
        return
    results = []
    for pairs in (given.pairs, 10 * given.pairs):
        with tempfile.TemporaryDirectory() as name:
            write_corpus(source.combine_chunks(), pairs, Path(name) / "corpus.parquet")
            save_encoder(Path(name) / "encoder")
            results.append(measure(Path(name), given.commands.split(",")))
            print(f"{pairs:,} pairs: {results[-1]}", flush=True)
    small, large = results
    rows = [
        [key, f"{small[key]:,.0f}", f"{large[key]:,.0f}", f"{large[key] / small[key]:.2f}×" if small[key] else ""]
        for key in small
        if key in large
    ]
    print_table(["", f"{given.pairs:,} pairs", f"{10 * given.pairs:,} pairs", "growth"], rows)


if __name__ == "__main__":
    main()
