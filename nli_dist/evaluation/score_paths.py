"""Look up a score by a dotted path such as `dev.slices.genre.fiction`, and check such a path before scoring starts."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from nli_dist.config.recipes import is_within
from nli_dist.data.rows import Rows
from nli_dist.data.suites import Suite
from nli_dist.errors import InputError, suggestion
from nli_dist.evaluation.debias import Logits
from nli_dist.evaluation.scored import Scored, scoring_alignment
from nli_dist.evaluation.scores import Accuracy, SetScores, SuiteScores
from nli_dist.evaluation.suites import SetAnswers, suite_scores
from nli_dist.evaluation.tally import Tally
from nli_dist.io.readers.columns import SLICE
from nli_dist.text.stress import CHANGES, WORD_ORDER_PROBES

Scores = Mapping[Any, SetScores | SuiteScores]
"""The scores of sets and suites, by the names that `by_path` gives them."""
OfSet = TypeVar("OfSet")
OfSuite = TypeVar("OfSuite")

_MAIN_SCORES = ("accuracy", "mean", "balanced_accuracy")


def by_path(sets: Mapping[Any, OfSet], suites: Mapping[str, OfSuite]) -> dict[str, OfSet | OfSuite]:
    """Return sets and suites by the start of their paths. A suite is `suites.NAME`, and `NAME` if no set has that name."""
    in_full = {f"suites.{name}": each for name, each in suites.items()}
    return {**suites, **in_full, **{str(name): each for name, each in sets.items()}}


def dummy_scores(labels: Sequence[str], rows: Rows, *, stress: bool = False) -> SetScores:
    """Return dummy scores that have every path that a model with these labels would have on the set."""
    columns = {"label": set(rows.label_counts)}
    if names := [name for name in rows.shards.read(0).column_names if name.startswith(SLICE)]:
        for index in range(len(rows.shards.sizes)):
            for name, values in rows.shards.read(index, names).to_pydict().items():
                columns.setdefault(name, set()).update(values)
    size = max(map(len, columns.values()))
    made_up = {name: list(islice(cycle(values), size)) for name, values in columns.items()}
    table = pa.table(made_up | {"premise": ["a"] * size, "hypothesis": ["b"] * size})
    tally = Tally(scoring_alignment(labels, rows.label_counts))
    logits = Logits(np.zeros((size, len(labels))))
    tally.add(Scored(table, logits, np.exp(logits.plain) / len(labels), tally.alignment, hard=np.ones(size, bool)))
    scores = tally.scores()
    if stress:
        scores.stress = dict.fromkeys([*CHANGES, *WORD_ORDER_PROBES], Accuracy(n=size, accuracy=0.0))
    return scores


def dummy_suite_scores(suite: Suite) -> SuiteScores:
    """Return dummy scores that have every path that a model would have on the suite."""
    both = np.array([True, False])
    answers = SetAnswers(np.arange(2, dtype=np.uint64), both, both, np.zeros(2), both, both)
    return suite_scores(suite, dict.fromkeys(suite, answers))


def score_at(scores: Scores, path: str) -> float | None:
    """Return the score at a dotted path that starts with the name of a set or a suite.

    A path to a set or a slice means its accuracy, one to a suite its mean, and one to a suite's set its balanced accuracy.
    """
    node = _nodes_along(scores, path)[-1]
    score = next((node[key] for key in _MAIN_SCORES if key in node), node) if isinstance(node, Mapping) else node
    if not isinstance(score, float | None):
        advice = f" {suggestion('', node)}" if isinstance(node, Mapping) else ""
        raise InputError(f"'{path}' is not one score.{advice}")
    return score


def floors_at(scores: Scores, path: str) -> dict[str, float] | None:
    """Return the floors of the score at a path, if it is the mean of a suite or the balanced accuracy of one of its sets."""
    *_, parent, node = _nodes_along(scores, path)
    return (node if isinstance(node, Mapping) else parent).get("floors")


def _nodes_along(scores: Scores, path: str) -> list[Any]:
    """Return each mapping that a path leads through, and last the value that it ends at."""
    nodes: list[Any] = [{str(name): _as_json(each) for name, each in scores.items()}]
    rest = path
    while rest:
        keys = list(nodes[-1]) if isinstance(nodes[-1], Mapping) else []
        key = max((key for key in keys if is_within(rest, key)), key=len, default=None)
        if key is None:
            advice = f" {suggestion(rest.split('.')[0], keys)}" if keys else ""
            raise InputError(f"There is no score '{path}'.{advice}")
        nodes.append(nodes[-1][key])
        rest = rest[len(key) + 1 :]
    return nodes


def _as_json(scores: SetScores | SuiteScores) -> dict[str, Any]:
    """Return scores as plain values. A suite's sets can also be reached without the key `sets`."""
    values = scores.model_dump()
    if isinstance(scores, SetScores):
        return values
    return {name: each for name, each in values["sets"].items() if name not in _MAIN_SCORES} | values
