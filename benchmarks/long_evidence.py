"""Entailed-or-not accuracy when each premise is buried in unrelated text, and how time and memory grow with that text.

    python -m benchmarks.long_evidence MODEL PAIRS FILLER [--pairs 200] [--words 2000] [--windows 24,48]
    python -m benchmarks.long_evidence MODEL PAIRS FILLER --growth 2000,6000,20000

The unrelated text is FILLER's premises, drawn anew for each pair. Without --windows, the model's own size is used.
"""

import argparse
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import nli_dist
from benchmarks.watch import print_table, watch
from nli_dist.evaluation.intervals import wilson
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import resolve

PLACES = {"start": 0.0, "middle": 0.5, "end": 1.0}


def as_sentence(text: str) -> str:
    return text.strip() if text.strip().endswith((".", "!", "?", '"')) else f"{text.strip()}."


def buried(premise: str, filler: list[str], words: int, place: float, seed: int) -> tuple[str, int]:
    """The document, and where the premise starts in it."""
    luck, drawn, count = random.Random(seed), [], 0
    while count < words:
        drawn.append(luck.choice(filler))
        count += len(drawn[-1].split())
    at = round(place * len(drawn))
    return " ".join([*drawn[:at], premise, *drawn[at:]]), sum(len(text) + 1 for text in drawn[:at])


def cell(right: np.ndarray) -> str:
    low, high = wilson(int(right.sum()), max(len(right), 1))
    return f"{100 * right.mean():.1f} ({100 * low:.0f} to {100 * high:.0f})"


def accuracy(model: str, rows: list[dict[str, str]], filler: list[str], given: argparse.Namespace) -> None:
    opened, gold = (
        nli_dist.load_model(model, precision=given.precision),
        np.array([row["label"] == "entailment" for row in rows]),
    )
    premises, claims, table = [as_sentence(row["premise"]) for row in rows], [row["hypothesis"] for row in rows], []

    def score(name: str, place: str, documents: list[tuple[str, int]], **settings: object) -> None:
        answers = opened.predict([text for text, _ in documents], claims, **settings)
        says = np.array([answer["label"] == "entailment" for answer in answers])
        covers = [
            answer["evidence"][0] <= start and start + len(premise) <= answer["evidence"][1]
            for answer, premise, (_, start), hit in zip(answers, premises, documents, says & gold, strict=True)
            if hit and "evidence" in answer
        ]
        halves = [f"{100 * (says == gold)[part].mean():.1f}" for part in (gold, ~gold)]
        table.append([name, place, cell(says == gold), *halves, cell(np.array(covers)) if covers else ""])
        print(*table[-1], sep=", ", flush=True)

    score("bare pairs", "", [(premise, 0) for premise in premises])
    for place in given.places.split(","):
        documents = [buried(premise, filler, given.words, PLACES[place], n) for n, premise in enumerate(premises)]
        score("cut", place, documents)
        for size in map(int, given.windows.split(",")) if given.windows else [opened.default_window]:
            score(f"window of {size}", place, documents, long="window", window=size)
    print_table(["reading", "the premise's place", "accuracy", "entailed", "not entailed", "evidence covers it"], table)


def growth(model: str, rows: list[dict[str, str]], filler: list[str], sizes: list[int]) -> None:
    opened, table = nli_dist.load_model(model, long="window"), []
    for words in sizes:
        pairs = {
            "premise": [buried(row["premise"], filler, words, 1.0, n)[0] for n, row in enumerate(rows)],
            "hypothesis": [row["hypothesis"] for row in rows],
        }
        opened.predict(["To warm up."], ["It is warm."])
        began = time.process_time()
        opened.predict(*pairs.values())
        seconds = (time.process_time() - began) / len(rows)
        with tempfile.TemporaryDirectory() as folder:
            pq.write_table(pa.table(pairs), Path(folder) / "pairs.parquet")
            peak = watch(
                ["predict", Path(model).resolve(), "pairs.parquet", "--long", "window"], Path(folder)
            ).megabytes
        table.append([f"{words:,}", f"{seconds:.2f}", f"{1000 * seconds / words:.2f}", f"{peak['driver']:,.0f}"])
    print_table(["words", "CPU seconds a pair", "for 1,000 words", "`predict`'s peak, MB"], table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "data", "filler"):
        parser.add_argument(name, metavar="PAIRS" if name == "data" else name.upper())
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--words", type=int, default=2000)
    parser.add_argument("--places", default=",".join(PLACES))
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--windows", help="sizes in tokens, with commas between")
    parser.add_argument("--growth", metavar="WORDS", help="lengths, with commas between")
    given = parser.parse_args()
    rows = random.Random(0).sample(pa.concat_tables(PairReader(resolve(given.data))).to_pylist(), given.pairs)
    texts = pa.concat_tables(PairReader(resolve(given.filler), labelled=False))["premise"].unique().to_pylist()
    filler = list(map(as_sentence, texts))
    if given.growth:
        growth(given.model, rows, filler, [int(words) for words in given.growth.split(",")])
    else:
        accuracy(given.model, rows, filler, given)


if __name__ == "__main__":
    main()
