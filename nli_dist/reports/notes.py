"""The notes under a table of scores. They say which rows were cut or skipped, and when a score could mislead."""

from collections.abc import Hashable
from typing import TYPE_CHECKING

from nli_dist.plurals import counted
from nli_dist.reports.text import debias_text, difference_text, percent, points

if TYPE_CHECKING:  # `--help` imports this module, and must stay quick.
    from nli_dist.evaluation.scores import Evaluation, ModelSummary, RowCounts, SetScores, TrainingCounts

_NOTABLE_DESIGN_EFFECT = 1.5


def set_notes(evaluation: "Evaluation") -> list[str]:
    """Return the notes for all sets of an evaluation, including the training set if it is the result of a run."""
    training = [*_training_notes(evaluation.train), *_strength_notes(evaluation)] if evaluation.train else []
    if before := evaluation.before_training:
        after = evaluation.sets["validation"].accuracy
        training.append(
            f"Before training, the initial model's validation accuracy was {before.accuracy:.1%}. Now it is {after:.1%}."
        )
        if before.suite is not None:
            after = evaluation.suites["validation"].mean
            training.append(f"Its mean on the validation suite was {before.suite:.1%}. Now it is {after:.1%}.")
    return training + [note for name, scores in evaluation.sets.items() for note in score_notes(name, scores)]


def count_notes(name: Hashable, counts: "RowCounts") -> list[str]:
    kinds = {"truncated": (counts.truncated, "pair"), "skipped": (counts.bad_rows, "bad row")}
    return [f"{name}: {counted(n, f'{noun} was', f'{noun}s were')} {verb}." for verb, (n, noun) in kinds.items() if n]


def _training_notes(counts: "TrainingCounts") -> list[str]:
    kinds = {"read in windows": counts.windowed, "too long, and left out": counts.too_long}
    long = [f"train: {counted(n, 'pair was', 'pairs were')} {what}." for what, n in kinds.items() if n]
    return count_notes("train", counts) + long


def score_notes(name: Hashable, scores: "SetScores") -> list[str]:
    notes = count_notes(name, scores)
    if scores.windowed:
        notes.append(f"{name}: {counted(scores.windowed, 'pair was', 'pairs were')} read in windows.")
    if scores.groups and scores.groups.too_few:
        notes.append(
            f"{name}: its {scores.n:,} rows come in only {counted(scores.groups.n, 'group')}, so its intervals hold for "
            "new rows of those groups, and not for other groups."
        )
    elif scores.groups and scores.design_effect >= _NOTABLE_DESIGN_EFFECT:
        notes.append(
            f"{name}: its {scores.n:,} rows come in {counted(scores.groups.n, 'group')}, and tell about as much as "
            f"{scores.n / scores.design_effect:,.0f} independent rows would. Its intervals and tests allow for that."
        )
    if (scores.hard_accuracy or 0) > scores.interval[1]:
        notes.append(
            f"{name}: the hard subset is easier for this model than the whole set, so its score is no sign of robustness."
        )
    return notes


def model_notes(name: Hashable, model: "ModelSummary") -> list[str]:
    """Return a note if the model was scored in a lower precision, and another if it read premises in windows."""
    notes = [] if model.precision in (None, "fp32") else [f"{name} was scored in {model.precision}."]
    if model.windows:
        size = model.windows["size"] or model.windows["max_length"]
        notes.append(f"{name} read long premises in windows of up to {counted(size or 0, 'token')}.")
    return notes


def _strength_notes(run: "Evaluation") -> list[str]:
    """Return a note if a run's validation data is too small to show that its debiasing gains anything."""
    if suite := run.suites.get("validation"):
        change = suite.debiasing
        if change is None or not change.interval[0] <= 0 <= change.interval[1]:
            return []
        return [
            f"Suite validation: the debiasing ({debias_text(run.debias)}) changes the mean by "
            f"{difference_text(change.balanced_accuracy, change.interval)} points, which is within noise."
        ]
    scores = run.sets.get("validation")
    if not (run.debias.strength and scores and scores.hard and scores.hard.n):
        return []
    gain = (scores.hard_accuracy or 0) - (scores.frontier["none"][0].hard_accuracy or 0)
    noise = scores.margin("hard_accuracy")
    if gain > noise:
        return []
    return [
        f"validation: the debiasing ({debias_text(run.debias)}) changes the accuracy on {counted(scores.hard.n, 'hard row')} "
        f"by {points(gain)} points, which is within noise (±{percent(noise)}). More validation rows would choose it better."
    ]
