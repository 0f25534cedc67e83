"""Score a finished model without training workers: for a search's winner, and for a run that only changes the rule."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import torch

from nli_dist.cluster.connection import is_private
from nli_dist.config.schema import Config
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.debiasing import Chosen, choose_and_score
from nli_dist.inference.saved import Card, copy_model, load_saved
from nli_dist.io.storage import Location
from nli_dist.run.folder import RunFolder
from nli_dist.run.plan import Plan
from nli_dist.run.sets import RunSets

T = TypeVar("T")


def with_model(folder: Location, config: Config, work: Callable[[Classifier], T]) -> T:
    """Call `work` on a saved model: in this process, or on a cluster as one task, since its head may have no GPU."""
    if is_private():
        return work(load_saved(folder))
    from nli_dist.cluster.placement import fit_or_explain
    from nli_dist.cluster.tasks import map_shards

    placement = fit_or_explain(config)
    (result,) = map_shards(partial(_in_task, folder, work, placement.threads), 1, gpus=int(placement.use_gpu))
    return result


def take_over(plan: Plan, donor: RunFolder) -> None:
    """Finish a run with the weights of one that trained alike. Only its debiasing is chosen, and its sets scored."""
    folder = plan.folder
    chosen = with_model(donor.model, plan.config, partial(_choose, plan.config, plan.sets))
    for source, target in ((donor.history, folder.history), (donor.evaluations, folder.evaluations)):
        target.file.write(source.file.read())
    folder.copy_dynamics(donor)
    copy_model(donor.model, folder.model, chosen.on(Card.read(donor.model)))
    folder.metrics.write_json(donor.metrics.read_json() | chosen.metrics(), durable=True)


def _choose(config: Config, sets: RunSets, model: Classifier) -> Chosen:
    return choose_and_score(model, config.debias, sets.validation, sets.tests, config.data.stress_rows)


def _in_task(folder: Location, work: Callable[[Classifier], T], threads: int, _: range) -> T:
    torch.set_num_threads(threads)
    return work(load_saved(folder))
