"""Score a saved model on the cluster, so that a driver with no GPU does not have to."""

from functools import partial

import torch

from nli_dist.data.rows import Rows
from nli_dist.evaluation.tally import Tally
from nli_dist.inference.saved import load_model
from nli_dist.inference.scoring import Answers
from nli_dist.labels import Alignment
from nli_dist.runtime.passes import map_shards
from nli_dist.runtime.placement import Placement
from nli_dist.storage import Location


def tally_on_cluster(model: Location, rows: Rows, alignment: Alignment, placement: Placement) -> Tally:
    whole = Tally(alignment)
    work = partial(_tally_shards, model, rows, alignment, placement.threads)
    for part in map_shards(work, len(rows.shards.sizes), gpus=int(placement.use_gpu)):
        whole += part
    return whole


def _tally_shards(folder: Location, rows: Rows, alignment: Alignment, threads: int, indices: range) -> Tally:
    torch.set_num_threads(threads)
    model, tally = load_model(folder), Tally(alignment)
    for index in indices:
        tally.add(Answers.of(model, rows.shards.read(index), alignment).scored(model.debias))
    return tally
