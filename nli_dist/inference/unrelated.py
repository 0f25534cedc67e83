"""Test whether a model can tell unrelated text from a contradiction, so that it needs no help from word overlap."""

import copy
from itertools import islice
from random import Random

from nli_dist.data.groups import Groups, grouping_columns
from nli_dist.data.rows import Rows, sample
from nli_dist.inference.checking import Checker
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.scoring import Workers
from nli_dist.text.unrelated import UnrelatedText

_SAMPLED_ROWS, _CLAIMS, _FEWEST_CLAIMS = 1000, 100, 50
_SENTENCES = 40
_MOST_CONTRADICTED = 0.02


def ignores_unrelated(model: Classifier, validation: Rows, workers: Workers) -> bool:
    """Return whether the model, on its own, finds almost no contradiction in documents that are not about the claim.

    The documents are made of sentences of other validation rows. If these give too few, the answer is no.
    """
    table = sample(validation, _SAMPLED_ROWS, 0, grouping_columns(validation))
    unrelated = UnrelatedText(table["premise"].to_pylist(), Groups().keys(table).tolist(), Random(0))
    drawn = (
        (claim, list(islice(unrelated.sentences(row, claim), _SENTENCES)))
        for row, claim in enumerate(table["hypothesis"].to_pylist())
    )
    cases = list(islice(((claim, " ".join(each)) for claim, each in drawn if len(each) == _SENTENCES), _CLAIMS))
    if len(cases) < _FEWEST_CLAIMS:
        return False
    model = copy.copy(model)
    model.ignores_unrelated = True
    results = Checker(model, on_error="report").check(cases[workers.rank :: workers.size])
    wrong = sum(
        "error" in each or any(claim["verdict"] == "contradicted" for claim in each["claims"]) for each in results
    )
    return sum(workers.gather(wrong)) <= _MOST_CONTRADICTED * len(cases)
