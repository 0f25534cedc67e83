"""The `shallow` expert (Utama et al. 2020): the run's own encoder, trained briefly on a few rows.

Two models are trained, on samples that share no group of rows. Each row is predicted by the one that never saw it.
"""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from nli_dist.data.groups import Groups, grouping_columns, shuffled_keys
from nli_dist.data.rows import Rows, hash_texts, sample
from nli_dist.data.stages.workspace import Workspace
from nli_dist.errors import InputError
from nli_dist.io.storage import Location
from nli_dist.labels import label_set
from nli_dist.models.expert_cache import Predictions, Predictor, text_predictor

ROWS, EPOCHS, BATCH_SIZE = 2000, 5, 32


def fit(workspace: Workspace, rows: Rows) -> Predictions:
    """Train the two models, unless they are in the cache, and return how to get their predictions."""
    config = workspace.config

    def build(folder: Location) -> dict[str, Any]:
        groups = workspace.groups() if workspace.rules.respects_groups else None
        if groups is not None:
            groups.store_in(folder)
        labels = []
        drawn = sample(rows, 3 * ROWS, config.data.seed, [*grouping_columns(rows), "label"])
        for half in (0, 1):
            part = drawn.select(["premise", "hypothesis", "label"]).filter(_half(drawn, groups) == half).slice(0, ROWS)
            if label_set(part["label"].unique().to_pylist()) != workspace.labels:
                raise InputError("The shallow expert's sample lacks a label. It needs more rows of the rarest one.")
            content = pa.BufferOutputStream()
            pq.write_table(part, content)
            (folder / f"{half}.parquet").write(content.getvalue())
            labels.append(sorted(part["label"].unique().to_pylist()))
        for half in (0, 1):
            workspace.train(_recipe(workspace, folder, half, labels[half]))
        return {"rows": rows.key, "expert": "shallow"}

    key = (
        "shallow",
        rows.key,
        workspace.labels,
        workspace.training_key,
        config.train.lr,
        config.data.max_length,
        config.data.seed,
        workspace.rules.number,
    )
    folder, _ = workspace.cache.entry("experts", (*key, config.lora.model_dump()) if config.lora.rank else key, build)
    return Predictions((folder.name,), partial(_load, folder), runs_a_model=True)


def _recipe(workspace: Workspace, folder: Location, half: int, labels: list[str]) -> dict[str, Any]:
    """Return the recipe of one model. It is evaluated only at its last step, so its validation rows choose nothing."""
    config = workspace.config
    files = {"train": f"{folder}/{half}.parquet", "validation": f"{folder}/{1 - half}.parquet"}
    schedule = {"epochs": EPOCHS, "batch_size": BATCH_SIZE, "lr": config.train.lr, "warmup_steps": 0}
    return {
        "output_dir": f"{folder}/{half}",
        "encoder": workspace.encoder,
        **({"lora": config.lora.model_dump()} if config.lora.rank else {}),
        "data": files | {"labels": labels, "max_length": config.data.max_length, "long": config.data.long},
        "train": schedule | {"eval_every": 10**9},
        "debias": {"calibrate": False},
    }


def _half(table: pa.Table, groups: Groups | None) -> np.ndarray:
    """Return each row's half, 0 or 1. Without `groups`, the premise decides, as it does in runs of formats 1 and 2."""
    hashes = hash_texts(table["premise"]) if groups is None else shuffled_keys(groups.keys(table), 0)
    return (hashes % 2).astype(np.int64)


def _load(folder: Location) -> Predictor:
    from nli_dist.inference.saved import load_saved  # This imports torch, which other stages' tasks do not need.

    models = [load_saved(folder / f"{half}/model") for half in (0, 1)]
    groups = Groups.stored_in(folder)

    def predict(table: pa.Table) -> np.ndarray:
        predictions, halves = np.zeros((len(table), len(models[0].labels)), np.float32), _half(table, groups)
        for half, model in enumerate(models):
            if (others := halves != half).any():
                predictions[others] = text_predictor(model)(table.filter(others))
        return predictions

    return predict
