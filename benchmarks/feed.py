"""Measure the pipeline that feeds the training workers: what each process handles, and its CPU time. No model is trained.

    python -m benchmarks.feed train.parquet [--ranks 64] [--pairs 10000000] [--empty-records]

The dataset, its split and the workers' streams are those of a real run. Each rank is a thread of this process, which
takes its rows as fast as they come. The corpus is repeated for as many epochs as `--pairs` needs.

On a machine with few cores, the readers cannot keep up with the ranks, and the coordinator then spends its time polling
for the ranks that wait. `--empty-records` sends the same number of records without reading any rows. That shows the
coordinator's cost when the readers keep up, since it handles only references to records.
"""

import argparse
import json
import os
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import tee
from pathlib import Path

import psutil
import pyarrow as pa

from nli_dist.cluster.connection import connect
from nli_dist.data.corpus import Corpus
from nli_dist.data.sampler import Order, Window
from nli_dist.run.execute import prepare_run
from nli_dist.run.local_backend import LocalBackend
from nli_dist.run.planning import plan_run
from nli_dist.run.settings import resolve_config
from nli_dist.training.dataloader import LocalBatch
from nli_dist.training.setup import new_method

ENCODER = "google/bert_uncased_L-2_H-128_A-2"
ROWS_PER_RANK, PACKED_BATCHES = 64, 100
PAIRS_PER_GPU_SECOND = 5000
NO_ROWS = pa.table({"label": pa.array([], pa.int64())})
INLINE_BYTES = 100 * 1024
"""Ray sends an object of fewer bytes than this through its owner, which for a record is the coordinator."""


@dataclass(frozen=True)
class LoggedOrder(Order):
    """Notes in a file which process reads each window, and how much CPU time that process had used before."""

    log: str = ""
    empty_records: bool = False

    def read_shares(self, window: Window) -> list[pa.Table]:
        with Path(self.log).open("a") as file:
            print(json.dumps([os.getpid(), window.stop - window.start, time.process_time()]), file=file)
        return [NO_ROWS] * self.workers if self.empty_records else super().read_shares(window)


def cpu_seconds() -> dict[int, tuple[str, float]]:
    """Return the title and the CPU time of each of Ray's processes, by process id."""
    times = {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            times[process.pid] = Path(process.cmdline()[0]).name, sum(process.cpu_times()[:2])
    return times


def measure_feed(corpus: Corpus, ranks: int, pairs: int, empty_records: bool, folder: str) -> None:
    from nli_dist.cluster.ingest import TRAIN_DATASET, ShardStream, data_config, training_dataset, unpack

    order = LoggedOrder(
        corpus, ROWS_PER_RANK * ranks, seed=0, workers=ranks, log=f"{folder}/reads.jsonl", empty_records=empty_records
    )
    epochs = -(-pairs // len(corpus))
    batches, pairs = range(epochs * order.batches_per_epoch), epochs * len(corpus)
    shards = data_config(ranks).configure({TRAIN_DATASET: training_dataset(order, batches)}, ranks, None, None)
    shards[0][TRAIN_DATASET].get_context()  # This waits for the coordinator to finish its imports.
    before, began, in_step = cpu_seconds(), time.perf_counter(), threading.Barrier(ranks)

    def take(rank: int) -> tuple[int, list[int]]:
        """Return the number of rows that a rank receives, and the size of each of its records."""
        rows, sizes = 0, []
        records, copies = tee(ShardStream(shards[rank][TRAIN_DATASET]).records())
        for table, record in zip(unpack(records, replace(order, rank=rank), batches), copies, strict=True):
            rows += len(table)
            sizes.append(len(record.rows))
            in_step.wait()
        return rows, sizes

    with ThreadPoolExecutor(ranks) as pool:
        rows, sizes = zip(*pool.map(take, range(ranks)), strict=True)
    after, seconds = cpu_seconds(), time.perf_counter() - began
    assert sum(rows) == (0 if empty_records else pairs)

    read = Counter[int]()
    for pid, count, used in map(json.loads, Path(order.log).read_text().splitlines()):
        if pid not in read:
            before[pid] = "", used  # A reader's imports are left out.
        read[pid] += count
    spent = {pid: (used - before[pid][1]) * 1e6 / pairs for pid, (_, used) in after.items() if pid in before}
    tables = {corpus.tokens, *corpus.columns.values()}
    stored = sum(file.info().size for table in tables for file in table.folder.children() if ".parquet" in file.name)
    sent, inline = sum(map(sum, sizes)), sum(size for own in sizes for size in own if size < INLINE_BYTES)

    print(f"{pairs:,} pairs reached {ranks} ranks in {seconds:.0f} s, in {sum(map(len, sizes)):,} records.")
    if not empty_records:
        print(f"The most rows for one rank: {max(rows) / pairs * ranks:.2f}/{ranks} of all.")
        print(f"The most bytes for one rank: {max(map(sum, sizes)) / sent * ranks:.2f}/{ranks} of all.")
        print(f"All the ranks' bytes: {sent / (stored * epochs):.2f} times those of the stored tokens and columns.")
        print(f"The most rows for one reader: {max(read.values()) / pairs * len(read):.2f}/{len(read)} of all.")
        print(f"The bytes that pass through the coordinator: {inline / sent:.2%} of all.")
    print("CPU seconds for each million pairs, and the GPUs that one core of that process can feed:")
    for pid in sorted(spent.keys() - read, key=spent.__getitem__, reverse=True)[:4]:
        title, used = after[pid][0], spent[pid]
        print(f"  {title}: {used:.2f} s, {1e6 / max(used, 1e-3) / PAIRS_PER_GPU_SECOND:,.0f} GPUs")
    reading = sum(spent[pid] for pid in read)
    print(f"  the busiest reader: {max(spent[pid] for pid in read):.2f} s")
    print(f"  all the readers: {reading:.2f} s, {1e6 / reading / PAIRS_PER_GPU_SECOND:,.0f} GPUs for each reader")


def measure(train: str, ranks: int, pairs: int, empty_records: bool, folder: str) -> None:

    recipe = {
        "encoder": ENCODER,
        "output_dir": f"{folder}/run",
        "data": {"train": train, "cache_dir": f"{folder}/cache"},
    }
    plan = plan_run(resolve_config(recipe, []))
    run = prepare_run(plan, LocalBackend())
    with connect(None):
        measure_feed(run.train, ranks, pairs, empty_records, folder)

    method, alone = new_method(run, run.origin.architecture(None)), Order(run.train, ROWS_PER_RANK, seed=0)
    batches = range(PACKED_BATCHES)
    cut, began = list(alone.cut([alone.read(list(alone.windows(batches)))], batches)), time.process_time()
    for table in cut:
        LocalBatch.of(table, method)
    print(f"Packing: {sum(map(len, cut)) / (time.process_time() - began):,.0f} pairs a second of one core.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("train")
    parser.add_argument("--ranks", type=int, default=64)
    parser.add_argument("--pairs", type=int, default=10_000_000)
    parser.add_argument("--empty-records", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        measure(arguments.train, arguments.ranks, arguments.pairs, arguments.empty_records, folder)


if __name__ == "__main__":
    main()
