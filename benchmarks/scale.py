"""Time and peak memory of each command, on a corpus and on one ten times its size.

    python -m benchmarks.scale DATA [--pairs 550000] [--commands train,audit,evaluate,predict]

The corpora pair DATA's premises with its labelled hypotheses at random. The encoder has BERT's tokenizer but one
narrow layer of random weights, so that the data's cost shows, and not the network's.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import transformers

from benchmarks.watch import Watched, print_table, watch
from nli_dist.data.reader import PairReader
from nli_dist.data.sources import resolve

TOKENIZER = "google/bert_uncased_L-2_H-128_A-2"
ROW_GROUP = 50_000
TRAIN = ["encoder=encoder", "data.validation=2000", "train={max_steps: 2200, warmup_steps: 10}", "scale.workers=1"]


def write_corpus(source: pa.Table, pairs: int, file: Path) -> None:
    rng = np.random.default_rng(0)
    with pq.ParquetWriter(file, source.schema) as writer:
        for start in range(0, pairs, ROW_GROUP):
            first, second = rng.integers(len(source), size=(2, min(ROW_GROUP, pairs - start)))
            writer.write_table(source.take(first).set_column(0, "premise", source["premise"].take(second)))


def save_encoder(folder: Path) -> None:
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(TOKENIZER).save_pretrained(folder)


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
        "evaluate": ["first", "corpus.parquet"],
        "predict": ["first", "corpus.parquet"],
    }
    for command in filter(others.__contains__, commands):
        found |= figures(command, watch([command, *others[command]], folder))
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--pairs", type=int, default=550_000)
    parser.add_argument("--commands", default="train,audit,evaluate,predict", help="train always runs")
    given = parser.parse_args()
    source = pa.concat_tables(PairReader(resolve(given.data))).select(["premise", "hypothesis", "label"])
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
