"""`nli-dist study`."""

import json
import logging
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from nli_dist.arguments.checksums import GuardedFolder
from nli_dist.cluster.connection import is_private
from nli_dist.commands.study.page import study_csv, study_frontier_png, study_markdown, study_page, study_records
from nli_dist.commands.study.table import choose_columns, make_table
from nli_dist.config.recipes import Overrides, Recipe
from nli_dist.errors import InputError, NliDistError, RunError
from nli_dist.io.cache import digest
from nli_dist.io.lock import locked
from nli_dist.io.storage import Location
from nli_dist.progress import OnProgress, Progress, ignore, time_left
from nli_dist.reports.page import Page
from nli_dist.reports.results import Record, Result
from nli_dist.run.backends import connect_for, open_backend, runs_locally
from nli_dist.run.callbacks import ShowProgress
from nli_dist.run.events import Event, RunFailed
from nli_dist.run.execute import is_finished, prepare_run
from nli_dist.run.fingerprints import TEST_DATA
from nli_dist.run.folder import RunFolder, refuse_foreign_files
from nli_dist.run.identity import may_change
from nli_dist.run.plan import Plan
from nli_dist.run.planning import plan_together
from nli_dist.run.settings import read_values
from nli_dist.run.studies import Study
from nli_dist.run.tracked import train_tracked, warn_of_other_precision
from nli_dist.tracking.client import translate_mlflow_errors
from nli_dist.tracking.runs import MlflowLink, TrackedRun

logger = logging.getLogger("nli_dist")

_CHOSEN_AFTER_TRAINING = ("debias.rule", "debias.strength", "debias.budget", "debias.calibrate")
_FILES = ("study.json", "study.md", "study.csv", "frontier.png", "report.html")


@dataclass(frozen=True)
class StudyResult(Result):
    """The result of `study`. A notebook displays it as the report, and its DataFrame has the rows of `study.csv`."""

    output_dir: str
    table: dict[str, Any]
    """The content of `study.json`."""

    def _page(self) -> Page:
        return study_page(Location.of(self.output_dir).name, self.table)

    def _records(self) -> Iterator[Record]:
        return study_records(self.table)


class _Cancelled(BaseException):
    pass


def study(recipe: Recipe = None, overrides: Overrides = (), *, on_progress: OnProgress = ignore) -> StudyResult:
    """Train every variant of a recipe with every seed, and make one table. The same call again resumes the study.

    Args:
        recipe: The path of a YAML file, or a mapping, with a `study` section. See `docs/studies.md`.
        overrides: Settings that replace the recipe's, as in `train`.
        on_progress: It is called with a `Progress` twice a second, with a part for each run that is going.

    Example:
        >>> table = nli_dist.study("jobs/study-reference.yaml", {"study.seeds": [0, 1]}).table
    """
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
            with run.needed_if_new():
                run.begin()
            with run.ended_on_error():
                _train_all(planned, list(plans.values()), unfinished, run.run_id, on_progress, check_lock)
        table = make_table(planned, plans, columns)
        GuardedFolder(root).write_unless_edited(
            "study.json", (json.dumps(table, indent=2, ensure_ascii=False) + "\n").encode()
        )
        files = {
            "study.md": study_markdown(table),
            "study.csv": study_csv(table),
            "frontier.png": study_frontier_png(table),
            "report.html": study_page(root.name, table).html(),
        }
        for name, content in files.items():
            GuardedFolder(root).write_unless_edited(name, content)
        try:
            with translate_mlflow_errors():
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
    if not (has_runs or MlflowLink.read(root)):
        refuse_foreign_files(root, [own.mlflow_link, own.log, *(root / name for name in _FILES)], "a study")


def _source_run(plan: Plan, family: list[Plan]) -> RunFolder | None:
    """A finished run with the same weights, unless this one has checkpoints of its own to go on from."""
    if plan.folder.checkpoints.children():
        return None
    return next((other.folder for other in family if other is not plan and is_finished(other.folder)), None)


