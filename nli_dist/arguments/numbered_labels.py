"""Check a remembered meaning of numbered labels against a model's answers. Corpora number their labels differently."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.sparse.csgraph import connected_components

from nli_dist.arguments.sets import InputSet
from nli_dist.errors import InputError
from nli_dist.evaluation.scored import scoring_alignment
from nli_dist.evaluation.significance import binomial_p_value
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.scoring import score_rows
from nli_dist.io.readers.pair_reader import PairReader
from nli_dist.io.readers.trained_labels import numbers
from nli_dist.labels import DROP
from nli_dist.wording import argument

_ROWS_PER_LABEL = 100
_LEVEL = 0.01
"""The significance level for one label. Two or more must reach it at once, so chance alone hardly ever refuses a set."""


def check_numbered_labels(dataset: InputSet, models: Sequence[Classifier]) -> None:
    """Refuse a set whose numbers were named by a model's mapping, if any model clearly exchanges some of its labels."""
    mapping = dataset.options.labels
    if not isinstance(mapping, dict) or not numbers(mapping):
        return
    rows = pd.DataFrame()
    for table in PairReader(dataset.source, dataset.options, allowed=models[0].labels, quiet=True, bounded=True):
        frame = table.select(["premise", "hypothesis", "label"]).to_pandas()
        rows = pd.concat([rows, frame]).groupby("label").head(_ROWS_PER_LABEL)
        if len(rows) >= _ROWS_PER_LABEL * len({*mapping.values()} - {DROP}):
            break
    for model in models:
        alignment = scoring_alignment(model.labels, rows["label"].value_counts().to_dict())
        names = alignment.labels
        confusion = np.zeros((len(names), len(names)), int)
        for scored in score_rows(model, [pa.Table.from_pandas(rows, preserve_index=False)]):
            each = replace(scored, alignment=alignment)
            np.add.at(confusion, (each.gold[each.answered], each.predicted[each.answered]), 1)
        if exchanged := exchanged_labels(confusion):
            evidence = ", and ".join(
                f"{names[answer]} for {confusion[gold, answer]} of {confusion[gold].sum()} rows read as {names[gold]}"
                for gold, answer in exchanged.items()
            )
            raise InputError(
                f"{dataset.source.spec} seems to number its labels differently from the model's training data: "
                f"{'the' if len(models) == 1 else 'one'} model answers {evidence}. "
                f"Say what the numbers mean with {argument('--labels')}."
            )


def exchanged_labels(confusion: np.ndarray) -> dict[int, int]:
    """Return the labels that a model clearly exchanges with each other, each with the answer that its rows get instead.

    A label leads to another if its rows get that answer significantly more often than their own. Only a cycle counts, so
    a model that guesses, or that favours some labels, shows nothing.
    """
    p_values = np.vectorize(binomial_p_value)(confusion, confusion + confusion.diagonal()[:, None], 0.5)
    _, cycle = connected_components(p_values < _LEVEL, connection="strong")
    instead = confusion * ((p_values < _LEVEL) & (cycle[:, None] == cycle))
    return {gold: int(answers.argmax()) for gold, answers in enumerate(instead) if answers.any()}
