"""Score the network on the validation set during training. These scores choose the best checkpoint."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from nli_dist.data.corpus import column_matrix, possible_labels
from nli_dist.evaluation.scored import gold_labels, scoring_alignment
from nli_dist.evaluation.scores import Headline
from nli_dist.evaluation.tally import Tally
from nli_dist.methods.base import Method, Outputs
from nli_dist.models.batch import Batch
from nli_dist.models.experts import is_hard
from nli_dist.training.dataloader import pack_rows
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group

_ROWS_PER_PASS = 128


@torch.no_grad()
def validate(run: PreparedRun, method: Method[Any], forward: Callable[[Batch], Outputs], group: Group) -> Headline:
    """Return the scores of the logits without debiasing. All workers make equally many passes, as ZeRO stage 3 needs."""
    corpus, size = run.validation, _ROWS_PER_PASS * group.size
    alignment = scoring_alignment(run.labels, corpus.rows.label_counts)
    local, total = Tally(alignment), Tally(alignment)
    method.eval()
    for index, texts in enumerate(corpus.rows.shards):
        table, possible = corpus.read(index), possible_labels(texts["label"], alignment.labels)
        hard = is_hard(column_matrix(table["expert"]), possible[:, alignment.from_model], run.label_shares)
        for start in range(0, len(table), size):
            rows = np.arange(start + group.rank, min(start + size, len(table)), group.size)
            logits = forward(pack_rows(table.take(rows), method, training=False))["logits"]
            if len(rows):
                values = logits.float().cpu().numpy()
                local.add_logits(values, gold_labels(possible[rows], values), hard[rows], texts.take(rows))
    method.train()
    for tally in group.gather(local):
        total += tally
    return total.headline()
