"""From a checked plan to a job: fit the experts, and fill the cache on the cluster."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from nli_dist.inference.saved import MODEL_EXPERT, SavedExpert
from nli_dist.methods import method_options
from nli_dist.models.experts import LINEAR_EXPERTS
from nli_dist.models.fitting import Predictions, fit_expert, fit_folds, out_of_fold_predictor
from nli_dist.runtime.launch import launch
from nli_dist.runtime.placement import Placement, check_visible
from nli_dist.runtime.prepare import prepare
from nli_dist.storage import Location
from nli_dist.training.job import Job
from nli_dist.workflows.models import locate_saved
from nli_dist.workflows.planning import Plan, with_keys
from nli_dist.workflows.shallow import fit_shallow, shallow_predictions


def prepare_job(plan: Plan, placement: Placement) -> Job:
    config, cache = plan.config, plan.cache
    expert = _debiasing_expert(plan)
    read = {"debias.expert": expert.folder}
    if plan.earlier_model is not None:
        read["method.vectors_from"] = plan.earlier_model
    if Path(config.encoder).is_dir():  # workers have another working directory
        read["encoder"] = Location.of(config.encoder)
        config = with_keys(config, {"encoder": read["encoder"].path})
    check_visible({"output_dir": plan.folder.root, "data.cache_dir": cache.root}, read)

    for_loss = [_out_of_fold(plan, name, placement) for name in method_options(config.method).experts]
    train = prepare(plan.train, plan.tokenizer, plan.labels, cache, for_loss)
    validation = prepare(
        plan.validation, plan.tokenizer, plan.labels, cache, [expert.predictions(int(placement.use_gpu))]
    )
    return Job(config, plan.folder, plan.labels, train, validation, plan.tests, expert, plan.earlier_model)


def _debiasing_expert(plan: Plan) -> SavedExpert:
    name = plan.config.debias.expert
    if name in LINEAR_EXPERTS:
        return SavedExpert(name, fit_expert(name, plan.train, plan.labels, plan.config.data.seed, plan.cache))
    return SavedExpert(MODEL_EXPERT, locate_saved(name))


def _out_of_fold(plan: Plan, name: str, placement: Placement) -> Predictions:
    if name == "shallow":
        alone = replace(placement, workers=1)
        folder = fit_shallow(plan, lambda own: launch(prepare_job(own, alone), alone, lambda _: None))
        return shallow_predictions(folder, int(placement.use_gpu))
    seed = plan.config.data.seed
    folder = fit_folds(name, plan.train, plan.labels, seed, plan.cache)
    return Predictions((folder.name,), partial(out_of_fold_predictor, name, folder, seed))
