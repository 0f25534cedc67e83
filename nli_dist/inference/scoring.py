"""Score a data set with a model. A run's final scores and every command that runs a model use this module.

`score_rows` yields the set's rows with the model's logits, and `sum_scores` adds that stream up to the set's scores.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from nli_dist.data.corpus import possible_labels
from nli_dist.data.groups import Groups
from nli_dist.data.rows import SHARD_ROWS, Rows, sample
from nli_dist.data.samples import sample_texts
from nli_dist.evaluation.debias import EXPERT
from nli_dist.evaluation.scored import Scored, scoring_alignment
from nli_dist.evaluation.scores import Accuracy, SetScores
from nli_dist.evaluation.tally import Tally
from nli_dist.inference.classifier import Classifier
from nli_dist.models.experts import is_hard, label_shares
from nli_dist.text.stress import CHANGES, WORD_ORDER_PROBES
from nli_dist.text.twins import make_twins
from nli_dist.text.words import looks_english

_PHRASE_ROWS = 10_000

T = TypeVar("T")
Work = Callable[[Classifier, pa.Table], Scored]
Pool = Callable[[Work, Iterable[pa.Table]], Iterator[Scored]]
"""A function that runs work on copies of a model in other processes, and yields the results in order."""


class Workers(Protocol):
    """One process's handle on the group of processes that score a set together."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def gather(self, value: T) -> list[T]: ...


class _Alone:
    rank, size = 0, 1

    def gather(self, value: T) -> list[T]:
        return [value]


ALONE: Workers = _Alone()


def score_rows(
    model: Classifier,
    rows: Rows | Iterable[pa.Table],
    *,
    hard_by: Classifier | None = None,
    workers: Workers = ALONE,
    pool: Pool | None = None,
    every_rule: bool = True,
) -> Iterator[Scored]:
    """Yield this worker's share of a set, in order, with the model's logits and debiased probabilities.

    A labelled set (`Rows`) gets the logits of every debiasing rule, and its hard rows are marked by the expert of
    `hard_by`, or else of `model`. Plain tables need no labels, and get only the logits that the model's rule needs.
    Without `every_rule`, a labelled set also gets only those, and no hard rows.
    """
    if isinstance(rows, Rows):
        work = partial(_score_table, labels=rows.label_counts, hard_by=hard_by, every_rule=every_rule)
        tables: Iterable[pa.Table] = map(Groups.of([rows]).with_keys, rows.shards)
    else:
        work, tables = partial(_score_table, labels={}, hard_by=None, every_rule=False), iter(rows)
    share = _share(tables, workers)
    return pool(work, share) if pool else (work(model, table) for table in share)


def sum_scores(
    model: Classifier, rows: Rows, stream: Iterable[Scored], *, stress_rows: int = 0, workers: Workers = ALONE
) -> SetScores:
    """Add up the streams of all workers to a set's scores, and run the stress tests on a sample of `stress_rows` rows."""
    local, whole = (Tally(scoring_alignment(model.labels, rows.label_counts)) for _ in range(2))
    for scored in stream:
        local.add(scored)
    for tally in workers.gather(local):
        whole += tally
    scores = whole.scores(model.aligned_labels, rows.unlabelled, rows.bad)
    premises, hypotheses = sample_texts(rows)
    scores.english = looks_english(premises + hypotheses)
    if stress_rows:
        scores.stress = _stress(model, rows, stress_rows, workers) | _word_order(model, rows, stress_rows, workers)
    return scores


def score_sets(
    model: Classifier, sets: Mapping[str, Rows], *, stress_rows: int = 0, workers: Workers = ALONE
) -> dict[str, SetScores]:
    score = partial(sum_scores, model, stress_rows=stress_rows, workers=workers)
    return {name: score(rows, score_rows(model, rows, workers=workers)) for name, rows in sets.items()}


