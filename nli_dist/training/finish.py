"""After the last step: choose the debiasing on validation data, score every set, and save the model.

The scores come from the model exactly as it is saved, in fp32 and outside DeepSpeed.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from nli_dist.config.schema import VALIDATION
from nli_dist.data.rows import Rows
from nli_dist.evaluation.debias import Debias, Frontier
from nli_dist.evaluation.tally import Tally
from nli_dist.inference.classifier import Classifier
from nli_dist.inference.saved import Card, assemble, encoder_config, save_model
from nli_dist.inference.scoring import Answers, set_scores
from nli_dist.inference.stress import stress_hits, stress_sample, stress_scores
from nli_dist.labels import align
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

    validation = list(_answers(model, job.validation.rows, group))
    model.debias = card.debias = _choose(job, model, validation, group)
    sets = {VALIDATION: _score(model, job.validation.rows, validation, group)}
    sets |= {name: _score(model, rows, _answers(model, rows, group), group) for name, rows in job.tests.items()}
    for name, rows in job.tests.items() if config.data.stress_rows else ():
        sets[name]["stress"] = _stress(model, rows, config.data.stress_rows, group)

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
        "sets": sets,
    }
    journal.write(save_model, job.folder.model, card, weights, architecture, job.expert)
    journal.write(job.folder.metrics.write_json, metrics)
    journal.check(wait=True)


def _answers(model: Classifier, rows: Rows, group: Group) -> Iterator[Answers]:
    alignment = align(model.labels, rows.label_counts)
    for table in rows.shards:
        if len(table) > group.rank:
            yield Answers.of(model, table.take(np.arange(group.rank, len(table), group.size)), alignment)


def _choose(job: Job, model: Classifier, validation: list[Answers], group: Group) -> Debias:
    wanted, own, whole = job.config.debias, Frontier(), Frontier()
    for answers in validation:
        own += answers.frontier([] if wanted.strength == "auto" else [wanted.strength])
    for part in group.gather(own):
        whole += part
    return whole.choose(wanted, model.own_rules)


def _score(model: Classifier, rows: Rows, answers: Iterable[Answers], group: Group) -> dict[str, Any]:
    own = Tally(align(model.labels, rows.label_counts))
    whole = replace(own, counts={}, frontier=Frontier())
    for part in answers:
        own.add(part.scored(model.debias))
    for tally in group.gather(own):
        whole += tally
    return set_scores(whole, rows, model.aligned_labels)


def _stress(model: Classifier, rows: Rows, count: int, group: Group) -> dict[str, Any]:
    table = stress_sample(rows, count)
    own = table.take(np.arange(group.rank, len(table), group.size))
    hits = stress_hits(model, model.debias, own, align(model.labels, rows.label_counts))
    return stress_scores(sum(group.gather(hits), Counter[str]()), len(table))
