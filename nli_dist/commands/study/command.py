"""`nli-dist study`."""

import json
import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any

from nli_dist.arguments.checksums import GuardedFolder
from nli_dist.cluster.connection import connect, is_private
from nli_dist.commands.study.page import study_csv, study_frontier_png, study_markdown, study_page
from nli_dist.commands.study.table import choose_columns, make_table
from nli_dist.config.recipes import Overrides, Recipe
from nli_dist.errors import InputError, NliDistError, RunError
from nli_dist.io.cache import digest
from nli_dist.io.lock import locked
from nli_dist.io.storage import Location
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.run.execute import cpu_workers, is_finished, run_plan, warn_of_other_precision
from nli_dist.run.folder import RunFolder, refuse_strangers
from nli_dist.run.identity import may_change
from nli_dist.run.plan import Plan, plan_together
from nli_dist.run.preparation import prepare_on_ray
from nli_dist.run.settings import read_values
from nli_dist.run.studies import Study
from nli_dist.tracking.client import reaching_mlflow
from nli_dist.tracking.runs import Link, TrackedRun

logger = logging.getLogger("nli_dist")

_CHOSEN_AFTER_TRAINING = ("debias.rule", "debias.strength", "debias.budget", "debias.calibrate")
_FILES = ("study.json", "study.md", "study.csv", "frontier.png", "report.html")


@dataclass(frozen=True)
class StudyResult:
    output_dir: str
    table: dict[str, Any]
    """The content of `study.json`."""


class _Cancelled(BaseException):
    pass


def study(recipe: Recipe = None, overrides: Overrides = (), *, on_progress: OnProgress = ignore) -> StudyResult:
    """Train variants × seeds, and make one table. The same call again resumes it. The arguments are those of `train`."""
    planned = Study.check(read_values("study", recipe, overrides))
    root = planned.root
    _check_folder(root)
    on_progress(Progress("reading the data"))
    configs = planned.configs()
    plans = dict(zip(configs, plan_together(configs.values()), strict=True))
    columns = choose_columns(planned, plans)
    with locked(root) as check_lock:
        run = TrackedRun(root, next(iter(plans.values())).config.mlflow.experiment)
        unfinished = []
        for plan in plans.values():
            if is_finished(plan.folder):
                warn_of_other_precision(plan)
            else:
                unfinished.append(plan)
        if unfinished:
            with suppress(*[RunError] * bool(run.run_id)), reaching_mlflow():
                run.begin()
            with run.ended_on_error():
                _train_all(planned, list(plans.values()), unfinished, run.run_id, on_progress, check_lock)
        table = make_table(planned, plans, columns)
        GuardedFolder(root).write_beside_edits(
            "study.json", (json.dumps(table, indent=2, ensure_ascii=False) + "\n").encode()
        )
        files = {
            "study.md": study_markdown(table),
            "study.csv": study_csv(table),
            "frontier.png": study_frontier_png(table),
            "report.html": study_page(root.name, table).html(),
        }
        for name, content in files.items():
            GuardedFolder(root).write_beside_edits(name, content)
        try:
            with reaching_mlflow():
                if not run.complete:
                    run.attach(root / name for name in files)
                    run.end("FINISHED")
        except RunError as error:
            logger.warning("The study is saved, but MLflow lacks its table. The same command sends it. %s", error)
    return StudyResult(str(root), table)


def _check_folder(root: Location) -> None:
    """A study's folder is known by its link to MLflow, or by the runs in it."""
    own = RunFolder(root)
    if own.identity.exists() or (root / "search.json").exists():
        raise InputError(f"output_dir={root} is the folder of a run or a search.")
    has_runs = root.is_folder() and any(
        "-seed" in each.name and RunFolder(each).identity.exists() for each in root.children()
    )
    if not (has_runs or Link.read(root)):
        refuse_strangers(root, [own.mlflow_link, own.log, *(root / name for name in _FILES)], "a study")


def _donor(plan: Plan, family: list[Plan]) -> RunFolder | None:
    """A finished run with the same weights, unless this one has checkpoints of its own to go on from."""
    if plan.folder.checkpoints.children():
        return None
    return next((other.folder for other in family if other is not plan and is_finished(other.folder)), None)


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
        families.setdefault(_training_key(plan), []).append(plan)
    pending = [family for family in families.values() if any(plan in unfinished for plan in family)]
    asked, cancelled, failures = planned.settings.concurrency, threading.Event(), []
    ended = [len(plans) - len(unfinished)]

    def watch(progress: Progress) -> None:
        if cancelled.is_set():
            raise _Cancelled

    def train_family(family: list[Plan], at_once: int) -> None:
        for plan in filter(unfinished.__contains__, family):
            try:
                run_plan(plan, watch, parent, at_once, _donor(plan, family))
                ended[0] += 1
            except NliDistError as error:
                logger.warning("%s failed, and the study goes on. %s", plan.folder.root.name, error)
                failures.append(f"{plan.folder.root.name}: {error}")
                return

    to_train = [plan for family in pending for plan in family if plan in unfinished and _donor(plan, family) is None]
    with ExitStack() as cluster:
        at_once = 1
        if to_train or not is_private():
            on_progress(Progress("starting Ray"))
            cpus = max(cpu_workers(plan.config) for plan in plans) * (1 if asked == "auto" else asked)
            cluster.enter_context(connect(RunFolder(planned.root).log, cpus))
            from nli_dist.cluster.board import Board
            from nli_dist.cluster.placement import fit_or_explain, runs_at_once

            on_progress(Progress("preparing the data"))
            for plan in to_train:  # one at a time, or several runs would fill the same cache entry
                prepare_on_ray(plan, fit_or_explain(plan.config))
            Board.of_this_job()  # before the runs' threads would each make one
            wanted = len(pending) if asked == "auto" else min(asked, len(pending))
            at_once = runs_at_once([plan.config for plan in unfinished], wanted, asked != "auto")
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


def _training_key(plan: Plan) -> str:
    """The same for runs that train the same weights, and differ only in what is chosen afterwards.

    `scale` counts, though a resume may change it: it sets the rounding and the dropout masks.
    """
    maths = {k: v for k, v in plan.config.flat().items() if not may_change(k) and k not in _CHOSEN_AFTER_TRAINING}
    inputs = {name: value for name, value in plan.fingerprints.items() if not name.startswith("test.")}
    return digest(maths, plan.config.scale.model_dump(mode="json"), inputs)
