"""`nli-dist demo`."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import nli_dist
from nli_dist.arguments.output import Output
from nli_dist.config.recipes import Overrides, override_keys
from nli_dist.data.synthetic import write_corpus
from nli_dist.evaluation.scores import Evaluation
from nli_dist.io.readers.sources import find_splits
from nli_dist.io.storage import Location
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.reports.page import Heading, Page
from nli_dist.reports.results import Record, Result
from nli_dist.reports.tables import sets_table
from nli_dist.run.backends import connect_for, runs_locally
from nli_dist.run.callbacks import ShowProgress
from nli_dist.run.execute import is_finished
from nli_dist.run.folder import RunFolder
from nli_dist.run.planning import plan_together
from nli_dist.run.settings import resolve_config, with_keys
from nli_dist.run.tracked import TrainResult, train_tracked
from nli_dist.wording import argument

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
class DemoResult(Result):
    """The result of `demo`. A notebook displays the comparison, and its DataFrame has a row for each method and set."""

    output_dir: str
    generated: bool
    """Whether the corpus was generated, not read."""
    runs: dict[str, TrainResult]
    comparison: dict[str, Any] | None
    """What `compare` gives for the three on the test sets. Its page is `report.html`."""

    def _page(self) -> Page:
        if isinstance(self.comparison, Result):
            return self.comparison._page()
        tables = {name: sets_table(Evaluation.model_validate(run.metrics)) for name, run in self.runs.items()}
        return Page(
            "Demo", [block for name, table in tables.items() for block in (Heading(name, unfolded=True), table)]
        )

    def _records(self) -> Iterator[Record]:
        return ({"method": name, **record} for name, run in self.runs.items() for record in run._records())


def demo(
    data: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    overrides: Overrides = (),
    *,
    on_progress: OnProgress = ignore,
) -> DemoResult:
    """Train the baseline and both debiasing models with BERT-tiny, on 2 CPU workers under ZeRO-2.

    Args:
        data: `snli`, or a folder with train, dev and test files. Without it, a small corpus is generated.
        out: The folder for the three runs and their comparison. The default is `runs/demo`.
        overrides: Settings for all three runs, as in `train`.
        on_progress: It is called with a `Progress` whenever the demo has got further.

    Example:
        >>> nli_dist.demo().comparison["findings"]
    """
    root = Location.of(out or ("runs/demo" if data is None else f"runs/demo-{Location.of(data).name}"))
    Output.at(str(root), ["comparison.json", "changes.jsonl"], [])  # refused now, and not after the training
    on_progress(Progress("reading the data"))
    recipe = override_keys(_RECIPE, _data_settings(data, root))
    configs = {name: resolve_config(recipe | {"method": name}, overrides) for name in METHODS}
    placed = (with_keys(config, {"output_dir": str(root / name)}) for name, config in configs.items())
    plans = dict(zip(configs, plan_together(placed), strict=True))
    with ExitStack() as cluster:
        if any(not is_finished(plan.folder) and not runs_locally(plan.config) for plan in plans.values()):
            plans["baseline"].origin.check_weights()  # refused before Ray starts; the three have one encoder
            cluster.enter_context(connect_for(list(configs.values()), RunFolder(root).log, ShowProgress(on_progress)))
        runs = {name: train_tracked(plan, on_progress) for name, plan in plans.items()}
    models, sets = {name: run.output_dir for name, run in runs.items()}, configs["baseline"].data
    tests, reading = sets.model_dump()["test"], sets.reading.without("id").model_dump()
    comparison = (
        nli_dist.compare(models, tests, out=str(root), reading=reading, on_progress=on_progress) if tests else None
    )
    return DemoResult(str(root), data is None, runs, comparison)


def _data_settings(data: str | os.PathLike[str] | None, root: Location) -> dict[str, Any]:
    if data is None:
        logger.info(
            "The corpus is generated, with planted shortcuts. For real data, add %s.", argument("--data", "snli")
        )
        files = {name: str(file) for name, file in write_corpus(root / "generated-data").items()}
        return {"data": {"train": files.pop("train"), "validation": files.pop("dev"), "test": files}, **_SHORT_RUN}
    if data == "snli" and not Location.of(data).exists():
        sets = {"train": "snli:train", "validation": "snli:validation", "test": {"test": "snli:test"}}
        return {"data": sets, "train.max_steps": 3000}
    train, validation, tests = find_splits(os.fspath(data))
    return {"data": {"train": train, "validation": validation, "test": tests}}
