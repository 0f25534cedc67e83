"""Checks of a run's data and settings that are made before it trains, and before any cluster starts."""

import logging
from collections.abc import Mapping

import torch

from nli_dist.config.schema import LoraSection
from nli_dist.data.overlap import Overlap
from nli_dist.data.rows import Rows
from nli_dist.data.samples import sample_texts
from nli_dist.data.suites import Suite
from nli_dist.errors import InputError
from nli_dist.io.cache import Cache
from nli_dist.io.readers.columns import SLICE
from nli_dist.models.lora import target_layers
from nli_dist.plurals import counted
from nli_dist.run.plan import Plan
from nli_dist.run.sets import RunSets
from nli_dist.text.words import NOT_ENGLISH, looks_english
from nli_dist.training.checkpoint.frozen import FrozenWeights
from nli_dist.training.checkpoint.store import Checkpoints
from nli_dist.training.setup import build_network

logger = logging.getLogger("nli_dist")

_SHARED_TEXT_THRESHOLD = 0.25
"""A warning names shared texts only if this fraction of the rows has one, since generic sentences recur in any corpus."""


def check_objective(objective: str, setting: str, sets: RunSets) -> None:
    """Check that the validation set has slices, or that there is a validation suite, if the objective needs that."""
    if objective == "suite" and not sets.validation_suite:
        raise InputError(f"{setting}=suite needs a folder of validation sets: data.validation_suite=DIR.")
    columns = sets.validation.shards.read(0).column_names
    if objective == "worst_slice" and not any(name.startswith(SLICE) for name in columns):
        raise InputError(f"{setting}=worst_slice needs a column of the validation set to slice by: data.slices=[NAME].")


def check_validation_is_new(sets: RunSets, cache: Cache) -> None:
    """Refuse a validation file with many training rows in it, since it would favour a model that memorises them."""
    if sets.hold_out is None and (overlap := Overlap.cached(sets.validation, sets.train.sets, cache)).exceeds_limit:
        raise InputError(
            f"{overlap.pairs:,} of the {counted(overlap.rows, 'row')} of data.validation are training rows too, so its "
            "scores would be too high. Leave data.validation out to get a hold-out, or remove those rows from "
            "the training set with `nli-dist curate TRAIN --against VALIDATION`."
        )
    for name, rows in sets.validation_suite.items():
        if (overlap := Overlap.cached(rows, sets.train.sets, cache)).exceeds_limit:
            raise InputError(
                f"{overlap.pairs:,} of the {counted(overlap.rows, 'row')} of {name}, in data.validation_suite, are "
                "training rows too, so its scores would be too high. Move that set out of the suite, or remove those "
                "rows from the training set with `nli-dist curate TRAIN --against SET`."
            )


def check_before_training(plan: Plan) -> None:
    """Make the checks, and log the warnings, that matter only if the run still has to train."""
    for run in (plan, plan.teacher, plan.labeller):
        if isinstance(run, Plan) and run.origin.head_labels is None:
            run.origin.check_weights()
    _check_lora(plan)
    warmup = plan.config.train.warmup_steps
    if warmup != "auto" and warmup > plan.steps > 0:
        logger.warning(
            "train.warmup_steps=%d is longer than the run (%s), so the learning rate never reaches train.lr.",
            warmup,
            counted(plan.steps, "step"),
        )
    _warn_of_leaks(plan.sets, plan.cache)
    training = zip((entry.path for entry in plan.config.data.training_sets), plan.sets.all_train.sets, strict=True)
    for name, rows in (*training, *plan.sets.tests.items(), *_sets_of(plan.sets.suites).items()):
        premises, hypotheses = sample_texts(rows)
        plan.tokenizer.warn_of_unknown(name, premises, hypotheses)
        if not looks_english(premises + hypotheses):
            logger.warning("%s: %s", name, NOT_ENGLISH)


def _sets_of(suites: Mapping[str, Suite]) -> dict[str, Rows]:
    return {f"{name}/{set_name}": rows for name, suite in suites.items() for set_name, rows in suite.items()}


def _check_lora(plan: Plan) -> None:
    """Check that every LoRA target names a layer, and that the frozen weights of a resumed run have not changed."""
    config, origin = plan.config, plan.origin
    if config.lora.rank is None:
        if config.lora != LoraSection():
            logger.warning("The settings under `lora` are not used, because lora.rank is not set.")
        return
    architecture = origin.architecture()
    with torch.device("meta"):
        target_layers(architecture.blank(config.data.max_length), config.lora.targets)
    recorded = Checkpoints(plan.folder.checkpoints).frozen_digest()
    if recorded is not None and not plan.folder.divergence.exists():  # A run that diverged may start again.
        with torch.random.fork_rng(devices=[]):
            network = build_network(config, origin, architecture, len(plan.sets.labels))
            FrozenWeights(network, origin.name).check_digest(recorded)


def _warn_of_leaks(sets: RunSets, cache: Cache) -> None:
    """Warn of each scored set that shares rows with the training sets, and of texts that the validation set shares."""
    tests = {f"The test set {name}": rows for name, rows in sets.tests.items()}
    in_suites = {f"The suite's set {name}": rows for name, rows in _sets_of(sets.suites).items()}
    for name, rows in {"The validation set": sets.validation, **tests, **in_suites}.items():
        overlap = Overlap.cached(rows, sets.train.sets, cache)
        if overlap.pairs:
            logger.warning(
                f"{name} has {counted(overlap.pairs, 'row')} (of {overlap.rows:,}) that the model also trains on. "
                "`nli-dist curate TRAIN --against SET` gives a training file without them."
            )
        texts = ("premise", "premises", overlap.premises), ("hypothesis", "hypotheses", overlap.hypotheses)
        for text, plural, shared in texts:
            if rows is sets.validation and shared >= _SHARED_TEXT_THRESHOLD * overlap.rows:
                reason = " The hold-out could not keep both texts apart." if sets.hold_out else ""
                logger.warning(
                    f"{shared / overlap.rows:.0%} of the validation rows have a {text} that is in the training rows "
                    f"too, so their scores may not hold for new {plural}.{reason}"
                )
