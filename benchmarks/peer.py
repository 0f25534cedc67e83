"""The stock way, for `benchmarks.speed` to compare with: Transformers' `Trainer` and its pipeline."""

import tempfile
import time
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import transformers

from nli_dist.data.rows import Rows, sample

BATCH = 64
GROUP_BATCHES = 50
"""`Trainer` sorts this many batches at a time by length, given four times as many."""
PADDINGS = ("default", "grouped by length", "padded to 128")
_UNTIMED_STEPS = 2


class _Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.ends.append(time.perf_counter())


class _SpreadTrainer(transformers.Trainer):
    """A short run would time only a group's longest batches. This one takes its batches from across a whole group."""

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        batches = np.array(list(super()._get_train_sampler(*args, **kwargs))[: GROUP_BATCHES * BATCH]).reshape(
            -1, BATCH
        )
        timed = self.args.max_steps - _UNTIMED_STEPS
        middles = ((np.arange(timed) + 0.5) * GROUP_BATCHES / timed).astype(int)
        return batches[[*range(GROUP_BATCHES - _UNTIMED_STEPS, GROUP_BATCHES), *middles]].ravel().tolist()


def trainer_rate(encoder: str, rows: Rows, padding: str, steps: int, seed: int) -> float:
    """Pairs per second over `steps` steps after the first two, in fp32, with the data tokenised beforehand."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    table = sample(rows, max(4 * GROUP_BATCHES, steps + _UNTIMED_STEPS) * BATCH, seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(encoder)
    fixed = "max_length" if padding == "padded to 128" else False
    encoded = tokenizer(
        table["premise"].to_pylist(), table["hypothesis"].to_pylist(), truncation=True, max_length=128, padding=fixed
    )
    names, labels = np.unique(table["label"].to_numpy(), return_inverse=True)
    grouped, clock = padding == "grouped by length", _Clock()
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            per_device_train_batch_size=BATCH,
            max_steps=steps + _UNTIMED_STEPS,
            train_sampling_strategy="group_by_length" if grouped else "random",
            weight_decay=0.05,
            seed=seed,
            use_cpu=True,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        trainer = (_SpreadTrainer if grouped else transformers.Trainer)(
            transformers.AutoModelForSequenceClassification.from_pretrained(encoder, num_labels=len(names)),
            settings,
            train_dataset=datasets.Dataset.from_dict({**encoded, "label": labels}),
            processing_class=tokenizer,
            callbacks=[clock],
        )
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    return steps * BATCH / (clock.ends[-1] - clock.ends[_UNTIMED_STEPS - 1])


def pipeline_rate(classifier: Any, table: pa.Table) -> float:
    pairs = [{"text": row["premise"], "text_pair": row["hypothesis"]} for row in table.to_pylist()]
    began = time.perf_counter()
    classifier(pairs, batch_size=BATCH, truncation=True, max_length=128, top_k=None)
    return len(pairs) / (time.perf_counter() - began)
