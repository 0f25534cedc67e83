"""The fastest stock way to train, for `benchmarks.speed` to compare with: Transformers' `Trainer`, grouped by length.

    python -m benchmarks.peer ENCODER PAIRS.parquet fp32|bf16 STEPS SEED

It is a program of its own that imports nothing of nli-dist, so that the time to its first step is its own.
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq
import torch
import transformers

BATCH = 64
GROUP_BATCHES = 50
GROUPED_ROWS = 4 * GROUP_BATCHES * BATCH
"""`Trainer` sorts `GROUP_BATCHES` batches at a time by length, given this many rows or more."""
RESULT = "trainer.json"
_UNTIMED_STEPS = 2


class _Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, args: Any, state: Any, *more: Any, **kwargs: Any) -> None:
        if args.device.type == "cuda" and state.global_step in (_UNTIMED_STEPS, args.max_steps):
            torch.cuda.synchronize()
        self.ends.append(time.perf_counter())
        if state.global_step == 1:
            print("training", file=sys.stderr, flush=True)


class _SpreadTrainer(transformers.Trainer):
    """A short run would time only a group's longest batches. This one takes its batches from across a whole group.

    Its first batch, which the time to the first step includes, is of middling length.
    """

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        group = np.array(list(super()._get_train_sampler(*args, **kwargs))[: GROUP_BATCHES * BATCH]).reshape(-1, BATCH)
        timed = self.args.max_steps - _UNTIMED_STEPS
        middles = ((np.arange(timed) + 0.5) * GROUP_BATCHES / timed).astype(int)
        return group[[GROUP_BATCHES // 2, GROUP_BATCHES - 1, *middles]].ravel().tolist()


def trainer_rate(encoder: str, pairs: str, precision: str, steps: int, seed: int, *, on_gpu: bool = False) -> float:
    """Pairs per second over `steps` steps after the first two, with the data tokenised beforehand. bf16 is autocast."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    table, tokenizer = pq.read_table(pairs), transformers.AutoTokenizer.from_pretrained(encoder)
    encoded = tokenizer(table["premise"].to_pylist(), table["hypothesis"].to_pylist(), truncation=True, max_length=128)
    names, labels = np.unique(table["label"].to_numpy(), return_inverse=True)
    columns, clock = {**encoded, "label": labels.tolist()}, _Clock()
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=BATCH,
            max_steps=steps + _UNTIMED_STEPS,
            train_sampling_strategy="group_by_length",
            bf16=precision == "bf16",
            weight_decay=0.05,
            seed=seed,
            fp16=precision == "fp16",
            use_cpu=not on_gpu,
            dataloader_num_workers=2 if on_gpu else 0,
            logging_nan_inf_filter=False,  # It would wait for the GPU at every step.
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = _SpreadTrainer(
            transformers.AutoModelForSequenceClassification.from_pretrained(
                encoder, num_labels=len(names), use_kernels=False
            ),
            settings,
            train_dataset=[dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
            processing_class=tokenizer,
            callbacks=[clock],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return steps * BATCH / (clock.ends[-1] - clock.ends[_UNTIMED_STEPS - 1])


if __name__ == "__main__":
    encoder, pairs, precision, steps, seed = sys.argv[1:]
    Path(RESULT).write_text(json.dumps(trainer_rate(encoder, pairs, precision, int(steps), int(seed))))
