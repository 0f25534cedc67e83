"""The column `expert`, with shortcut experts' log-probabilities. Losses use it, and it picks the hard validation rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.data.rows import Rows
from nli_dist.data.stages import shallow
from nli_dist.data.stages.workspace import Compute, Workspace
from nli_dist.io.cache import Shards
from nli_dist.models.expert_cache import Predictions, Predictor, fit_folds, out_of_fold_predictor
from nli_dist.models.experts import FEATURES


def _linear(kind: str, workspace: Workspace, rows: Rows) -> Predictions:
    seed = workspace.config.data.seed
    folder = fit_folds(
        kind,
        rows,
        workspace.labels,
        seed,
        workspace.cache,
        workspace.rules.words_version,
        groups=workspace.groups,
        by_text=not workspace.rules.respects_groups,
    )
    return Predictions((folder.name,), partial(out_of_fold_predictor, kind, folder, seed))


EXPERTS: dict[str, Callable[[Workspace, Rows], Predictions]] = {
    **{kind: partial(_linear, kind) for kind in FEATURES},
    "shallow": shallow.fit,
}
"""The choices for `method.expert`. Each is fitted on the training rows, and predicts a row with a model that never saw it."""


def out_of_fold(workspace: Workspace, rows: Rows) -> Shards:
    """Return the column `expert` of the training rows, from the experts that the method names."""
    return predicted(workspace, rows, [EXPERTS[kind](workspace, rows) for kind in workspace.experts])


def predicted(workspace: Workspace, rows: Rows, experts: Sequence[Predictions]) -> Shards:
    """Return the column `expert` for these rows. It holds the logarithm of the experts' normalised product."""
    runs_model = any(expert.runs_a_model for expert in experts)
    load = partial(_load, [expert.load for expert in experts])
    return workspace.add_columns(
        rows, [expert.key for expert in experts], load, kind="predictions", runs_model=runs_model
    )


def _load(loaders: Sequence[Callable[[], Predictor]]) -> Compute:
    return partial(_product, [load() for load in loaders])


def _product(predictors: Sequence[Predictor], table: pa.Table) -> dict[str, Any]:
    product = np.sum([predict(table) for predict in predictors], axis=0, dtype=np.float32)
    return {"expert": product - np.logaddexp.reduce(product, 1, keepdims=True)}
