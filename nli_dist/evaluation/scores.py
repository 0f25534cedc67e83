"""The types that hold a model's scores. `docs/formats.md` describes their JSON, which uses the same names.

Scores are fractions from 0 to 1. A score is None if there is no row to compute it from.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from statistics import fmean
from typing import Any

from pydantic import BaseModel, SerializerFunctionWrapHandler, computed_field, model_serializer

from nli_dist.evaluation.debias import CurvePoint, Debias
from nli_dist.evaluation.intervals import FEWEST_GROUPS, Paired, wilson
from nli_dist.evaluation.significance import SINGLE_TEST_LEVEL


class Record(BaseModel):
    """A base class whose `model_dump()` gives plain dicts and lists, and leaves out fields that have their default."""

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
    """The rate of an event in some rows, and in a control group: the other rows, weighted to have the same labels."""

    n: int
    rate: float | None
    control_n: int
    control: float | None
    chance: float
    """The p-value of the test that the rate is no higher in these rows than in the control group."""


class Group(Accuracy):
    label: str
    has_artifact: bool


class ArtifactScores(Accuracy):
    """The scores on rows with an artifact. Aligned rows have the artifact's usual label, and conflicting rows do not."""

    aligned_label: str
    aligned: Accuracy
    conflicting: Accuracy
    aligned_control: Accuracy | None = None
    conflicting_control: Accuracy | None = None
    """Each of the two controls is the accuracy on rows that have the same labels but lack the artifact."""
    pull: Contrast | None = None
    """How often the model answers a conflicting row with `aligned_label`."""
    worst_group: Group | None = None
    """The least accurate of the groups that `group_dro` trains on: each label with the artifact, and without it."""


class ConfidenceBin(Accuracy):
    confidence: float | None


class CoveragePoint(Accuracy):
    """The accuracy on the rows that get a label at a confidence threshold. `coverage` is their share of all rows."""

    min_confidence: float
    coverage: float


class LengthScores(ConfidenceBin):
    probabilities: dict[str, float | None]
    """The mean probability of each label."""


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
    """The fraction of all errors that have this gold label and this prediction."""


class Calibration(Record):
    expected_error: float | None
    bins: list[ConfidenceBin]


def macro_f1(labels: Iterable[LabelScores]) -> float:
    """Return the mean F1 of the labels that occur among the gold labels or the predictions."""
    return fmean(label.f1 for label in labels if label.f1 is not None)


def worst_slice(slices: Mapping[str, Mapping[str, SliceScores]]) -> float | None:
    """Return the lowest accuracy on any value of any slice column."""
    accuracies = (scores.accuracy for values in slices.values() for scores in values.values())
    return min((accuracy for accuracy in accuracies if accuracy is not None), default=None)


class Headline(Record):
    """The scores by which a checkpoint or a trial can be chosen."""

    accuracy: float
    hard_accuracy: float | None
    robust_accuracy: float
    macro_f1: float
    worst_slice: float | None
    suite: float | None = None
    """The mean balanced accuracy on the validation suite, if the run has one."""


class Difference(Record):
    """One model's accuracy minus another's, on the same rows."""

    accuracy: float
    interval: list[float]
    fixed: int
    broken: int
    p_value: float

    @staticmethod
    def of(paired: Paired) -> "Difference":
        interval, p_value = list(paired.interval()), paired.p_value()
        return Difference(
            accuracy=paired.difference, interval=interval, fixed=paired.fixed, broken=paired.broken, p_value=p_value
        )


class Grouping(Record):
    """A summary of the groups in a set, such as the rows that share a premise."""

    n: int
    """The number of groups."""
    design_effect: float
    """The number of rows divided by this factor is the set's effective sample size."""

    @property
    def too_few(self) -> bool:
        return self.n < FEWEST_GROUPS


class RowCounts(Record):
    n: int
    skipped: int
    """The number of rows that have no label."""
    bad_rows: int
    truncated: int


class TrainingCounts(RowCounts):
    windowed: int = 0
    """The number of long rows that were replaced by their windows."""
    too_long: int = 0
    """The number of long rows that were left out."""


class SetScores(RowCounts):
    """One model's scores on one labelled set. `hard` and `robust_accuracy` are set only if the model has an expert."""

    accuracy: float
    interval: list[float]
    unreadable: int = 0
    """The number of rows that the model cannot read. They get no label, and count as wrong."""
    too_long: int = 0
    """How many of those can be read neither whole nor in windows. In the rest, the tokenizer knows no word of one text."""
    windowed: int = 0
    """The number of rows that were read in windows."""
    groups: Grouping | None = None
    """The set's groups, or None if no two rows are in the same group."""
    shortcut: Difference | None = None
    """The accuracy of the shortcut expert alone, minus that of the model."""
    hard: Accuracy | None = None
    hard_errors: Contrast | None = None
    robust_accuracy: float | None = None
    balanced_accuracy: float | None = None
    auroc: float | None = None
    """This and `balanced_accuracy` are set only if the set is scored in two labels and has rows of both."""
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
        """Return half the width of the 95% interval of the `Headline` score named `objective`.

        For macro F1 it is approximate: each label's F1 is taken to be as uncertain as an accuracy on that label's rows.
        """

        def half_width(part: Accuracy) -> float:
            rows = part.n / self.design_effect
            low, high = wilson((part.accuracy or 0) * rows, rows)
            return (high - low) / 2

        whole = (self.interval[1] - self.interval[0]) / 2
        if objective in ("hard_accuracy", "robust_accuracy") and self.hard and self.hard.n:
            hard = half_width(self.hard)
            covariance = hard**2 * self.hard.n / self.n  # the hard rows are among all the rows
            return hard if objective == "hard_accuracy" else math.sqrt(whole**2 + hard**2 + 2 * covariance) / 2
        if objective == "macro_f1":
            each = [half_width(Accuracy(n=label.n, accuracy=label.f1)) for label in self.labels.values() if label.n]
            return math.hypot(*each) / len(each)
        if objective == "worst_slice":
            slices = [part for values in self.slices.values() for part in values.values() if part.n]
            return half_width(min(slices, key=lambda part: part.accuracy or 0))
        return whole

    # These two scores are computed, so that they are also available for a stored file that lacks them.
    @computed_field  # type: ignore[prop-decorator]
    @property
    def macro_f1(self) -> float:
        return macro_f1(self.labels.values())

    @computed_field  # type: ignore[prop-decorator]
    @property
    def worst_slice(self) -> float | None:
        return worst_slice(self.slices)


