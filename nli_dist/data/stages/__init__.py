"""Stages: functions from cached tables to a cached table. `docs/development.md` has a picture of them.

A new per-row column is a file in this folder and a line in `COLUMNS`. A new kind of expert is a file and a line in
`experts.EXPERTS`.
"""

from collections.abc import Collection

from nli_dist.data.corpus import (
    ARTIFACT_COLUMNS,
    BY_RULE,
    BY_TEACHER,
    DERIVED,
    ID,
    POSSIBLE_LABELS,
    ROW_WEIGHT,
    SECOND_TWIN,
    SOURCE_ID,
    TEACHER,
    Corpus,
)
from nli_dist.data.rows import Rows
from nli_dist.data.stages import augmentation, experts, mixture, own_columns, teachers, tokens, weights
from nli_dist.data.stages.workspace import ColumnStage, Workspace

COLUMNS: dict[str, ColumnStage] = {
    **dict.fromkeys([ID, POSSIBLE_LABELS, *ARTIFACT_COLUMNS], tokens.tokenise),
    ROW_WEIGHT: weights.row_weights,
    "expert": experts.out_of_fold,
    mixture.TRAINING_SET: mixture.set_numbers,
    **dict.fromkeys([DERIVED, SOURCE_ID, SECOND_TWIN], augmentation.marks),
    **dict.fromkeys([TEACHER, BY_TEACHER, BY_RULE], teachers.answers),
}
"""The columns that nli-dist can add to a training set. Any other that a method names is one of the user's own."""


def with_columns(workspace: Workspace, rows: Rows, names: Collection[str]) -> Corpus:
    """The rows' tokens and labels, with each named column made by its stage."""
    own = [name for name in names if name not in COLUMNS]
    stages = {name: COLUMNS[name] for name in names if name in COLUMNS}
    made = {stage: stage(workspace, rows) for stage in dict.fromkeys([tokens.tokenise, *stages.values()])}
    columns = {name: made[stage] for name, stage in stages.items()}
    if own:
        columns |= dict.fromkeys(own, own_columns.typed(workspace, rows, own))
    return Corpus(rows, made[tokens.tokenise], columns)
