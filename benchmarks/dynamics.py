"""What recording training dynamics costs, as a share of a training step.

    python -m benchmarks.dynamics DATA [--steps 300]

A run's speed varies by more than this cost, so two runs would not show it. Instead, one run times the step, and then all
that was done for the record is done again by itself, for as many batches.
BERT-tiny has the quickest step, and so the largest share.
"""

import argparse
import tempfile
import time

import numpy as np
import pyarrow as pa
import torch

import nli_dist
from benchmarks.scale import BERT_TINY
from nli_dist.arguments.sets import InputSet
from nli_dist.data.corpus import ROW_ADDRESS, column_matrix, matrix_column
from nli_dist.io.storage import Location
from nli_dist.run.folder import RunFolder
from nli_dist.training.dynamics import DynamicsRecorder, summarise_dynamics, write_dynamics_part

BATCH = 64


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--steps", type=int, default=300)
    given = parser.parse_args()
    torch.set_num_threads(1)
    rows, recorder = InputSet.of(given.data, None).load(), DynamicsRecorder()
    with tempfile.TemporaryDirectory() as name:
        settings = {
            "train": {"max_steps": given.steps, "warmup_steps": 10},
            "scale": {"workers": 1, "cpus_per_worker": 1},
        }
        data = {"train": given.data, "validation": 200}
        run = nli_dist.train({"encoder": BERT_TINY, "data": data, "output_dir": f"{name}/run", **settings})
        folder, logits, labels = (
            RunFolder(Location.of(name)),
            torch.zeros(BATCH, 3),
            torch.zeros(BATCH, dtype=torch.long),
        )
        places = pa.chunked_array([matrix_column(np.zeros((BATCH, 2)))])
        began = time.perf_counter()
        for _ in range(given.steps):
            recorder.add(logits, labels, {ROW_ADDRESS: torch.tensor(column_matrix(places))})
        write_dynamics_part(folder, given.steps, recorder.take())
        recorded = time.perf_counter()
        summarise_dynamics(folder, rows)
        summed = time.perf_counter()
    step, each = BATCH / run.metrics["pairs_per_second"], (recorded - began) / given.steps
    print(f"A step takes {1000 * step:.1f} ms, of which the record takes {1000 * each:.2f} ms: {each / step:.2%}.")
    print(
        f"Summing up takes {summed - recorded:.2f} s, once: {(summed - recorded) / (step * len(rows) / BATCH):.2%} of an epoch."
    )


if __name__ == "__main__":
    main()
