"""Fit a model's operating point on validation sets, by reading each pair as `check` reads an answer and a passage."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from nli_dist.evaluation.debias import Logits
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.support import LabelledSupport, OperatingPoint, Support, fit_operating_point
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.long_settings import Windowing
from nli_dist.inference.scoring import Workers
from nli_dist.inference.windows import Row
from nli_dist.text.claims import claims


def fit_on(model: Classifier, sets: Sequence[Sequence[Scored]], workers: Workers) -> OperatingPoint | None:
    """Fit the point on the shares of all workers. `sets` has this worker's share of each set, as `model` scored it."""
    gathered = (workers.gather([_labelled_support(model, scored) for scored in share]) for share in sets)
    return fit_operating_point([LabelledSupport.joined(list(chain.from_iterable(each))) for each in gathered])


def _labelled_support(model: Classifier, scored: Scored) -> LabelledSupport:
    """Return the support for each claim of a table. The model runs again only on text that it has not read in this form."""
    pairs = list(zip(scored.table["premise"].to_pylist(), scored.table["hypothesis"].to_pylist(), strict=True))
    whole = np.flatnonzero(scored.logits.whole & scored.answered).tolist()
    reader, known = model.window_reader(Windowing(), [model.debias.rule]), {pairs[row]: row for row in whole}

    def run(premises: Sequence[str], hypotheses: Sequence[str]) -> Logits:
        rows = np.array([known.get(pair, -1) for pair in zip(premises, hypotheses, strict=True)])
        logits = scored.logits.take(rows)
        if len(new := np.flatnonzero(rows < 0)):
            logits.fill(new, reader.run(*([texts[at] for at in new.tolist()] for texts in (premises, hypotheses))))
        return logits

    rows = (Row(row, [claim.statement for claim in claims(pairs[row][1])], pairs[row][:1]) for row in whole)
    again = [batch.windows for batch in replace(reader, run=run).read(rows, all_or_none=True) if batch.windows]
    parts = [*scored.logits.windows, *again]
    of_claims = np.concatenate([np.zeros(0, int), *(part.rows for part in parts)])
    support = np.hstack([np.zeros((3, 0)), *(np.array(part.verdicts(model.debias).support) for part in parts)])
    entailed = np.equal(scored.table["label"].to_numpy(), "entailment")
    counts = np.bincount(of_claims, minlength=len(pairs))
    return LabelledSupport(Support(*support[:, np.argsort(of_claims, kind="stable")]), counts, entailed)
