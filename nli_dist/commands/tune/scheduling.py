"""Run a search's trials on Ray Tune. Each trial launches a Ray Train run of its own.

Tune never stops a trial itself: a killed trial would keep its workers' placement group. When ASHA says stop, the
trial is told through its folder, and it ends as early stopping does, with its workers given back.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Protocol

from ray import tune
from ray.tune.schedulers import AsyncHyperBandScheduler, TrialScheduler
from ray.tune.search import ConcurrencyLimiter, Searcher

from nli_dist.config.search import TuneSection
from nli_dist.environment import environment
from nli_dist.errors import NliDistError
from nli_dist.runtime.launch import launch
from nli_dist.runtime.placement import Placement, node_resources
from nli_dist.storage import Location
from nli_dist.training.prepared import PreparedRun

_TRIAL_DRIVER_BYTES = 2e9  # and no CPU, so that drivers can never hold the cores that their workers wait for
_QUIET = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}


@dataclass(frozen=True, repr=False)
class Assignment:
    number: int
    run: PreparedRun
    placement: Placement
    concurrency: int
    objective: str

    def __repr__(self) -> str:
        return str(self.number)


class Source(Protocol):
    """The driver's side of a search."""

    def next(self) -> Assignment | None:
        """The next trial to run, or None when the budget is spent."""

    def ended(self, number: int, error: str | None) -> None: ...

    def tick(self) -> None:
        """Called several times a second."""


def run_search(
    source: Source, settings: TuneSection, concurrency: int, curves: Iterable[Sequence[float]], scratch: Location
) -> None:
    """`curves` are the evaluations of the trials that ended before a resume, for ASHA to compare new ones with."""
    tuner = tune.Tuner(
        tune.with_resources(
            _trial, {"memory": min(_TRIAL_DRIVER_BYTES, max(node["memory"] for node in node_resources()) // 2)}
        ),
        tune_config=tune.TuneConfig(
            search_alg=ConcurrencyLimiter(_Searcher(source), concurrency),
            scheduler=_CooperativeAsha(settings, curves) if settings.scheduler == "asha" else None,
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="tune",
            storage_path=scratch.path,
            storage_filesystem=scratch.filesystem,
            verbose=0,
            callbacks=[_Ticks(source)],
        ),
    )
    with environment(_QUIET | {"TUNE_MAX_PENDING_TRIALS_PG": str(concurrency)}):
        tuner.fit()


def _trial(config: dict[str, Assignment]) -> None:
    assignment, reported = config["trial"], 0

    def watch(placement: Placement) -> None:
        nonlocal reported
        for record in assignment.run.folder.evaluations.read()[reported:]:
            reported += 1
            tune.report({"evaluation": reported, "step": record["step"], "score": record[assignment.objective]})

    try:
        launch(assignment.run, assignment.placement, watch, assignment.concurrency)
        watch(assignment.placement)
        tune.report({"failure": ""})
    except NliDistError as error:
        tune.report({"failure": str(error)})


class _Unsaved:
    """Tune pickles its own state, which is never restored: a search resumes from `trials.json`."""

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_source"}


class _Searcher(_Unsaved, Searcher):
    def __init__(self, source: Source) -> None:
        super().__init__(metric="score", mode="max")
        self._source = source
        self._numbers: dict[str, int] = {}

    def suggest(self, trial_id: str) -> Any:
        assignment = self._source.next()
        if assignment is None:
            return Searcher.FINISHED
        self._numbers[trial_id] = assignment.number
        return {"trial": assignment}

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        failure = (result or {}).get("failure", "The trial's driver failed. The search's logs/ray.log says why.")
        self._source.ended(self._numbers.pop(trial_id), failure or None)

    def save(self, checkpoint_path: str) -> None:
        pass


class _Ticks(_Unsaved, tune.Callback):
    def __init__(self, source: Source) -> None:
        self._source = source

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._source.tick()


class _CooperativeAsha(AsyncHyperBandScheduler):
    def __init__(self, settings: TuneSection, curves: Iterable[Sequence[float]]) -> None:
        super().__init__(
            time_attr="evaluation",
            metric="score",
            mode="max",
            max_t=10**6,
            grace_period=settings.grace_evaluations,
            reduction_factor=settings.reduction_factor,
            stop_last_trials=False,
        )
        for number, curve in enumerate(curves):
            earlier = SimpleNamespace(trial_id=f"earlier-{number}")
            self.on_trial_add(None, earlier)
            for evaluation, score in enumerate(curve, 1):
                super().on_trial_result(None, earlier, {"evaluation": evaluation, "score": score})

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        if "step" in result:
            stop = super().on_trial_result(tune_controller, trial, result) == TrialScheduler.STOP
            trial.config["trial"].run.folder.verdict.write_json({"step": result["step"], "stop": stop})
        return TrialScheduler.CONTINUE
