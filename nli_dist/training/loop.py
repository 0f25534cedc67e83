"""The training loop. It serves every method and names none."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from nli_dist.data.order import Order
from nli_dist.errors import Diverged
from nli_dist.evaluation.debias import Hits
from nli_dist.methods.base import Method, Targets
from nli_dist.models.experts import is_hard
from nli_dist.training.checkpoints import Checkpoint, Checkpoints
from nli_dist.training.engine import Engine
from nli_dist.training.feed import Share, prefetch
from nli_dist.training.group import Group
from nli_dist.training.job import Job
from nli_dist.training.journal import Journal
from nli_dist.training.state import State

Stream = Callable[[Order, range], Iterable[pa.Table]]
"""Gives a worker's rows of those batches, in order, in tables of any size."""

_UNTIMED_STEPS = 2
_VALIDATION_ROWS = 128


class Loop:
    def __init__(
        self, job: Job, method: Method[Any], engine: Engine, state: State, group: Group, journal: Journal
    ) -> None:
        self.job, self.method, self.engine, self.state, self.group, self.journal = (
            job,
            method,
            engine,
            state,
            group,
            journal,
        )
        self.settings, self.schedule = job.config.train, job.schedule
        self.order = Order(job.train, self.settings.batch_size, job.config.seed, group.rank, group.size)
        self.checkpoints = Checkpoints(job.folder.checkpoints)
        self._first_step = state.step + 1
        self._unchecked: list[Tensor] = []
        self._mark = 0.0

    def run(self, stream: Stream) -> None:
        settings, state = self.settings, self.state
        batches = self.schedule.batches_after(state.step)
        tables = self.order.cut(prefetch(stream(self.order, batches), 1), batches)
        self.method.train()
        with closing(prefetch((Share.of(table, self.method, training=True) for table in tables), 4)) as shares:
            while state.step < self.schedule.steps and not state.stopped:
                record = self._step(shares)
                last = state.step == self.schedule.steps
                logs, evaluates, saves = (
                    last or state.step % every == 0
                    for every in (settings.log_every, settings.eval_every, settings.checkpoint_every)
                )
                loss = self._checked_loss() if logs or evaluates or saves or self.group.device.type == "cpu" else None
                self._time()
                if loss is not None:
                    self._report(loss)
                if evaluates:
                    self._evaluate()
                if logs or state.stopped:
                    self._log(record)
                if saves or state.stopped:
                    self._save()
                self._mark = time.perf_counter()
        self.journal.check(wait=True)

    def _step(self, shares: Iterator[Share]) -> dict[str, Tensor]:
        """One optimizer step. Its loss and terms are the means over its batches."""
        first = self.state.step * self.settings.accumulate
        self.state.step += 1
        self.engine.set_lr(self.schedule.lr(self.state.step))
        losses, norm = [], None
        for number in range(first, first + self.settings.accumulate):
            asked = time.perf_counter()
            share = next(shares)
            if self._timed:
                self.state.waited_seconds += time.perf_counter() - asked
                self.state.timed_pairs += self.order.rows_in(number)
            _seed_dropout(self.job.config.seed, number, self.group)
            outputs = {name: values[: share.rows] for name, values in self.engine(share.batch).items()}
            whole = self.group.whole_batch(outputs | share.targets, self.order.rows_in(number))
            targets = Targets(
                whole["label"].long(),
                whole["artifacts"].detach(),
                whole["expert"].detach() if "expert" in whole else None,
            )
            terms = self.method.losses(whole, targets)
            norm = self.engine.learn(terms["loss"])
            losses.append(torch.stack(list(terms.values())).detach())
        assert norm is not None
        record = dict(zip(terms, torch.stack(losses).mean(0).unbind(), strict=True))
        self._unchecked.append(record["loss"])
        return record | {"grad_norm": norm}

    @property
    def _timed(self) -> bool:
        return self.state.step >= self._first_step + _UNTIMED_STEPS

    def _time(self) -> None:
        if self._timed:
            self.state.timed_seconds += time.perf_counter() - self._mark

    def _checked_loss(self) -> float:
        """Reading a loss makes the host wait for a GPU, so there the losses are checked only before a file is written."""
        losses, self._unchecked = torch.stack(self._unchecked).tolist(), []
        for step, loss in enumerate(losses, self.state.step - len(losses) + 1):
            if not math.isfinite(loss):
                raise Diverged(f"Training diverged: the loss is {loss} at step {step}. Try a lower train.lr.")
        self.journal.check()
        return float(losses[-1])

    def _report(self, loss: float) -> None:
        self.journal.status = {
            "phase": "training",
            "step": self.state.step,
            "loss": loss,
            "pairs_per_second": self.state.pairs_per_second,
        }

    def _log(self, record: dict[str, Tensor]) -> None:
        values = {name: value if math.isfinite(value := float(tensor)) else None for name, tensor in record.items()}
        line = {"step": self.state.step, **values, "lr": self.schedule.lr(self.state.step)}
        self.journal.write(self.job.folder.history.append, [line])

    def _evaluate(self) -> None:
        state = self.state
        self.journal.status = self.journal.status | {"phase": "validating"}
        scores = self._validate().scores()
        if state.observe(scores[self.settings.select_by], self.settings.patience):
            self.journal.check(wait=True)  # so that copies of the weights do not pile up behind a slow disk
            self.journal.write(self.checkpoints.save_best, state.step, self.engine.weights())
        self.journal.write(self.job.folder.evaluations.append, [{"step": state.step, **scores}])
        if state.step == self.schedule.steps:
            state.stopped = None
        elif self.job.searched and not state.stopped and self.journal.search_says_stop(state.step):
            state.stopped = "search"

    @torch.no_grad()
    def _validate(self) -> Hits:
        """Each row counts once. All workers make equally many passes, as ZeRO-3 needs."""
        group, corpus = self.group, self.job.validation
        size, hits = _VALIDATION_ROWS * group.size, Hits()
        self.method.eval()
        for table in map(corpus.read, range(len(corpus.tokens.sizes))):
            for start in range(0, len(table), size):
                own = np.arange(start + group.rank, min(start + size, len(table)), group.size)
                share = Share.of(table.take(own), self.method, training=False)
                predicted = self.engine(share.batch)["logits"][: share.rows].argmax(1).cpu().numpy()
                gold, expert = (share.targets[name].cpu().numpy() for name in ("label", "expert"))
                hits += Hits.of(predicted == gold, is_hard(expert, gold))
        self.method.train()
        return sum(group.gather(hits), Hits())

    def _save(self) -> None:
        self.journal.check(wait=True)
        checkpoint = Checkpoint(self.state.model_copy(), self.engine.weights(), self.engine.optimizer_state())
        self.journal.write(self.checkpoints.save, checkpoint, self.settings.keep_checkpoints)


def _seed_dropout(seed: int, batch: int, group: Group) -> None:
    mixed = int(np.random.SeedSequence([seed, batch, group.rank, 1]).generate_state(1, np.uint64)[0])
    torch.default_generator.manual_seed(mixed)
    if group.device.type == "cuda":
        torch.cuda.manual_seed(mixed)