def _share(tables: Iterable[pa.Table], workers: Workers) -> Iterator[pa.Table]:
    """Yield this worker's rows as copies, because sending a slice to another process would send its whole table."""
    for table in tables:
        for start in range(workers.rank, len(table), SHARD_ROWS * workers.size):
            yield table.take(np.arange(start, min(start + SHARD_ROWS * workers.size, len(table)), workers.size))


def _score_table(
    model: Classifier, table: pa.Table, *, labels: Mapping[str, int], hard_by: Classifier | None, every_rule: bool
) -> Scored:
    """Score one table. `labels` has the number of rows of each label in the whole set, and is empty if it has no labels."""
    texts = table["premise"].to_pylist(), table["hypothesis"].to_pylist()
    logits = model.read(*texts, model.rules if every_rule else [model.debias.rule])
    probabilities = model.probabilities(logits, model.debias)
    scored = Scored(table, logits, probabilities, scoring_alignment(model.labels, labels), model.debias)
    if labels:
        scored = replace(scored, unreadable=model.unreadable(*texts))
    hard_by = hard_by or model
    if not every_rule or hard_by.expert is None:
        return scored
    already_computed = hard_by is model and logits.whole.all() and not (logits.truncated and model.cuts_for_expert)
    shortcut = logits.rules[EXPERT][1] if already_computed else hard_by.expert.log_probabilities(*texts)
    expert = scoring_alignment(hard_by.labels, labels)
    possible = possible_labels(table["label"], expert.labels)[:, expert.from_model]
    hard = is_hard(shortcut, possible, label_shares(hard_by.expert))
    return replace(scored, hard=hard, expert_correct=possible[np.arange(len(table)), shortcut.argmax(1)])


def _stress(model: Classifier, rows: Rows, count: int, workers: Workers) -> dict[str, Accuracy]:
    """Return the accuracy under each stress test, on one seeded sample of the rows."""
    drawn, hits = sample(rows, count, seed=0, columns=["premise", "hypothesis", "label"]), Counter[str]()
    alignment = scoring_alignment(model.labels, rows.label_counts)
    for table in _share([drawn], workers):
        pairs = table["premise"].to_pylist(), table["hypothesis"].to_pylist()
        for name, change in CHANGES.items():
            premises, hypotheses = zip(*map(change, *pairs), strict=True)
            changed = pa.table({"premise": premises, "hypothesis": hypotheses, "label": table["label"]})
            for scored in score_rows(model, [changed]):
                hits[name] += int(replace(scored, alignment=alignment).correct.sum())
    hits = sum(workers.gather(hits), Counter[str]())
    return {name: Accuracy(n=len(drawn), accuracy=hits[name] / len(drawn)) for name in CHANGES}


def _word_order(model: Classifier, rows: Rows, count: int, workers: Workers) -> dict[str, Accuracy]:
    """Return the accuracy on word-order probes made from the set's phrases: on all, the entailed, and the others."""
    texts = sample(rows, _PHRASE_ROWS, seed=0, columns=["premise", "hypothesis"]).to_pydict()
    if "entailment" not in model.labels or not looks_english(texts["hypothesis"]):
        return {}
    twins = make_twins(texts["premise"], texts["hypothesis"], math.ceil(min(count, len(rows)) / 2), "probe")
    if not twins:
        return {}
    hits, premises = Counter[str](), [each.premise for each in twins]
    for half in ("entailed", "not_entailed"):
        table = pa.table({"premise": premises, "hypothesis": [getattr(each, half) for each in twins]})
        for scored in score_rows(model, [table], workers=workers):
            says_entailed = scored.predicted == model.labels.index("entailment")
            hits[half] += int((says_entailed == (half == "entailed")).sum())
    hits = sum(workers.gather(hits), Counter[str]())
    sizes = {name: len(halves) * len(twins) for name, halves in WORD_ORDER_PROBES.items()}
    return {
        name: Accuracy(n=sizes[name], accuracy=sum(hits[half] for half in halves) / sizes[name])
        for name, halves in WORD_ORDER_PROBES.items()
    }
