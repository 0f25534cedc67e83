"""How many flipped labels `curate --run` finds, beside cleanlab on cross-validated probabilities of the same encoder.

    pip install cleanlab
    python -m benchmarks.label_errors TRAIN VALIDATION [--folds 5] [--seed 0] [--keep DIR]

It gives 3% of TRAIN's rows another label at random. Every model is BERT-tiny after 2 epochs, on one core.
With --folds 0, cleanlab is left out.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold

import nli_dist
from benchmarks.scale import BERT_TINY
from benchmarks.watch import print_table
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.sources import resolve
from nli_dist.labels import NLI

FLIPPED = 0.03
TRAIN = {"epochs": 2, "lr": 3e-4, "warmup_steps": 200, "weight_decay": 0.01, "eval_every": 10_000}


def train(table: pa.Table, validation: str, folder: Path) -> Path:
    pq.write_table(table, folder.with_suffix(".parquet"))
    data = {"train": str(folder.with_suffix(".parquet")), "validation": validation}
    scale = {"workers": 1, "cpus_per_worker": 1}
    nli_dist.train({"encoder": BERT_TINY, "data": data, "train": TRAIN, "scale": scale, "output_dir": str(folder)})
    return folder


def by_curate(table: pa.Table, validation: str, folder: Path) -> dict[str, np.ndarray]:
    run = train(table, validation, folder / "whole")
    nli_dist.curate(folder / "whole.parquet", run=run, out=folder / "curated")
    lines = [json.loads(line) for line in (folder / "curated/rows.jsonl").read_text().splitlines()]
    doubt, confidence = (np.array([line[key] for line in lines]) for key in ("label_doubt", "confidence"))
    return {"`curate`: `label_doubt`": doubt, "`curate`: lowest `confidence`": -confidence}


def by_cleanlab(table: pa.Table, gold: np.ndarray, validation: str, folder: Path, folds: int) -> dict[str, np.ndarray]:
    from cleanlab.rank import get_label_quality_scores

    probabilities = np.zeros((len(table), len(NLI)))
    for fold, (rest, held) in enumerate(StratifiedKFold(folds, shuffle=True, random_state=0).split(gold, gold)):
        run = train(table.take(rest), validation, folder / f"fold-{fold}")
        probabilities[held] = [list(line["probabilities"].values()) for line in nli_dist.predict(run, table.take(held))]
    return {
        f"cleanlab, {folds} folds: `{method}`": -get_label_quality_scores(gold, probabilities, method=method)
        for method in ("self_confidence", "normalized_margin", "confidence_weighted_entropy")
    }


def steps_in(folder: Path) -> int:
    return sum(json.loads(file.read_text())["steps"] for file in folder.glob("*/metrics.json"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train", metavar="TRAIN")
    parser.add_argument("validation", metavar="VALIDATION")
    parser.add_argument("--folds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="an empty folder for the runs")
    given = parser.parse_args()
    table = pa.concat_tables(PairReader(resolve(given.train))).select(["premise", "hypothesis", "label"])
    random, count = np.random.default_rng(given.seed), round(FLIPPED * len(table))
    flipped = random.permutation(len(table)) < count
    gold = np.array([NLI.index(label) for label in table["label"].to_pylist()])
    gold = (gold + flipped * random.integers(1, len(NLI), len(table))) % len(NLI)
    table, rows = table.set_column(2, "label", pa.array(np.array(NLI)[gold])), []
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        ways = [lambda: by_curate(table, given.validation, folder)]
        ways += [lambda: by_cleanlab(table, gold, given.validation, folder, given.folds)] * bool(given.folds)
        for way in ways:
            began, before = time.monotonic(), steps_in(folder)
            for name, doubt in way().items():
                found = flipped[np.argsort(-doubt, kind="stable")[:count]].mean()
                rows.append(
                    [
                        name,
                        f"{found:.1%}",
                        f"{roc_auc_score(flipped, doubt):.3f}",
                        f"{steps_in(folder) - before:,}",
                        f"{time.monotonic() - began:,.0f}",
                    ]
                )
                print(*rows[-1], sep=", ", flush=True)
    print_table(
        ["ranked by", "flipped, of the most doubted 3%", "AUROC", "training steps", "seconds, with training"], rows
    )


if __name__ == "__main__":
    main()
