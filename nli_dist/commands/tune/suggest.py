"""The record of a search's trials, and the choice of the next trial's values with Optuna."""

from collections.abc import Sequence
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import BaseModel

from nli_dist.config.search import Dimension, TuneSection

_RANDOM_TRIALS = 4


class Trial(BaseModel):
    """An entry of `trials.json`."""

    number: int
    params: dict[str, Any]
    status: Literal["running", "finished", "stopped", "failed"] = "running"
    score: float | None = None
    accuracy: float | None = None
    hard_accuracy: float | None = None
    steps: int | None = None
    debias: dict[str, Any] | None = None
    error: str | None = None


def suggest(settings: TuneSection, trials: Sequence[Trial]) -> dict[str, Any]:
    """Return the next trial's values. They depend only on the trials so far, so a resumed search needs no other state."""
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    seed = (settings.seed * 1_000_003 + len(trials)) % 2**32
    sampler = (
        optuna.samplers.RandomSampler(seed)
        if settings.search == "random"
        else optuna.samplers.TPESampler(seed=seed, n_startup_trials=_RANDOM_TRIALS)
    )
    study = optuna.create_study(direction="maximize", sampler=sampler)
    sampled = {key: dimension for key, dimension in settings.space.items() if not dimension.grid}
    distributions = {key: _distribution(dimension) for key, dimension in sampled.items()}
    scores = [trial.score for trial in trials if trial.score is not None]
    for trial in trials:
        if scores and trial.status != "running":  # A failed trial counts as the worst score.
            params = {
                key: dim.choice.index(trial.params[key]) if dim.choice else trial.params[key]
                for key, dim in sampled.items()
            }
            value = min(scores) if trial.score is None else trial.score
            study.add_trial(optuna.trial.create_trial(params=params, distributions=distributions, value=value))
    drawn = study.ask(distributions).params
    values = {key: dim.choice[drawn[key]] if dim.choice else drawn[key] for key, dim in sampled.items()}
    values |= settings.grid[len(trials) % len(settings.grid)]
    return {key: values[key] for key in settings.space}


def _distribution(dimension: Dimension) -> BaseDistribution:
    if dimension.uniform:
        return FloatDistribution(*dimension.uniform)
    if dimension.loguniform:
        return FloatDistribution(*dimension.loguniform, log=True)
    if dimension.integer:
        return IntDistribution(*dimension.integer)
    return CategoricalDistribution(
        range(len(dimension.choice or ()))
    )  # Optuna gets indices, since a choice may be a dict.