def _train_all(
    planned: Study,
    plans: list[Plan],
    unfinished: list[Plan],
    parent_run_id: str,
    on_progress: OnProgress,
    check_lock: Callable[[], None],
) -> None:
    """Train the unfinished runs. Runs with the same weights form a family, of which only one is trained."""
    families: dict[str, list[Plan]] = {}
    for plan in plans:
        families.setdefault(_training_key(plan), []).append(plan)
    pending = [family for family in families.values() if any(plan in unfinished for plan in family)]
    to_train = [
        plan for family in pending for plan in family if plan in unfinished and _source_run(plan, family) is None
    ]
    cancelled, failures, ended = threading.Event(), [], [plan for plan in plans if plan not in unfinished]
    latest: dict[str, Progress] = {}
    began: dict[int, float] = {}  # Time is measured by family, since all but one of a family's runs are only scored.
    durations: list[float] = []

    def stop_if_cancelled(event: Event) -> None:
        if cancelled.is_set() and not isinstance(event, RunFailed):
            raise _Cancelled

    def train_family(family: list[Plan], at_once: int) -> None:
        for plan in filter(unfinished.__contains__, family):
            name = plan.folder.root.name
            try:
                train_tracked(
                    plan,
                    partial(latest.__setitem__, name),
                    backend=partial(open_backend, concurrent_runs=at_once),
                    callbacks=(stop_if_cancelled,),
                    parent_run_id=parent_run_id,
                    source_run=_source_run(plan, family),
                )
                ended.append(plan)
            except NliDistError as error:
                logger.warning("%s failed, and the study goes on. %s", name, error)
                failures.append(f"{name}: {error}")
                return
            finally:
                latest.pop(name, None)

    def timed(number: int, at_once: int) -> None:
        began[number] = time.monotonic()
        try:
            train_family(pending[number], at_once)
        finally:
            durations.append(time.monotonic() - began.pop(number))

    with (
        _sharing_a_cluster(planned, to_train, len(pending), on_progress) as at_once,
        ThreadPoolExecutor(at_once) as pool,
    ):
        try:
            futures = [pool.submit(timed, number, at_once) for number in range(len(pending))]
            while wait(futures, timeout=0.5).not_done:
                check_lock()
                parts = tuple(f"{name}: {progress}" for name, progress in latest.copy().items())
                ages = [time.monotonic() - start for start in began.copy().values()]
                left = time_left(durations.copy(), ages, len(pending) - len(durations), at_once)
                activity = f"training, {at_once} at a time"
                on_progress(Progress(activity, len(ended), len(plans), parts=parts, seconds_left=left))
            for future in futures:
                future.result()
        finally:
            cancelled.set()
            pool.shutdown(cancel_futures=True)
    if failures:
        raise RunError(f"{len(failures)} of the study's runs failed; the same command tries them again. {failures[0]}")


@contextmanager
def _sharing_a_cluster(planned: Study, to_train: list[Plan], families: int, on_progress: OnProgress) -> Iterator[int]:
    """Connect to Ray and prepare the runs' data, if the study needs a cluster. Yield how many runs to train at once."""
    asked, configs = planned.settings.concurrency, [plan.config for plan in to_train]
    wants_several = asked not in ("auto", 1) and any(config.scale.backend != "local" for config in configs)
    if is_private() and not wants_several and all(map(runs_locally, configs)):
        yield 1
        return
    configs, show = configs or list(planned.configs().values()), ShowProgress(on_progress)
    with connect_for(configs, RunFolder(planned.root).log, show, 1 if asked == "auto" else asked):
        from nli_dist.cluster.placement import runs_at_once  # Ray is imported only after `connect` has configured it

        for plan in to_train:  # one at a time, or several runs would fill the same cache entry
            with open_backend(plan.config, plan.folder.log, show, concurrent_runs=1) as backend:
                prepare_run(plan, backend, show)
        yield runs_at_once(configs, families if asked == "auto" else min(asked, families), asked != "auto")


def _training_key(plan: Plan) -> str:
    """The same for runs that train the same weights, and differ only in what is chosen afterwards.

    `scale` counts, though a resume may change it: it sets the rounding and the dropout masks.
    """
    maths = {k: v for k, v in plan.config.flat().items() if not may_change(k) and k not in _CHOSEN_AFTER_TRAINING}
    inputs = {name: value for name, value in plan.fingerprints.items() if not name.startswith(TEST_DATA)}
    return digest(maths, plan.config.scale.model_dump(mode="json"), inputs)
