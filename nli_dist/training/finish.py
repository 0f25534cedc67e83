"""After the last step: choose the debiasing on validation data, score every set, and save the model.

The scores come from the model exactly as it is saved, in fp32 and outside DeepSpeed.
"""

from dataclasses import asdict

from nli_dist.evaluation.debias import Debias
from nli_dist.inference.debiasing import choose_and_score
from nli_dist.inference.saved import Card, assemble, encoder_config, save_model
from nli_dist.models.pretrained import Architecture
from nli_dist.training.checkpoints import Checkpoints
from nli_dist.training.group import Group
from nli_dist.training.job import Job
from nli_dist.training.journal import Journal
from nli_dist.training.state import State

FORMAT_VERSION = 1


def finish(job: Job, architecture: Architecture, state: State, group: Group, journal: Journal) -> None:
    config, statistics = job.config, job.train.statistics()
    journal.status = journal.status | {"phase": "scoring"}
    assert state.best_step is not None, "a run always evaluates at its last step"
    weights = Checkpoints(job.folder.checkpoints).load_best(group.from_leader(state.best_step))
    card = Card(
        encoder=config.encoder,
        encoder_config=encoder_config(architecture),
        method=config.method.model_dump(mode="json"),
        labels=job.labels,
        max_length=config.data.max_length,
        debias=Debias(),
        expert=job.expert.kind,
        aligned_labels=statistics.aligned_labels(job.labels),
        fitted=state.fitted,
    )
    model = assemble(card, architecture, weights, job.expert.load(group.device), group.device)

    card.debias, sets = choose_and_score(
        model, config.debias, job.validation.rows, job.tests, config.data.stress_rows, group
    )

    room = config.data.max_length - architecture.tokenizer.pair.overhead
    metrics = {
        "format_version": FORMAT_VERSION,
        "method": config.method.name,
        "steps": state.step,
        "best_step": state.best_step,
        "stopped": state.stopped,
        "pairs_per_second": state.pairs_per_second,
        "data_wait_share": state.waited_seconds / state.timed_seconds if state.timed_seconds else None,
        "packed": model.method.encoder.packed,
        "workers": group.size,
        "train": {
            "n": len(job.train),
            "skipped": job.train.rows.unlabelled,
            "bad_rows": job.train.rows.bad,
            "truncated": statistics.longer_than(room),
        },
        "debias": asdict(card.debias),
        "sets": {name: scores.model_dump() for name, scores in sets.items()},
    }
    journal.write(save_model, job.folder.model, card, weights, architecture, job.expert)
    journal.write(job.folder.metrics.write_json, metrics)
    journal.check(wait=True)
