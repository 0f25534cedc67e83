"""The types of a model's scores. `docs/formats.md` gives their JSON, which has the same names.

Scores are fractions. One is None where there is no row to score.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from statistics import fmean
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, computed_field, model_serializer

from nli_dist.evaluation.debias import CurvePoint, Debias
from nli_dist.evaluation.intervals import FEWEST_GROUPS, Paired, wilson


class Record(BaseModel):
    """`model_dump()` gives its JSON as plain dicts and lists. An optional field that holds nothing is left out."""

    @model_serializer(mode="wrap")
    def _without_absent(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        absent = [name for name, field in type(self).model_fields.items() if getattr(self, name) == field.default]
        return {name: value for name, value in dump(self).items() if name not in absent}


class Accuracy(Record):
    n: int
    accuracy: float | None


class SliceScores(Accuracy):
    labels: dict[str, Accuracy]
    interval: list[float] | None = None
    macro_f1: float | None = None
    chance: float | None = None
    """The p-value of the test that the slice is no worse than the rest of the set."""


class Contrast(Record):
    """How often something happens in some rows, and in a control: the other rows, weighted to have the same labels."""

    n: int
    rate: float | None
    control_n: int
    control: float | None
    chance: float
    """The p-value: the chance of a rate so high, if the rows were like their control."""


class Group(Accuracy):
    label: str
    has_artifact: bool


class ArtifactScores(Accuracy):
    aligned_label: str
    aligned: Accuracy
    conflicting: Accuracy
    aligned_control: Accuracy | None = None
    conflicting_control: Accuracy | None = None
    """These two are of rows with the same labels that lack the artifact."""
    pull: Contrast | None = None
    """How often the conflicting rows are answered with `aligned_label`."""
    worst_group: Group | None = None
    """The least accurate of the groups that `group_dro` trains on: each label with the artifact, and without it."""


class ConfidenceBin(Accuracy):
    confidence: float | None


class CoveragePoint(Accuracy):
    """The rows that are answered at a threshold. `coverage` is their share."""

    min_confidence: float
    coverage: float


class LengthScores(ConfidenceBin):
    probabilities: dict[str, float | None]
    """Each label's mean probability."""


class LabelScores(Record):
    n: int
    precision: float | None
    recall: float | None
    f1: float | None


class Mistake(Record):
    gold: str
    predicted: str
    n: int
    share: float
    """Of all the errors."""


class Calibration(Record):
    expected_error: float | None
    bins: list[ConfidenceBin]


def macro_f1(labels: Iterable[LabelScores]) -> float:
    """The mean F1 of the labels that occur among the gold labels or the predictions."""
    return fmean(label.f1 for label in labels if label.f1 is not None)


def worst_slice(slices: Mapping[str, Mapping[str, SliceScores]]) -> float | None:
    """The lowest accuracy on any value of any slice column."""
    found = (own.accuracy for values in slices.values() for own in values.values())
    return min((accuracy for accuracy in found if accuracy is not None), default=None)


class Headline(Record):
    """The scores by which a checkpoint or a trial can be chosen."""

    accuracy: float
    hard_accuracy: float | None
    robust_accuracy: float
    macro_f1: float
    worst_slice: float | None


class Difference(Record):
    """One model's accuracy minus another's, on the same rows."""

    accuracy: float
    interval: list[float]
    fixed: int
    broken: int
    p_value: float

    @staticmethod
    def of(paired: Paired) -> "Difference":
        return Difference(
            accuracy=paired.difference,
            interval=list(paired.interval()),
            fixed=paired.fixed,
            broken=paired.broken,
            p_value=paired.p_value(),
        )


class Grouping(Record):
    """How the rows of a set belong together."""

    n: int
    """The number of groups."""
    design_effect: float
    """The set tells as much as its rows divided by this number would, if they were independent."""

    @property
    def too_few(self) -> bool:
        return self.n < FEWEST_GROUPS


class RowCounts(Record):
    n: int
    skipped: int
    """Rows with no label."""
    bad_rows: int
    truncated: int


