"""The feed alone: what one of many workers receives, and how fast rows are dealt and packed. No model is trained.

    python -m benchmarks.feed train.parquet [--ranks 64]

One process stands in for all the workers, and asks the real dealer for each one's rows in turn.
"""

import argparse
import tempfile
import time
from dataclasses import replace

from nli_dist.cluster.backend import RayBackend
from nli_dist.cluster.connection import connect
from nli_dist.data.sampler import Order
from nli_dist.run.execute import prepare_run
from nli_dist.run.plan import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.training.dataloader import Share
from nli_dist.training.setup import new_method

ENCODER = "google/bert_uncased_L-2_H-128_A-2"
ROWS_PER_RANK, EPOCHS, PACKED_BATCHES = 64, 8, 100


def measure(train: str, ranks: int, folder: str) -> None:
    from nli_dist.cluster.ingest import Dealt, new_dealer

    recipe = {
        "encoder": ENCODER,
        "output_dir": f"{folder}/run",
        "data": {"train": train, "cache_dir": f"{folder}/cache"},
    }
    plan = plan_run(resolve_config(recipe, []))
    run = prepare_run(plan, RayBackend.fitted_to(plan.config))
    order = Order(run.train, ROWS_PER_RANK * ranks, seed=0, workers=ranks)
    tables = {run.train.tokens, *run.train.columns.values()}
    stored = sum(file.info().size for table in tables for file in table.folder.children() if ".parquet" in file.name)

    dealer, batches = new_dealer(), range(EPOCHS * order.batches_per_epoch)
    streams = [Dealt(dealer).parts(replace(order, rank=rank), batches) for rank in range(ranks)]
    rounds = [(time.perf_counter(), [len(part) for part in parts]) for parts in zip(*streams, strict=True)]
    most = max(map(sum, zip(*(sizes for _, sizes in rounds), strict=True))) / EPOCHS
    rate = EPOCHS * len(run.train) * (1 - 1 / len(rounds)) / (rounds[-1][0] - rounds[0][0])  # after the first table
    print(f"The corpus: {len(run.train):,} pairs in {stored:,} bytes.")
    print(
        f"One of {ranks} ranks receives at most {most:,.0f} bytes an epoch: {most / stored * ranks:.2f}/{ranks} of it."
    )
    print(f"The dealer: {rate:,.0f} pairs a second.")

    method, alone = new_method(run, run.origin.architecture(None)), Order(run.train, ROWS_PER_RANK, seed=0)
    batches = range(PACKED_BATCHES)
    cut, began = list(alone.cut([alone.read(list(alone.windows(batches)))], batches)), time.process_time()
    for table in cut:
        Share.of(table, method)
    print(f"Packing: {sum(map(len, cut)) / (time.process_time() - began):,.0f} pairs a second of one core.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("--ranks", type=int, default=64)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, connect(None):
        measure(given.train, given.ranks, folder)


if __name__ == "__main__":
    main()
