"""Score a finished model without training workers, as for a search's winner or a run that differs only in debiasing."""

from collections.abc import Callable
from typing import TypeVar

import torch

from nli_dist.cluster.connection import is_connected, is_private
from nli_dist.config.schema import Config
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.debiasing import DebiasChoice, choose_and_score
from nli_dist.inference.saved import Card, copy_model, load_saved
from nli_dist.io.storage import Location
from nli_dist.run.folder import RunFolder
from nli_dist.run.plan import Plan

T = TypeVar("T")


def with_model(folder: Location, config: Config, work: Callable[[Classifier], T]) -> T:
    """Call `work` on a saved model, which reads long pairs as `data.long` says.

    It runs as a task on a shared cluster, and wherever Ray hands out the GPUs.
    """

    def run(model: Classifier) -> T:
        return work(model.reading(config.data.long, None, None, None))

    uses_gpu = config.scale.use_gpu is not False and torch.cuda.is_available()
    if is_private() and not (uses_gpu and is_connected()):
        return run(load_saved(folder, torch.device("cuda" if uses_gpu else "cpu")))
    # These import Ray, which a local run does not need.
    from nli_dist.cluster.placement import fit_or_explain
    from nli_dist.cluster.tasks import map_shards

    placement = fit_or_explain(config)

    def in_task(_: range) -> T:
        torch.set_num_threads(placement.threads)
        return run(load_saved(folder))

    (result,) = map_shards(in_task, 1, gpus=int(placement.use_gpu))
    return result


def reuse_weights(plan: Plan, source_run: RunFolder) -> None:
    """Finish a run with the weights of one that trained in the same way: choose its debiasing, and score its sets."""
    folder, config, sets = plan.folder, plan.config, plan.sets

    def score(model: Classifier) -> DebiasChoice:
        return choose_and_score(
            model,
            config.debias,
            sets.validation,
            sets.tests,
            config.data.stress_rows,
            suites=sets.suites,
            saw_unrelated=config.data.augment.unrelated > 0,
        )

    chosen = with_model(source_run.model, config, score)
    for source, target in ((source_run.history, folder.history), (source_run.evaluations, folder.evaluations)):
        target.file.write(source.file.read())
    folder.copy_dynamics(source_run)
    copy_model(source_run.model, folder.model, chosen.on(Card.read(source_run.model)))
    of_training = {key: value for key, value in source_run.metrics.read_json().items() if key != "suites"}
    folder.metrics.write_json(of_training | chosen.metrics(), durable=True)
