"""Look up a score by a dotted path such as `dev.slices.genre.fiction`, and check such a path before scoring starts."""

from collections.abc import Mapping, Sequence
from itertools import cycle, islice
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.config.recipes import is_within
from nli_dist.data.rows import Rows
from nli_dist.errors import InputError, suggestion
from nli_dist.evaluation.debias import Logits
from nli_dist.evaluation.scored import Scored, scoring_alignment
from nli_dist.evaluation.scores import Accuracy, SetScores
from nli_dist.evaluation.tally import Tally
from nli_dist.io.readers.columns import SLICE
from nli_dist.text.stress import CHANGES, WORD_ORDER_PROBES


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


def score_at(sets: Mapping[Any, SetScores], path: str) -> float | None:
    """Return the score at a dotted path that starts with a set's name. A path to a set or a slice means its accuracy."""
    node: Any = {str(name): scores.model_dump() for name, scores in sets.items()}
    rest = path
    while rest:
        keys = list(node) if isinstance(node, Mapping) else []
        key = max((key for key in keys if is_within(rest, key)), key=len, default=None)
        if key is None:
            advice = f" {suggestion(rest.split('.')[0], keys)}" if keys else ""
            raise InputError(f"There is no score '{path}'.{advice}")
        node, rest = node[key], rest[len(key) + 1 :]
    score = node.get("accuracy", node) if isinstance(node, Mapping) else node
    if not isinstance(score, float | None):
        advice = f" {suggestion('', node)}" if isinstance(node, Mapping) else ""
        raise InputError(f"'{path}' is not one score.{advice}")
    return score
