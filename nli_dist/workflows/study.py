"""`nli-dist study`."""

import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.config.recipes import Overrides, Recipe
from nli_dist.config.sections import read_for
from nli_dist.errors import InputError, NliDistError, RunError
from nli_dist.evaluation.debias import Logits
from nli_dist.evaluation.gate import score_at
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import Evaluation, SetScores
from nli_dist.evaluation.seeds import frontier_over_seeds, over_seeds
from nli_dist.evaluation.tally import Tally
from nli_dist.labels import align
from nli_dist.reports.study import study_csv, study_frontier_png, study_markdown, study_page
from nli_dist.runtime.cluster import connect
from nli_dist.runtime.lock import locked
from nli_dist.tracking.client import reaching_mlflow
from nli_dist.tracking.runs import TrackedRun
from nli_dist.training.checkpoints import Checkpoints
from nli_dist.training.folder import RunFolder
from nli_dist.training.identity import record_run
from nli_dist.workflows.planning import Plan, plan_run
from nli_dist.workflows.progress import OnProgress, Progress, ignore
from nli_dist.workflows.study_plan import Study, training_key
from nli_dist.workflows.train import cpu_workers, run_plan

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class StudyResult:
    output_dir: str
    table: dict[str, Any]
    """The content of `study.json`."""


class _Cancelled(BaseException):
    pass


def study(recipe: Recipe = None, overrides: Overrides = (), *, on_progress: OnProgress = ignore) -> StudyResult:
    """Train variants × seeds, and make one table. The same call again resumes it. The arguments are those of `train`."""
    planned = Study.check(read_for("study", recipe, overrides)[0])
    root = planned.root
    if RunFolder(root).config.exists() or (root.exists() and not root.is_folder()):
        raise InputError(f"output_dir={root} is a file, or the folder of a run or a search.")
    on_progress(Progress("reading the data"))
    plans = {key: plan_run(config) for key, config in planned.configs().items()}
    columns = _columns(planned, plans)
    with locked(root) as check_lock:
        run = TrackedRun(root, next(iter(plans.values())).config.mlflow.experiment)
        if unfinished := [plan for plan in plans.values() if not plan.folder.metrics.exists()]:
            with suppress(*[RunError] * bool(run.run_id)), reaching_mlflow():
                run.begin()
            with run.ended_on_error():
                _train_all(planned, list(plans.values()), unfinished, run.run_id, on_progress, check_lock)
        table = _table(planned, plans, columns)
        (root / "study.json").write_json(table)
        files = {
            "study.md": study_markdown(table),
            "study.csv": study_csv(table),
            "frontier.png": study_frontier_png(table),
            "report.html": study_page(root.name, table).html(),
        }
        for name, content in files.items():
            (root / name).write(content)
        try:
            with reaching_mlflow():
                if not run.complete:
                    run.attach(root / name for name in files)
                    run.end("FINISHED")
        except RunError as error:
            logger.warning("The study is saved, but MLflow lacks its table. The same command sends it. %s", error)
    return StudyResult(str(root), table)


def _train_all(
    planned: Study,
    plans: list[Plan],
    unfinished: list[Plan],
    parent: str,
    on_progress: OnProgress,
    check_lock: Callable[[], None],
) -> None:
    families: dict[str, list[Plan]] = {}
    for plan in plans:
        families.setdefault(training_key(plan), []).append(plan)
    pending = [family for family in families.values() if any(plan in unfinished for plan in family)]
    asked, cancelled, failures = planned.settings.concurrency, threading.Event(), []
    ended = [len(plans) - len(unfinished)]

    def watch(progress: Progress) -> None:
        if cancelled.is_set():
            raise _Cancelled

    def train_family(family: list[Plan], at_once: int) -> None:
        for plan in filter(unfinished.__contains__, family):
            try:
                _borrow_training(plan, family)
                run_plan(plan, watch, parent, at_once)
                ended[0] += 1
            except NliDistError as error:
                logger.warning("%s failed, and the study goes on. %s", plan.folder.root.name, error)
                failures.append(f"{plan.folder.root.name}: {error}")
                return

    on_progress(Progress("starting Ray"))
    with connect(
        RunFolder(planned.root).log, max(cpu_workers(plan.config) for plan in plans) * (1 if asked == "auto" else asked)
    ):
        from nli_dist.runtime.placement import fit_or_explain, runs_at_once
        from nli_dist.workflows.preparing import prepare_job

        on_progress(Progress("preparing the data"))
        for plan in unfinished:  # one at a time, or several runs would fill the same cache entry
            prepare_job(plan, fit_or_explain(plan.config))
        wanted = len(pending) if asked == "auto" else min(asked, len(pending))
        at_once = min(runs_at_once(plan.config, wanted, asked != "auto") for plan in unfinished)
        with ThreadPoolExecutor(at_once) as pool:
            try:
                futures = [pool.submit(train_family, family, at_once) for family in pending]
                while wait(futures, timeout=0.5).not_done:
                    check_lock()
                    on_progress(Progress(f"training, {at_once} at a time", ended[0], len(plans)))
                for future in futures:
                    future.result()
            finally:
                cancelled.set()
                pool.shutdown(cancel_futures=True)
    if failures:
        raise RunError(f"{len(failures)} of the study's runs failed; the same command tries them again. {failures[0]}")


