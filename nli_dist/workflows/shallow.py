"""The `shallow` expert (Utama et al. 2020): the run's own encoder, trained briefly on a few rows.

Two are trained, on samples with no pair in common, so that every training row has one that never saw it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nli_dist.data.rows import hash_texts, sample
from nli_dist.errors import InputError
from nli_dist.inference.saved import load_model
from nli_dist.models.fitting import Predictions, Predictor, text_predictor
from nli_dist.runtime.lock import locked
from nli_dist.storage import Location
from nli_dist.training.folder import RunFolder
from nli_dist.workflows.planning import Plan, check_config, plan_run

ROWS, EPOCHS, BATCH_SIZE = 2000, 5, 32


def fit_shallow(plan: Plan, train: Callable[[Plan], None]) -> Location:
    """The cache's folder with the runs `0` and `1`. `train` runs one plan to its end."""
    config = plan.config

    def build(folder: Location) -> dict[str, Any]:
        drawn = sample(plan.train, 3 * ROWS, config.data.seed, ["premise", "hypothesis", "label"])
        with locked(folder):
            for half in (0, 1):
                rows, file = drawn.filter(_half(drawn) == half).slice(0, ROWS), folder / f"{half}.parquet"
                if len(rows["label"].unique()) < len(plan.labels):
                    raise InputError("The shallow expert's sample lacks a label. It needs more rows of the rarest one.")
                content = pa.BufferOutputStream()
                pq.write_table(rows, content)
                file.write(content.getvalue())
                # It is evaluated once, at its last step, so the validation rows choose nothing.
                data = {
                    "train": file.uri,
                    "validation": file.uri,
                    "labels": plan.labels,
                    "max_length": config.data.max_length,
                }
                schedule = {
                    "epochs": EPOCHS,
                    "batch_size": BATCH_SIZE,
                    "lr": config.train.lr,
                    "warmup_steps": 0,
                    "eval_every": 10**9,
                }
                values = {
                    "output_dir": f"{folder}/{half}",
                    "encoder": config.encoder,
                    "train": schedule,
                    "scale": config.scale.model_dump() | {"workers": 1},
                }
                own = plan_run(check_config(values | {"data": data | {"cache_dir": plan.cache.root.uri}}))
                if not own.folder.metrics.exists():
                    train(own)
                own.folder.checkpoints.delete()
        return {"rows": plan.train.key, "expert": "shallow"}

    key = ("shallow", plan.train.key, config.encoder, config.train.lr, config.data.max_length, config.data.seed)
    return plan.cache.entry("experts", key, build)[0]


def shallow_predictions(folder: Location, gpus: int) -> Predictions:
    return Predictions((folder.name,), partial(_out_of_fold, folder), gpus)


def _half(table: pa.Table) -> np.ndarray:
    return (hash_texts(table["premise"]) % 2).astype(np.int64)


def _out_of_fold(folder: Location) -> Predictor:
    models = [load_model(RunFolder(folder / str(half)).model) for half in (0, 1)]

    def predict(table: pa.Table) -> np.ndarray:
        found, halves = np.zeros((len(table), len(models[0].labels)), np.float32), _half(table)
        for half, model in enumerate(models):
            if (others := halves != half).any():
                found[others] = text_predictor(model)(table.filter(others))
        return found

    return predict
