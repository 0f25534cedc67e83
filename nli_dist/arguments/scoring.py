"""The steps that the commands which score a model share: opening it, choosing its expert, and showing progress."""

import copy
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypedDict

from nli_dist.arguments.models import Model, load_model
from nli_dist.arguments.numbered_labels import check_numbered_labels
from nli_dist.arguments.sets import InputSet, fit_hypothesis_expert
from nli_dist.data.rows import Rows
from nli_dist.data.samples import sample_texts
from nli_dist.evaluation.scored import Scored
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.model_labels import ModelLabels
from nli_dist.io.readers.trained_labels import with_trained_labels
from nli_dist.progress import OnProgress, Progress
from nli_dist.text.words import NOT_ENGLISH, looks_english

logger = logging.getLogger("nli_dist")


class InferenceOptions(TypedDict, total=False):
    """The precision, and how long pairs are read. `load_model` describes each option."""

    precision: str | None
    long: str | None
    max_length: int | None
    window: int | None
    window_label: str | None


def load_copy(model: Model, labels: ModelLabels | None, options: InferenceOptions) -> Classifier:
    """Open a model, and return a shallow copy. A command may then change its debiasing without affecting the caller."""
    return copy.copy(load_model(model, labels=labels, **options))


def read_as_in_training(dataset: InputSet, *models: Classifier) -> InputSet:
    """Return the set with a label mapping that one of the models was trained with, if it needs one and has none."""
    mappings = [mapping for model in models for mapping in model.label_mappings]
    columns = {name for model in models if model.label_mappings for names in model.columns.values() for name in names}
    options = with_trained_labels(dataset.source, dataset.options, models[0].labels, mappings, columns)
    mapped = replace(dataset, options=options)
    if dataset.options.labels is None:
        check_numbered_labels(mapped, models)
    return mapped


def share_expert(models: Sequence[Classifier], training: InputSet | None) -> Classifier | None:
    """Return a model whose expert chooses the hard subset for all of `models`, or None if there is no expert.

    The expert is fitted on `training`, or else is that of the first model that has one. A model without an expert
    receives the one fitted on `training`. The other models keep theirs, so that their predictions do not change.
    """
    if training is None:
        return next((model for model in models if model.expert is not None), None)
    deciding, training = copy.copy(models[0]), read_as_in_training(training, *models)
    deciding.expert = fit_hypothesis_expert(training, deciding.labels)
    for model in models:
        model.expert = model.expert or fit_hypothesis_expert(training, model.labels)
    return deciding


def warn_of_language(name: str, rows: Rows, models: Mapping[str, Classifier]) -> list[str]:
    """Warn if a model's tokenizer does not know much of a set, or if the set is not English. Return the second warning."""
    premises, hypotheses = sample_texts(rows)
    for key, model in models.items():
        model.warn_of_unknown(name if len(models) == 1 else f"{name}, for {key}", premises, hypotheses)
    notes = [] if looks_english(premises + hypotheses) else [f"{name}: {NOT_ENGLISH}"]
    for note in notes:
        logger.warning("%s", note)
    return notes


def with_progress(stream: Iterable[Scored], activity: str, rows: Rows, on_progress: OnProgress) -> Iterator[Scored]:
    done = 0
    on_progress(Progress(activity, done, len(rows)))
    for scored in stream:
        yield scored
        on_progress(Progress(activity, done := done + len(scored.table), len(rows)))