class SetScores(RowCounts):
    """One model on one labelled set. It has `hard` and `robust_accuracy` only if an expert chose a hard subset."""

    accuracy: float
    interval: list[float]
    unreadable: int = 0
    """Rows in which the tokenizer knows no word of one text. They get no label, and so count as wrong."""
    groups: Grouping | None = None
    """It is left out where every row is a group of its own."""
    shortcut: Difference | None = None
    """The accuracy of the shortcut expert by itself, minus the model's."""
    hard: Accuracy | None = None
    hard_errors: Contrast | None = None
    robust_accuracy: float | None = None
    balanced_accuracy: float | None = None
    auroc: float | None = None
    """These two are for a set that is scored in two labels, and has rows of both."""
    labels: dict[str, LabelScores]
    confusion: list[list[int]]
    high_overlap_confusion: list[list[int]]
    errors: list[Mistake]
    calibration: Calibration
    coverage: list[CoveragePoint] = []
    artifacts: dict[str, ArtifactScores]
    no_artifact: Accuracy
    length_buckets: dict[str, Accuracy]
    hypothesis_length: dict[str, LengthScores]
    slices: dict[str, dict[str, SliceScores]]
    frontier: dict[str, list[CurvePoint]]
    stress: dict[str, Accuracy] | None = None
    english: bool = True

    @property
    def hard_accuracy(self) -> float | None:
        return None if self.hard is None else self.hard.accuracy

    @property
    def design_effect(self) -> float:
        return 1.0 if self.groups is None else self.groups.design_effect

    @property
    def commonest(self) -> float:
        """The accuracy of always answering with the set's commonest label."""
        return max(label.n for label in self.labels.values()) / self.n

    def margin(self, objective: str) -> float:
        """Half the width of the 95% interval of `accuracy`, `hard_accuracy`, `robust_accuracy`, `macro_f1` or `worst_slice`.

        For macro F1 it is approximate: each label's F1 is taken to be as uncertain as an accuracy on that label's rows.
        """

        def of(part: Accuracy) -> float:
            rows = part.n / self.design_effect
            low, high = wilson((part.accuracy or 0) * rows, rows)
            return (high - low) / 2

        whole = (self.interval[1] - self.interval[0]) / 2
        if objective in ("hard_accuracy", "robust_accuracy") and self.hard and self.hard.n:
            hard = of(self.hard)
            covariance = hard**2 * self.hard.n / self.n  # the hard rows are among all the rows
            return hard if objective == "hard_accuracy" else math.sqrt(whole**2 + hard**2 + 2 * covariance) / 2
        if objective == "macro_f1":
            each = [of(Accuracy(n=label.n, accuracy=label.f1)) for label in self.labels.values() if label.n]
            return math.hypot(*each) / len(each)
        if objective == "worst_slice":
            slices = [own for values in self.slices.values() for own in values.values() if own.n]
            return of(min(slices, key=lambda own: own.accuracy or 0))
        return whole

    # These two are derived, so that a stored file without them has them too.
    @computed_field  # type: ignore[prop-decorator]
    @property
    def macro_f1(self) -> float:
        return macro_f1(self.labels.values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def worst_slice(self) -> float | None:
        return worst_slice(self.slices)


class ModelSummary(Record):
    method: str
    debias: Debias
    temperature: float = 1.0
    windows: dict[str, int | None] | None = None
    """With `--long window`: the `size` of a window, and the `max_length` of a pair."""
    precision: str | None = None
    """What `evaluate` or `compare` ran the model in. In `metrics.json`, what it was trained in."""


class AddedRow(Record):
    source_id: Any
    premise: str
    hypothesis: str
    label: str


class AddedRows(Record):
    """Training rows of one kind that were derived, or that a teacher labelled."""

    n: int
    samples: list[AddedRow]


class ErrorRow(Record):
    id: Any
    premise: str
    """With windows, the one that decided."""
    hypothesis: str
    gold: str
    label: str
    confidence: float


class Conclusions(Record):
    findings: list[str]
    examples: dict[str, list[ErrorRow]]
    """By the title of their table."""


class Evaluation(ModelSummary):
    """One model on several sets: `evaluation.json`, or that part of a run's `metrics.json`."""

    sets: dict[Hashable, SetScores]
    columns: dict[Hashable, dict[str, str]] = {}
    """Each set's own names for its columns."""
    findings: list[str] = []
    examples: dict[Hashable, dict[str, list[ErrorRow]]] = {}
    """`evaluate` gives these two. A run's findings follow from its `sets`, and are not stored."""
    train: RowCounts | None = None
    added: dict[str, AddedRows] = {}


class Change(Record):
    """A row that a model has `fixed` or `broken`."""

    id: Any = None
    change: str
    premise: str
    hypothesis: str
    gold: str
    before: str | None
    after: str | None
    """Each is None if that model cannot read the row."""


class ComparedScores(SetScores):
    """The first model has no `difference` (on `all` rows and the `hard` ones) and no `examples` (`fixed` and `broken`)."""

    difference: dict[str, Difference] = {}
    examples: dict[str, list[Change]] = {}


class Comparison(Record):
    """`comparison.json`."""

    models: dict[Hashable, ModelSummary]
    sets: dict[Hashable, dict[Hashable, ComparedScores]]
    columns: dict[Hashable, dict[str, str]] = {}
    findings: list[str] = []
    errors: dict[Hashable, dict[Hashable, dict[str, list[ErrorRow]]]] = {}
    """The examples behind the findings, by set and model."""