def _borrow_training(plan: Plan, family: list[Plan]) -> None:
    """Start from the last checkpoint of a finished run with the same weights, so that only the scoring is left."""
    donor = next(
        (
            other.folder
            for other in family
            if other.folder.metrics.exists() and Checkpoints(other.folder.checkpoints).steps()
        ),
        None,
    )
    if donor is not None and not Checkpoints(plan.folder.checkpoints).steps():
        record_run(plan.folder, plan.config, plan.fingerprints)
        for source, target in ((donor.history, plan.folder.history), (donor.evaluations, plan.folder.evaluations)):
            target.file.write(source.file.read())
        Checkpoints(donor.checkpoints).copy_last_to(Checkpoints(plan.folder.checkpoints))


def _columns(planned: Study, plans: Mapping[tuple[str, int], Plan]) -> list[str]:
    """Those asked for whose set is there: overrides may have left a recipe's challenge sets out."""
    sets = list(dict.fromkeys(name for plan in plans.values() for name in plan.tests))
    kept = [
        c
        for c in planned.settings.columns
        if any(c == name or c.startswith(f"{name}.") for name in [*sets, "validation"])
    ]
    if dropped := [column for column in planned.settings.columns if column not in kept]:
        logger.warning("These columns are left out, since data.test has no such set: %s.", ", ".join(dropped))
    known = {name: _example_scores(plan, name) for plan in plans.values() for name in ["validation", *plan.tests]}
    for column in kept:
        if ".slices." not in column and ".stress." not in column:
            score_at(known, column)  # a mistyped one should not wait for the last run to end
    unused = [name for name in sets if not any(c == name or c.startswith(f"{name}.") for c in kept)]
    return kept + unused or ["validation"]


def _example_scores(plan: Plan, name: str) -> SetScores:
    """Scores of the right shape for a set, from one made-up row."""
    tally = Tally(align(plan.labels, plan.tests.get(name, plan.validation).label_counts))
    row = pa.table({"premise": ["a"], "hypothesis": ["b"], "label": tally.alignment.labels[:1]})
    logits = Logits(np.zeros((1, len(plan.labels))))
    tally.add(Scored(row, logits, np.exp(logits.plain) / len(plan.labels), tally.alignment, hard=np.array([True])))
    return tally.scores()


def _table(planned: Study, plans: Mapping[tuple[str, int], Plan], columns: list[str]) -> dict[str, Any]:
    settings = planned.settings
    metrics = {key: plan.folder.metrics.read_stored(Evaluation) for key, plan in plans.items()}

    def scores(variant: str, column: str) -> list[float] | None:
        runs = [metrics[variant, seed].sets for seed in settings.seeds]
        if not any(column == name or column.startswith(f"{name}.") for name in runs[0]):
            return None
        found = [score for sets in runs if (score := score_at(sets, column)) is not None]
        return found if len(found) == len(runs) else None

    variants = {
        name: {
            "debias": [asdict(metrics[name, seed].debias) for seed in settings.seeds],
            "scores": {
                column: over_seeds(own, None if name == settings.reference else scores(settings.reference, column))
                for column in columns
                if (own := scores(name, column))
            },
            "frontier": frontier_over_seeds([metrics[name, seed] for seed in settings.seeds]),
        }
        for name in settings.variants
    }
    return {
        "format_version": 1,
        "baseline": settings.reference,
        "seeds": list(settings.seeds),
        "columns": columns,
        "variants": variants,
    }
