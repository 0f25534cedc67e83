"""A small suite, and its scores worked out with scikit-learn."""

import numpy as np
import pandas as pd
from sklearn.metrics import balanced_accuracy_score

from nli_dist.data.synthetic import generate
from tests.support.tiny import texts, write_rows


def suite_rows(seed=10):
    """Return sets with three labels, with two, and with no neutral rows. The last has fewer rows than three workers."""
    merged = {"entailment": "entailment", "neutral": "not_entailment", "contradiction": "not_entailment"}
    by_label = {row["label"]: row for row in generate(30, seed + 3)}
    return {
        "facts": [row for row in generate(90, seed) if row["label"] != "neutral"],
        "three": generate(150, seed + 1),
        "two": [row | {"label": merged[row["label"]]} for row in generate(70, seed + 2)],
        "wee": [by_label["entailment"], by_label["neutral"]],
    }


def write_suite(folder, seed=10):
    """Write the sets of `suite_rows` in three formats, and return the folder."""
    folder.mkdir(parents=True)
    rows = suite_rows(seed)
    pd.DataFrame(rows.pop("facts")).to_parquet(folder / "facts.parquet")
    pd.DataFrame(rows.pop("two")).to_csv(folder / "two.csv", index=False)
    for name, each in rows.items():
        write_rows(folder / f"{name}.jsonl", each)
    return str(folder)


def expected_scores(model, sets, **debias):
    """Return each set's balanced accuracy and their mean, from `predict`. A row without an answer counts as wrong."""
    scores = {}
    for name, rows in sets.items():
        gold = [row["label"] == "entailment" for row in rows]
        labels = [answer["label"] for answer in model.predict(*texts(rows), **debias)]
        said = [
            not truth if label is None else label == "entailment" for truth, label in zip(gold, labels, strict=True)
        ]
        scores[name] = balanced_accuracy_score(gold, said)
    return scores, np.mean(list(scores.values()))


def set_values(suite):
    return {name: each["balanced_accuracy"] for name, each in suite["sets"].items()}
