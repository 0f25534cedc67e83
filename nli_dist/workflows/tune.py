"""`nli-dist tune`."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from nli_dist.config.plain_yaml import to_yaml
from nli_dist.config.recipes import Overrides, Recipe
from nli_dist.errors import RunError
from nli_dist.inference.saved import CARD
from nli_dist.inference.scoring import score_saved
from nli_dist.reports.search import parameter_plot, tradeoff_plot
from nli_dist.runtime.cluster import connect
from nli_dist.runtime.lock import locked
from nli_dist.runtime.suggest import Trial
from nli_dist.tracking.client import reaching_mlflow
from nli_dist.tracking.publishing import register
from nli_dist.tracking.runs import Mirror, TrackedRun, final_scores
from nli_dist.training.folder import read_if_there
from nli_dist.workflows.planning import Plan, warn_of_long_warmup
from nli_dist.workflows.progress import OnProgress, Progress, ignore
from nli_dist.workflows.search_plan import (
    Search,
    check_same_search,
    plan_search,
    read_search,
    record_search,
    search_params,
)
from nli_dist.workflows.train import cpu_workers

logger = logging.getLogger("nli_dist")


@dataclass(frozen=True)
class TuneResult:
    output_dir: str
    trials: list[dict[str, Any]]
    """The content of `trials.json`."""
    best_trial: int
    metrics: dict[str, Any]
    """The best trial's `metrics.json`, with its test scores."""
    mlflow_run_id: str
    registered_version: int | None = None


def tune(recipe: Recipe = None, overrides: Overrides = (), *, on_progress: OnProgress = ignore) -> TuneResult:
    """Run a search, resume it, or return its result if it has finished. The arguments are those of `train`."""
    search = read_search(recipe, overrides)
    on_progress(Progress("reading the data"))
    plan, folder = plan_search(search), search.folder
    with locked(folder.root) as check_lock:
        check_same_search(search, plan)
        run = TrackedRun(folder.root, plan.config.mlflow.experiment)
        trials = [Trial.model_validate(entry) for entry in read_if_there(folder.root / "trials.json") or []]
        if folder.metrics.exists() and len(trials) >= search.settings.budget:
            logger.info("%s has already finished.", search.values["output_dir"])
        else:
            warn_of_long_warmup(plan)
            record_search(search, plan)
            _begin(run, search, plan)
            folder.metrics.delete()
            with run.ended_on_error():
                _search(search, plan, trials, run.run_id, on_progress, check_lock)
        best, version = _best(trials), None
        best_plan = search.plan_with_tests(best.params)
        if not run.complete or plan.config.mlflow.register_as:
            on_progress(Progress("sending the search to MLflow"))
            _send(run, search, plan, trials)
        if name := plan.config.mlflow.register_as:
            version = register(name, folder, run, best_plan.config, best_plan.fingerprints)
        entries = [trial.model_dump() for trial in trials]
        return TuneResult(str(folder.root), entries, best.number, folder.metrics.read_json(), run.run_id, version)


def _begin(run: TrackedRun, search: Search, plan: Plan) -> None:
    """As for one run, a new search needs MLflow, and a resumed one goes on without it."""
    with suppress(*[RunError] * bool(run.run_id)), reaching_mlflow():
        run.begin()
        run.describe(search_params(search, plan), {"tune.trials": search.settings.budget})


