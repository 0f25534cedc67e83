"""Finish a run after its last step: choose the debiasing on validation data, score every set, and save the model.

The scores come from the model exactly as it is saved, in fp32 and outside DeepSpeed.
"""

import copy
from typing import Any

import torch
from torch import Tensor

from nli_dist.config.schema import VALIDATION, LoraSection
from nli_dist.errors import DamagedFile, RunError
from nli_dist.evaluation.debias import Debias
from nli_dist.inference.debiasing import choose_and_score
from nli_dist.inference.saved import Card, assemble, encoder_config, save_model
from nli_dist.methods import METHODS
from nli_dist.methods.base import Method
from nli_dist.methods.baseline import Baseline, BaselineOptions
from nli_dist.methods.lookup import reporting_user_errors
from nli_dist.models.heads import activations
from nli_dist.models.lora import add_adapters
from nli_dist.models.pretrained import Architecture
from nli_dist.training.dynamics import summarise_dynamics
from nli_dist.training.final_weights import final_weights
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group
from nli_dist.training.state import State
from nli_dist.training.writer import BackgroundWriter

FORMAT_VERSION = 1
_MAX_SHARE_OF_FREE_MEMORY = 0.8


def model_card(run: PreparedRun, method: Method[Any], architecture: Architecture, state: State) -> Card:
    """Return the card of the model to save, before its debiasing is chosen and its temperatures are fitted."""
    config, statistics = run.config, run.train.statistics()
    plain = config.method.name not in METHODS and _predicts_like_baseline(method, architecture, config.lora)
    initial = Card.read(run.origin.saved) if run.origin.saved else None
    card = Card(
        encoder=initial.encoder if initial else run.origin.name,
        encoder_config=encoder_config(architecture),
        method={"name": "baseline"} if plain else config.method.model_dump(mode="json"),
        trained_with=config.method.name,
        activations=activations(method),
        labels=run.labels,
        max_length=config.data.max_length,
        debias=Debias(),
        expert=run.expert.kind,
        window=run.window,
        columns=run.column_names,
        label_mappings=run.label_mappings,
        aligned_labels=statistics.aligned_labels(run.labels),
        fitted=state.fitted,
    )
    if not (config.train.init_from and initial) or state.step or config.train.vocabulary_size:
        return card
    # Unchanged weights keep their calibration, and what is known of them under their own labels.
    kept = {"operating_point": initial.operating_point, "ignores_unrelated": initial.ignores_unrelated}
    return card.calibrated(Debias(), initial.calibration).model_copy(update={} if config.train.init_labels else kept)


def _predicts_like_baseline(method: Method[Any], architecture: Architecture, lora: LoraSection) -> bool:
    """Return whether a method predicts with the baseline's code, from an encoder and a head of the same form."""
    if any(getattr(type(method), name) is not getattr(Method, name) for name in ("views", "forward", "rule_logits")):
        return False
    with torch.device("meta"):
        encoder = architecture.blank(method.encoder.max_length)
        add_adapters(encoder, lora)
        plain = Baseline(BaselineOptions(name="baseline"), encoder, method.n_labels, method.head_dropout)
    return all(repr(part) == repr(getattr(method, name, None)) for name, part in plain.named_children())


def _scoring_device(weights: dict[str, Tensor], state: State, group: Group) -> torch.device:
    """Return the device to score on. A GPU that held only a shard of the model may have no room for all of it."""
    if group.device.type == "cpu":
        return group.device
    torch.cuda.empty_cache()
    free = torch.cuda.mem_get_info(group.device)[0]
    if all(group.gather(sum(tensor.nbytes for tensor in weights.values()) < _MAX_SHARE_OF_FREE_MEMORY * free)):
        return group.device
    state.add_notices("The model does not fit one GPU in fp32, so its final scores came from the workers' CPUs.")
    return torch.device("cpu")


def finish(
    run: PreparedRun,
    card: Card,
    architecture: Architecture,
    state: State,
    precision: str,
    group: Group,
    writer: BackgroundWriter,
) -> None:
    """Score the run's final weights, and write its model and then its `metrics.json`. Every worker must call this."""
    config = run.config
    weights = final_weights(run, architecture, group.from_leader(state))
    if card.method["name"] != config.method.name:
        weights = {name: tensor for name, tensor in weights.items() if name.startswith(("encoder.", "head."))}
    device = _scoring_device(weights, state, group)
    with reporting_user_errors(config.method.name, RunError):
        model = assemble(card, architecture, weights, run.expert.load(device), device, lean=True)
    needs_no_windows = run.is_inner and not run.extra_windows  # An inner model then gets no operating point.
    model = model.as_teacher() if needs_no_windows else model.reading(config.data.long, None, None, None)
    hard_by = None
    if run.hard_by is not None:
        hard_by = copy.copy(model)
        hard_by.expert = run.hard_by.load(device)
    debias = config.debias if run.may_calibrate else config.debias.model_copy(update={"calibrate": False})
    chosen = choose_and_score(
        model,
        debias,
        run.validation.rows,
        run.tests,
        config.data.stress_rows,
        group,
        hard_by,
        card.calibration,
        run.suites,
        saw_unrelated=config.data.augment.unrelated > 0,
    )

    if group.leads:
        try:
            summarise_dynamics(run.folder, run.train.rows)
        except DamagedFile as error:
            state.add_notices(f"The run has no training dynamics, since {error}")
    max_tokens = config.data.max_length - architecture.tokenizer.pair.overhead
    long = {"windowed": run.long.windowed, "too_long": run.long.too_long} if run.long else {}
    metrics = {
        "format_version": FORMAT_VERSION,
        "method": config.method.name,
        "steps": state.step,
        "best_step": state.best_step,
        **({"averaged_steps": state.averaged_steps} if state.averaged_steps else {}),
        **({"before_training": state.before_training} if state.before_training else {}),
        "stopped": state.stopped,
        "pairs_per_second": state.pairs_per_second,
        "data_wait_share": state.waited_seconds / state.timed_seconds if state.timed_seconds else None,
        "packed": model.method.encoder.packed,
        "workers": group.size,
        "precision": precision,
        "train": {
            "n": len(run.train),
            "skipped": run.train.rows.unlabelled,
            "bad_rows": run.train.rows.bad,
            "truncated": 0 if run.long else run.train.statistics().longer_than(max_tokens),
            **{name: count for name, count in long.items() if count},
        },
        **({"added": {kind: added.model_dump() for kind, added in run.added.items()}} if run.added else {}),
        "notices": state.notices,
        **chosen.metrics(),
        "columns": {name: dict(rows.names) for name, rows in {VALIDATION: run.validation.rows, **run.tests}.items()},
    }
    writer.write(save_model, run.folder.model, chosen.on(card), weights, architecture, run.expert, run.model_files)
    writer.write(run.folder.metrics.write_json, metrics)
    writer.check(wait=True)
