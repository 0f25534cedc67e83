"""`nli-dist tune`."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from nli_dist.arguments.checksums import GuardedFolder
from nli_dist.commands.tune.plan import SearchPlan
from nli_dist.commands.tune.plots import parameter_plot, tradeoff_plot
from nli_dist.commands.tune.suggest import Trial
from nli_dist.commands.tune.tables import choice_notes, trial_table
from nli_dist.config.plain_yaml import to_yaml
from nli_dist.config.recipes import Overrides, Recipe
from nli_dist.config.schema import VALIDATION
from nli_dist.errors import RunError
from nli_dist.evaluation.scores import Evaluation
from nli_dist.inference.saved import CARD
from nli_dist.inference.scoring import score_sets
from nli_dist.inference.suites import score_suites
from nli_dist.io.lock import locked
from nli_dist.io.storage import Location
from nli_dist.plurals import counted
from nli_dist.progress import OnProgress, Progress, ignore
from nli_dist.reports.page import Heading, Page, Plot
from nli_dist.reports.results import Record, Result
from nli_dist.run.backends import connect_for
from nli_dist.run.callbacks import ShowProgress, page_of
from nli_dist.run.checks import check_before_training
from nli_dist.run.execute import is_finished
from nli_dist.run.reuse import with_model
from nli_dist.run.searches import Search, trial_folder
from nli_dist.run.settings import read_values
from nli_dist.tracking.client import translate_mlflow_errors
from nli_dist.tracking.registration import register
from nli_dist.tracking.runs import MlflowCallback, TrackedRun, final_scores

logger = logging.getLogger("nli_dist")

_PARAMETER_PLOT, _TRADEOFF_PLOT = "plots/parameters.png", "plots/tradeoff.png"
_PLOTS = {_PARAMETER_PLOT: "The score against each parameter", _TRADEOFF_PLOT: "Ordinary against hard accuracy"}


@dataclass(frozen=True)
class TuneResult(Result):
    """The result of `tune`. A notebook displays its trials and plots, and its DataFrame has a row for each trial."""

    output_dir: str
    trials: list[dict[str, Any]]
    """The content of `trials.json`."""
    best_trial: int
    metrics: dict[str, Any]
    """The best trial's `metrics.json`, with its test scores."""
    mlflow_run_id: str
    registered_version: int | None = None
    within_noise: tuple[int, ...] = ()
    """The other trials whose score is inside the 95% interval of the best one's. The search cannot tell these apart."""

    def _page(self) -> Page:
        root = Location.of(self.output_dir)
        plots = [
            Plot((root / name).read(), text, "image/png") for name, text in _PLOTS.items() if (root / name).exists()
        ]
        best = page_of(trial_folder(root, self.best_trial), self.metrics).blocks
        folded = [block._replace(level=block.level + 1) if isinstance(block, Heading) else block for block in best]
        blocks = [trial_table(self), *choice_notes(self), *plots, Heading("The best trial's report"), *folded]
        return Page(f"Search: {root.name}", blocks)

    def _records(self) -> Iterator[Record]:
        for trial in self.trials:
            outcome = {key: trial[key] for key in ("score", "accuracy", "hard_accuracy", "steps", "error")}
            yield {"trial": trial["number"], "status": trial["status"], **trial["params"], **outcome}


def tune(recipe: Recipe = None, overrides: Overrides = (), *, on_progress: OnProgress = ignore) -> TuneResult:
    """Search for the best settings. The same call again resumes the search, or returns its result if it has finished.

    Args:
        recipe: The path of a YAML file, or a mapping, with a `tune` section. See `docs/search.md`.
        overrides: Settings that replace the recipe's, as in `train`.
        on_progress: It is called with a `Progress` twice a second, with a part for each trial that is going.

    Example:
        >>> result = nli_dist.tune("recipe.yaml", {"tune.space": {"train.lr": {"loguniform": [1e-5, 1e-4]}}})
        >>> result.trials[result.best_trial]["params"]
    """
    search = Search.check(read_values("tune", recipe, overrides))
    on_progress(Progress("reading the data"))
    plan, folder = SearchPlan.of(search), search.folder
    mlflow = plan.reference_plan.config.mlflow
    with locked(folder.root) as check_lock:
        plan.check_folder()
        run, stored = TrackedRun(folder.root, mlflow.experiment), folder.root / "trials.json"
        trials = stored.read_stored(list[Trial]) if stored.exists() else []
        if is_finished(folder) and len(trials) >= search.settings.budget:
            logger.info("%s has already finished.", search.values["output_dir"])
        else:
            check_before_training(plan.reference_plan)
            plan.record()
            with run.needed_if_new():
                run.begin()
                run.describe(plan.shared_params(), {"tune.trials": search.settings.budget})
            folder.metrics.delete()
            with run.ended_on_error():
                _search(plan, trials, run.run_id, on_progress, check_lock)
        best, version = _best(trials), None
        best_plan = plan.with_tests(best.params)
        if not run.complete or mlflow.register_as:
            on_progress(Progress("sending the search to MLflow"))
            _send(run, plan, trials)
        if mlflow.register_as:
            version = register(mlflow.register_as, folder, run, best_plan.config, best_plan.fingerprints)
        entries = [trial.model_dump() for trial in trials]
        ties = within_noise(trials, best, folder.metrics.read_stored(Evaluation), search.settings.objective)
        return TuneResult(str(folder.root), entries, best.number, folder.metrics.read_json(), run.run_id, version, ties)