def _search(
    search: Search,
    plan: Plan,
    trials: list[Trial],
    parent: str,
    on_progress: OnProgress,
    check_lock: Callable[[], None],
) -> None:
    settings, folder = search.settings, search.folder
    if all(trial.status == "failed" for trial in trials):  # nothing was learned, and the cause may be gone
        for trial in trials:
            trial.status, trial.error = "running", None
    ended = [trial for trial in trials if trial.status != "running"]
    if trials:
        logger.info("Resuming %s: %d trials have ended.", search.values["output_dir"], len(ended))
    most = max(cpu_workers(search.trial_config(params)) for params in search.examples())
    on_progress(Progress("starting Ray"))
    with connect(folder.log, most * (1 if settings.concurrency == "auto" else settings.concurrency)):
        from nli_dist.runtime.placement import fit_or_explain, runs_at_once
        from nli_dist.runtime.tuning import run_search
        from nli_dist.workflows.preparing import prepare_job
        from nli_dist.workflows.trials import Trials

        left = max(settings.budget, len(trials)) - len(ended)
        if left:
            on_progress(Progress("preparing the data"))
            prepare_job(replace(plan, folder=folder), fit_or_explain(plan.config))
            wanted = left if settings.concurrency == "auto" else min(left, settings.concurrency)
            concurrency = min(
                runs_at_once(search.trial_config(params), wanted, settings.concurrency != "auto")
                for params in search.examples()
            )
            curves = [
                [record[settings.objective] for record in search.trial_folder(t.number).evaluations.read()]
                for t in ended
            ]
            with Trials(search, trials, concurrency, parent, on_progress, check_lock) as source:
                run_search(source, settings, concurrency, curves, folder.live)
        on_progress(Progress("scoring the best trial"))
        _conclude(search, trials)
    folder.live.delete()


def _best(trials: list[Trial]) -> Trial:
    """Among the trials that ran to their end, if any did."""
    scored = [trial for trial in trials if trial.score is not None]
    if not scored:
        raise RunError(f"Every trial failed. The first: {trials[0].error}")
    return max(scored, key=lambda trial: (trial.status == "finished", trial.score))


def _conclude(search: Search, trials: list[Trial]) -> None:
    """Only now, with the choice made, does a model see the test sets."""
    from nli_dist.runtime.passes import map_shards
    from nli_dist.runtime.placement import fit_or_explain

    best, folder = _best(trials), search.folder
    own, plan = search.trial_folder(best.number), search.plan_with_tests(best.params)
    folder.model.delete()
    own.model.copy_to(folder.model, last=CARD)
    metrics = own.metrics.read_json()
    for name, rows in plan.tests.items():
        placement = fit_or_explain(plan.config)  # on the cluster, since the driver may have no GPU
        work = partial(score_saved, folder.model, rows, plan.config.data.stress_rows, placement.threads)
        (scores,) = map_shards(lambda _, work=work: work(), 1, gpus=int(placement.use_gpu))  # type: ignore[misc]
        metrics["sets"][name] = scores.model_dump()
    entries = [trial.model_dump() for trial in trials]
    (folder.root / "plots" / "parameters.png").write(parameter_plot(entries, best.number, search.settings))
    (folder.root / "plots" / "tradeoff.png").write(tradeoff_plot(entries, best.number))
    (folder.root / "best.yaml").write(to_yaml(plan.config.model_dump(mode="json") | {"output_dir": None}).encode())
    folder.metrics.write_json(metrics | {"trial": best.number}, durable=True)


def _send(run: TrackedRun, search: Search, plan: Plan, trials: list[Trial]) -> None:
    best, root = _best(trials), search.folder.root
    try:
        with reaching_mlflow():
            run.describe(
                search_params(search, plan),
                {"best.trial": best.number, **{f"best.{k}": v for k, v in best.params.items()}},
            )
            for trial in trials:  # those that ended while MLflow was down
                if trial.score is not None and not TrackedRun(search.trial_folder(trial.number).root, "").complete:
                    own = search.plan_trial(trial.number, trial.params)
                    if not Mirror(own.folder, own.config, own.fingerprints, run.run_id).finish():
                        return
            run.log_changed(final_scores(search.folder.metrics.read_json()), len(trials))
            run.attach(
                [
                    search.folder.config,
                    search.folder.metrics,
                    root / "best.yaml",
                    root / "trials.json",
                    *(root / "plots").children(),
                ]
            )
            run.end("FINISHED")
    except RunError as error:
        logger.warning("The search is saved, but MLflow lacks part of it. The same command sends the rest. %s", error)
