"""`nli-dist demo`."""

import logging
import os
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import nli_dist
from nli_dist.arguments.output import Output
from nli_dist.cluster.connection import connect, head_start
from nli_dist.config.recipes import Overrides, override_keys
from nli_dist.data.synthetic import write_corpus
from nli_dist.io.readers.sources import find_splits
from nli_dist.io.storage import Location
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.run.execute import TrainResult, cpu_workers, is_finished, run_plan
from nli_dist.run.plan import plan_together
from nli_dist.run.settings import resolve_config, with_keys

logger = logging.getLogger("nli_dist")

METHODS = ("baseline", "ldcrn", "multihead")
_RECIPE = {
    "encoder": "google/bert_uncased_L-2_H-128_A-2",
    "train": {"epochs": 2, "lr": 3e-4, "warmup_steps": 200, "weight_decay": 0.01},
    "scale": {"workers": 2, "zero_stage": 2, "use_gpu": False},
    "mlflow": {"experiment": "nli-dist-demo"},
}
_SHORT_RUN = {"train.epochs": 1, "train.lr": 1e-3, "train.warmup_steps": 30, "train.log_every": 10}


@dataclass(frozen=True)
class DemoResult:
    output_dir: str
    generated: bool
    """Whether the corpus was generated, not read."""
    runs: dict[str, TrainResult]
    comparison: dict[str, Any] | None
    """What `compare` gives for the three on the test sets. Its page is `report.html`."""


def demo(
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overrides: Overrides = (),
    *,
    on_progress: OnProgress = ignore,
) -> DemoResult:
    """Train the baseline and both debiasing models with BERT-tiny, on 2 CPU workers under ZeRO-2.

    `data` is `snli`, or a folder with train, dev and test files. Without it, a corpus is generated.
    """
    root = Location.of(out or ("runs/demo" if data is None else f"runs/demo-{Location.of(data).name}"))
    Output.at(str(root), ["comparison.json", "changes.jsonl"], [])  # refused now, and not after the training
    on_progress(Progress("reading the data"))
    recipe = override_keys(_RECIPE, _data_settings(data, root))
    configs = {name: resolve_config(recipe | {"method": name}, overrides) for name in METHODS}
    placed = (with_keys(config, {"output_dir": str(root / name)}) for name, config in configs.items())
    plans = dict(zip(configs, plan_together(placed), strict=True))
    finished = all(is_finished(plan.folder) for plan in plans.values())
    with ExitStack() as cluster:
        if not finished:
            cluster.enter_context(head_start())
            plans["baseline"].origin.check_weights()  # refused before Ray starts; the three have one encoder
            on_progress(Progress("starting Ray"))
            cluster.enter_context(connect(root / "logs" / "ray.log", cpu_workers(configs["baseline"])))
        runs = {name: run_plan(plan, on_progress) for name, plan in plans.items()}
    models, sets = {name: run.output_dir for name, run in runs.items()}, configs["baseline"].data
    tests, reading = sets.model_dump()["test"], sets.reading.without("id").model_dump()
    comparison = (
        nli_dist.compare(models, tests, out=str(root), reading=reading, on_progress=on_progress) if tests else None
    )
    return DemoResult(str(root), data is None, runs, comparison)


def _data_settings(data: str | os.PathLike[str] | None, root: Location) -> dict[str, Any]:
    if data is None:
        logger.info("The corpus is generated, with planted shortcuts. For real data, add --data snli.")
        files = {name: str(file) for name, file in write_corpus(root / "generated-data").items()}
        return {"data": {"train": files.pop("train"), "validation": files.pop("dev"), "test": files}, **_SHORT_RUN}
    if data == "snli" and not Location.of(data).exists():
        sets = {"train": "snli:train", "validation": "snli:validation", "test": {"test": "snli:test"}}
        return {"data": sets, "train.max_steps": 3000}
    train, validation, tests = find_splits(os.fspath(data))
    return {"data": {"train": train, "validation": validation, "test": tests}}
