"""Scores as the rows of a DataFrame."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nli_dist.evaluation.scores import Evaluation, SetScores, SuiteScores, SuiteSetScores

_OPTIONAL_SCORES = ("hard_accuracy", "robust_accuracy", "macro_f1", "worst_slice", "balanced_accuracy", "auroc")


def evaluation_records(result: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the rows for the result of `evaluate`, or for a run's metrics."""
    evaluation = Evaluation.model_validate(result)
    for name, scores in evaluation.sets.items():
        yield {"set": name, **set_record(scores)}
    for name, suite in evaluation.suites.items():
        yield from suite_records(name, suite)


def set_record(scores: SetScores) -> dict[str, Any]:
    others = {key: value for key in _OPTIONAL_SCORES if (value := getattr(scores, key)) is not None}
    return {
        "n": scores.n,
        "accuracy": scores.accuracy,
        **bounds(scores.interval),
        "commonest": scores.commonest,
        **others,
    }


def suite_records(name: str, suite: SuiteScores, **keys: Any) -> Iterator[dict[str, Any]]:
    """Yield a row for each set of a suite, and one for its mean. `keys` are added to each."""
    parts: list[tuple[str, SuiteScores | SuiteSetScores]] = [*suite.sets.items(), ("mean", suite)]
    for part, scores in parts:
        record = {"set": part, **keys, "suite": name, "n": scores.n, "balanced_accuracy": scores.balanced_accuracy}
        record |= bounds(scores.interval) | dict(scores.floors)
        if change := scores.difference:
            record |= difference_record(change.balanced_accuracy, change.interval, change.p_value)
        yield record


def difference_record(value: float, interval: Sequence[float], p_value: float) -> dict[str, float]:
    return {"difference": value, **bounds(interval, "difference"), "p_value": p_value}


def bounds(interval: Sequence[float], prefix: str = "interval") -> dict[str, float]:
    return {f"{prefix}_low": interval[0], f"{prefix}_high": interval[1]}
