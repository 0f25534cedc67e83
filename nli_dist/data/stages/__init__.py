"""The stages that prepare training data. Each is a function from cached tables to a cached table.

`docs/development.md` has a picture of them. To add a per-row column, add a file here and a line to `COLUMNS`. To add a
kind of expert, add a file here and a line to `experts.EXPERTS`.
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
from nli_dist.data.stages import augmentation, experts, mixture, teachers, tokens, user_columns, weights
from nli_dist.data.stages.workspace import ColumnStage, Workspace

COLUMNS: dict[str, ColumnStage] = {
    **dict.fromkeys([ID, POSSIBLE_LABELS, *ARTIFACT_COLUMNS], tokens.tokenise),
    ROW_WEIGHT: weights.row_weights,
    "expert": experts.out_of_fold,
    mixture.TRAINING_SET: mixture.set_numbers,
    **dict.fromkeys([DERIVED, SOURCE_ID, SECOND_TWIN], augmentation.marks),
    **dict.fromkeys([TEACHER, BY_TEACHER, BY_RULE], teachers.answers),
}
"""The stage that makes each column which nli-dist can add. Any other column that a method names comes from the user's
data."""


def with_columns(workspace: Workspace, rows: Rows, names: Collection[str]) -> Corpus:
    """Tokenise the rows, run the stage of each named column, and return the result as a `Corpus`."""
    from_user = [name for name in names if name not in COLUMNS]
    stages = {name: COLUMNS[name] for name in names if name in COLUMNS}
    made = {stage: stage(workspace, rows) for stage in dict.fromkeys([tokens.tokenise, *stages.values()])}
    columns = {name: made[stage] for name, stage in stages.items()}
    if from_user:
        columns |= dict.fromkeys(from_user, user_columns.typed(workspace, rows, from_user))
    return Corpus(rows, made[tokens.tokenise], columns)