def within_noise(trials: list[Trial], best: Trial, evaluation: Evaluation, objective: str) -> tuple[int, ...]:
    """The numbers of the other trials that score about as well as the best one, whose `evaluation` this is."""
    if objective == "suite":
        least = evaluation.suites[VALIDATION].interval[0]
    else:
        least = (best.score or 0) - evaluation.sets[VALIDATION].margin(objective)
    return tuple(each.number for each in trials if each is not best and each.score is not None and each.score >= least)


def _search(
    plan: SearchPlan, trials: list[Trial], parent: str, on_progress: OnProgress, check_lock: Callable[[], None]
) -> None:
    search = plan.search
    settings, folder = search.settings, search.folder
    if all(trial.status == "failed" for trial in trials):  # nothing was learned, and the cause may be gone
        for trial in trials:
            trial.status, trial.error = "running", None
    ended = [trial for trial in trials if trial.status != "running"]
    if trials:
        logger.info(
            "Resuming %s: %s ended.", search.values["output_dir"], counted(len(ended), "trial has", "trials have")
        )
    examples, show = [search.trial_config(params) for params in search.examples()], ShowProgress(on_progress)
    with connect_for(examples, folder.log, show, 1 if settings.concurrency == "auto" else settings.concurrency):
        # This imports Ray, which `connect` has to configure first.
        from nli_dist.commands.tune.trials import run_trials

        if left := max(settings.budget, len(trials)) - len(ended):
            run_trials(plan, trials, left, parent, on_progress, check_lock)
        on_progress(Progress("scoring the best trial"))
        _conclude(plan, trials)


def _best(trials: list[Trial]) -> Trial:
    """Among the trials that ran to their end, if any did."""
    scored = [trial for trial in trials if trial.score is not None]
    if not scored:
        raise RunError(f"Every trial failed. The first: {trials[0].error}")
    return max(scored, key=lambda trial: (trial.status == "finished", trial.score))


def _conclude(planned: SearchPlan, trials: list[Trial]) -> None:
    """Only now, with the choice made, does a model see the test sets."""
    search, best = planned.search, _best(trials)
    folder, own, plan = search.folder, search.trial_folder(best.number), planned.with_tests(best.params)
    if not is_finished(own):
        raise RunError(
            f"The best trial, in {own.root}, has lost its model. `nli-dist train` on its config.yaml says what to do."
        )
    folder.model.delete()
    own.model.copy_to(folder.model, last=CARD)
    folder.copy_dynamics(own)
    metrics = own.metrics.read_json()
    for notice in metrics.get("notices", []):
        logger.warning("%s", notice)
    if plan.sets.tests:
        work = partial(score_sets, sets=plan.sets.tests, stress_rows=plan.config.data.stress_rows)
        metrics["sets"] |= {
            name: each.model_dump() for name, each in with_model(folder.model, plan.config, work).items()
        }
    if plan.sets.test_suites:
        suites = with_model(folder.model, plan.config, partial(score_suites, suites=plan.sets.test_suites))
        metrics["suites"] = metrics.get("suites", {}) | {name: each.model_dump() for name, each in suites.items()}
    entries = [trial.model_dump() for trial in trials]
    files = {
        _PARAMETER_PLOT: parameter_plot(entries, best.number, search.settings),
        _TRADEOFF_PLOT: tradeoff_plot(entries, best.number),
        "best.yaml": to_yaml(plan.config.model_dump(mode="json") | {"output_dir": None}).encode(),
    }
    for name, content in files.items():
        GuardedFolder(folder.root).write_unless_edited(name, content)
    folder.metrics.write_json(metrics | {"trial": best.number}, durable=True)


def _send(run: TrackedRun, plan: SearchPlan, trials: list[Trial]) -> None:
    search = plan.search
    best, root = _best(trials), search.folder.root
    try:
        with translate_mlflow_errors():
            run.describe(
                plan.shared_params(),
                {"best.trial": best.number, **{f"best.{k}": v for k, v in best.params.items()}},
            )
            for trial in trials:  # those that ended while MLflow was down
                if trial.score is not None and not TrackedRun(search.trial_folder(trial.number).root, "").complete:
                    own = plan.trial(trial.number, trial.params)
                    if not MlflowCallback(own.folder, own.config, own.fingerprints, run.run_id).finish():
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
