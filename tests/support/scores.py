import numpy as np
import pyarrow as pa

from nli_dist.evaluation.debias import Logits
from nli_dist.evaluation.scored import Scored
from nli_dist.evaluation.scores import SetScores
from nli_dist.evaluation.tally import Tally
from nli_dist.labels import NLI, align


def set_scores(**fields):
    """The scores of a set of one row, with `fields` replaced. They are given as in JSON."""
    tally, row = Tally(align(NLI, NLI)), pa.table({"premise": ["a"], "hypothesis": ["b"], "label": ["neutral"]})
    tally.add(Scored(row, Logits(np.zeros((1, 3))), np.full((1, 3), 1 / 3), tally.alignment))
    return SetScores.model_validate(tally.scores().model_dump() | fields)