class Floors(Record):
    """The balanced accuracies of two rules that understand nothing, which a useful model must beat."""

    commonest: float
    overlap: float


class BalancedDifference(Record):
    """One model's balanced accuracy minus another's, on the same rows."""

    balanced_accuracy: float
    interval: list[float]
    p_value: float


class SuiteSetScores(RowCounts):
    """One model's scores on one set of a suite, whose rows count as entailed or not."""

    balanced_accuracy: float
    interval: list[float]
    entailed: Accuracy
    not_entailed: Accuracy
    floors: Floors
    unreadable: int = 0
    too_long: int = 0
    groups: Grouping | None = None
    difference: BalancedDifference | None = None
    """The difference from the first model in `compare`, or from the champion in `promote`."""


class SuiteScores(Record):
    """One model's scores on a suite. `mean`, `interval`, `floors` and `difference` are those of the mean over its sets."""

    mean: float
    interval: list[float]
    floors: Floors
    sets: dict[str, SuiteSetScores]
    difference: BalancedDifference | None = None
    debiasing: BalancedDifference | None = None
    """For a run's validation suite, the change in the mean that the chosen debiasing makes."""

    @property
    def balanced_accuracy(self) -> float:
        return self.mean

    @property
    def n(self) -> int:
        return sum(each.n for each in self.sets.values())

    def significant_changes(self, sign: int) -> dict[str, BalancedDifference]:
        """Return the sets whose difference has this sign and is significant, with Bonferroni's correction for the sets."""
        return {
            name: change
            for name, each in self.sets.items()
            if (change := each.difference)
            and change.balanced_accuracy * sign > 0
            and change.p_value * len(self.sets) < SINGLE_TEST_LEVEL
        }


class ModelSummary(Record):
    method: str
    debias: Debias
    temperature: float = 1.0
    windows: dict[str, int | None] | None = None
    """The `size` of a window and the `max_length` of a pair, if the user asked for windows."""
    precision: str | None = None
    """The precision in which `evaluate` or `compare` ran the model. In `metrics.json`, it is that of training."""


class AddedRow(Record):
    source_id: Any
    premise: str
    hypothesis: str
    label: str


class AddedRows(Record):
    """The number of training rows of one kind that augmentation or a teacher added, and a sample of them."""

    n: int
    samples: list[AddedRow]


class ErrorRow(Record):
    id: Any
    premise: str
    """The premise, or the deciding window of it if windows were used."""
    hypothesis: str
    gold: str
    label: str
    confidence: float


class Conclusions(Record):
    findings: list[str]
    examples: dict[str, list[ErrorRow]]
    """The example errors, by the title of the table that shows them."""


class Evaluation(ModelSummary):
    """One model's scores on several sets, as stored in `evaluation.json` and within a run's `metrics.json`."""

    sets: dict[Hashable, SetScores]
    suites: dict[str, SuiteScores] = {}
    columns: dict[Hashable, dict[str, str]] = {}
    """The names that the columns have in each set's file."""
    findings: list[str] = []
    examples: dict[Hashable, dict[str, list[ErrorRow]]] = {}
    """Only `evaluate` stores `findings` and `examples`. A run's findings are worked out again from its `sets`."""
    train: TrainingCounts | None = None
    before_training: Headline | None = None
    """The validation scores of a run's initial model, if it started from `train.init_from`."""
    added: dict[str, AddedRows] = {}


class Change(Record):
    """A row that one model has `fixed` or `broken`, compared with the first model."""

    id: Any = None
    change: str
    premise: str
    hypothesis: str
    gold: str
    before: str | None
    after: str | None
    """The labels `before` and `after` are None if that model cannot read the row."""


class ComparedScores(SetScores):
    """A model's scores in a comparison. Every model but the first also has its differences from the first model.

    `difference` has the keys `all` and `hard`, and `examples` has the keys `fixed` and `broken`.
    """

    difference: dict[str, Difference] = {}
    examples: dict[str, list[Change]] = {}


class ComparedSuite(Record):
    """The scores of several models on one suite. Both fields have an item for each model."""

    mean: dict[Hashable, float]
    models: dict[Hashable, SuiteScores]


class Comparison(Record):
    """The scores of several models on the same sets, as stored in `comparison.json`."""

    models: dict[Hashable, ModelSummary]
    sets: dict[Hashable, dict[Hashable, ComparedScores]]
    suites: dict[str, ComparedSuite] = {}
    columns: dict[Hashable, dict[str, str]] = {}
    findings: list[str] = []
    errors: dict[Hashable, dict[Hashable, dict[str, list[ErrorRow]]]] = {}
    """The example errors that support the findings, by set and then by model."""
