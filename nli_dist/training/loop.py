"""The training loop, which is the same for every method."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from nli_dist.data.sampler import Order
from nli_dist.errors import Diverged, RunError
from nli_dist.methods.base import Method
from nli_dist.methods.lookup import reporting_user_errors
from nli_dist.methods.targets import Targets
from nli_dist.methods.teacher_loss import with_teacher_loss
from nli_dist.models.pretrained import Architecture
from nli_dist.run.events import CheckpointTaken, Evaluated, StepLogged, StepsTaken
from nli_dist.training.checkpoint.saver import CheckpointSaver
from nli_dist.training.dataloader import LocalBatch, prefetch
from nli_dist.training.dynamics import DynamicsRecorder, write_dynamics_part
from nli_dist.training.engine import Engine
from nli_dist.training.preemption import Preempted
from nli_dist.training.prepared import PreparedRun
from nli_dist.training.process_group import Group
from nli_dist.training.reporter import Reporter
from nli_dist.training.state import State
from nli_dist.training.validation import validate

Stream = Callable[[Order, range], Iterable[pa.Table]]
"""A function that yields a worker's rows of a range of batches, in order, in tables of any size."""

_UNTIMED_STEPS = 2
"""The first steps after a start are slow, so this many are left out of the run's measured speed."""
_LONG_VALIDATION_SECONDS = 5
"""If the last validation took longer than this, the driver is told that the next one is not a stall."""


def read_rows_here(order: Order, batches: range) -> Iterator[pa.Table]:
    """Read a worker's rows in this process. This is the `Stream` of the local backend."""
    return (order.read([window]) for window in order.windows(batches))


class TrainingLoop:
    """Trains a method from the step in `state` to the last, and evaluates, logs and saves on schedule."""

    def __init__(
        self,
        run: PreparedRun,
        method: Method[Any],
        engine: Engine,
        state: State,
        group: Group,
        reporter: Reporter,
        saver: CheckpointSaver,
        architecture: Architecture,
    ) -> None:
        self.architecture = architecture
        self.prepared, self.method, self.engine, self.state = run, method, engine, state
        self.group, self.reporter, self.saver, self.writer = group, reporter, saver, saver.writer
        self.settings, self.schedule = run.config.train, run.schedule
        self.order = Order(run.train, self.settings.batch_size, run.config.seed, group.rank, group.size)
        self._dynamics = DynamicsRecorder()
        self._first_step = state.step + 1
        self._unchecked_losses: list[Tensor] = []
        self._step_started = 0.0
        self._latest_loss: float | None = None
        self._validation_seconds, self._saved_at = math.inf, reporter.clock

    def run(self, stream: Stream) -> None:
        settings, state = self.settings, self.state
        batches = self.schedule.batches_after(state.step)
        tables = self.order.cut(prefetch(stream(self.order, batches), 1), batches)
        if not self.schedule.steps and state.best_step is None:
            self._evaluate()
            self._save()
        elif not state.step and settings.init_from:
            self._record_initial_model()
        self.method.train()
        with closing(prefetch((LocalBatch.of(table, self.method) for table in tables), 4)) as local_batches:
            while state.step < self.schedule.steps and not state.stopped:
                record = self._step(local_batches)
                last = state.step == self.schedule.steps
                logs, evaluates, saves = (
                    last or state.step % every == 0
                    for every in (settings.log_every, self.schedule.eval_every, settings.checkpoint_every)
                )
                if logs or evaluates or saves or self.group.device.type == "cpu":
                    self._check_losses()
                if self._is_timed:
                    state.timed_seconds += time.perf_counter() - self._step_started
                if self.reporter.is_due(state.step):
                    self.report_progress("training")
                if evaluates:
                    self._evaluate()
                if logs or state.stopped:
                    self._log(record)
                is_overdue = self.reporter.clock - self._saved_at >= 60 * settings.checkpoint_minutes
                if saves or state.stopped or is_overdue or self.reporter.is_preempted:
                    self._save()
                if self.reporter.is_preempted:
                    self._stop_for_preemption()
                self._step_started = time.perf_counter()
        self.writer.check(wait=True)

    def _step(self, local_batches: Iterator[LocalBatch]) -> dict[str, Tensor]:
        """Take one optimizer step. Return the norm of its gradient, and the means of its loss and terms over its batches."""
        first = self.state.step * self.settings.accumulate
        self.state.step += 1
        self.engine.set_lr(self.schedule.lr(self.state.step))
        losses: defaultdict[str, list[Tensor]] = defaultdict(list)
        norm = None
        for number in range(first, first + self.settings.accumulate):
            started = time.perf_counter()
            local = next(local_batches)
            if self._is_timed:
                self.state.waited_seconds += time.perf_counter() - started
                self.state.timed_pairs += self.order.rows_in(number)
            _seed_dropout(self.prepared.config.seed, number, self.group)
            terms = self._losses(local, self.order.rows_in(number))
            norm = self.engine.learn(terms["loss"])
            for name, term in terms.items():
                losses[name].append(term.detach())
        assert norm is not None
        record = {name: torch.stack(values).mean() for name, values in losses.items()}
        self._unchecked_losses.append(record["loss"])
        return record | {"grad_norm": norm}

    def _losses(self, local: LocalBatch, rows: int) -> dict[str, Tensor]:
        """Return the loss and its terms for the global batch, which has `rows` rows."""
        name = self.prepared.config.method.name
        with reporting_user_errors(name, RunError):
            local_outputs = self.engine(local.batch)
        outputs, labels, columns = local.gather(local_outputs, self.group, rows)
        if self.group.leads and "logits" in outputs:
            self._dynamics.add(outputs["logits"], labels, columns)
        targets = Targets(labels, columns, self.state.step, self.schedule.steps)
        with reporting_user_errors(name, RunError), self.saver.attributes.watching():
            terms = _checked_terms(self.method.losses(outputs, targets), name)
        if self.settings.teacher is not None:
            terms = with_teacher_loss(terms, outputs["logits"], targets, self.settings.teacher_weight)
        self.state.add_notices(*targets.ignored())
        return terms

    @property
    def _is_timed(self) -> bool:
        return self.state.step >= self._first_step + _UNTIMED_STEPS

    def _check_losses(self) -> None:
        """Check that the losses since the last call are finite, and keep the latest for the progress bar.

        Reading a loss makes the host wait for its GPU, so on a GPU this is called only before a file is written.
        """
        if not self._unchecked_losses:
            return
        losses, self._unchecked_losses = torch.stack(self._unchecked_losses).tolist(), []
        for step, loss in enumerate(losses, self.state.step - len(losses) + 1):
            if not math.isfinite(loss):
                raise Diverged(f"Training diverged: the loss is {loss} at step {step}. Try a lower train.lr.")
        self.writer.check()
        self._latest_loss = float(losses[-1])

    def report_progress(self, phase: str, *, goes_on: bool = True) -> None:
        """Report the current step, with the events since the last report. Every worker must call this."""
        activity, state, steps = f"{phase} {self.prepared.config.method.name}", self.state, self.schedule.steps
        self.reporter.report(
            state, StepsTaken(activity, state.step, steps, self._latest_loss, state.pairs_per_second, goes_on)
        )

    def _log(self, record: dict[str, Tensor]) -> None:
        values = {name: value if math.isfinite(value := float(tensor)) else None for name, tensor in record.items()}
        self.reporter.emit(StepLogged(self.state.step, values | {"lr": self.schedule.lr(self.state.step)}))

    def _validate(self) -> dict[str, Any]:
        may_be_long = self.group.from_leader(self._validation_seconds > _LONG_VALIDATION_SECONDS)
        if may_be_long or self.reporter.is_idle():
            self.report_progress("validating", goes_on=not may_be_long)
        started = time.perf_counter()
        scores = validate(self.prepared, self.method, self.engine, self.group, self.architecture).model_dump()
        self._validation_seconds = time.perf_counter() - started
        if may_be_long:  # This also reads a notice of pre-emption that came meanwhile.
            self.report_progress("training")
        return scores

    def _record_initial_model(self) -> None:
        """Score the model of `train.init_from` before the first step, and store its weights if the final model needs them."""
        self.state.before_training = self._validate()
        if self.settings.keep_initial:
            self.state.keeps_initial = True
            self.saver.save_best(self.state)

    def _evaluate(self) -> None:
        state, scores = self.state, self._validate()
        state.record_score(scores[self.settings.select_by], self.settings.patience)
        if count := self.settings.average_last:
            state.averaged_steps = [*state.averaged_steps, state.step][-count:]
        if state.step in state.stored_steps:
            self.saver.save_best(state)
        self.reporter.emit(Evaluated(state.step, scores))
        if state.step == self.schedule.steps:
            state.stopped = None
        elif self.prepared.searched and not state.stopped:
            self.writer.check(wait=True)  # The search reads this trial's scores from evaluations.jsonl.
            self.report_progress("training")
            should_stop = self.reporter.search_says_stop(state.step)
            if should_stop is None:
                state.add_notices(
                    f"The search did not answer the evaluation at step {state.step}, so the trial went on."
                )
            state.stopped = "search" if should_stop else None

    def _save(self) -> None:
        self._check_losses()
        self._saved_at = self.reporter.clock
        self.writer.write(write_dynamics_part, self.prepared.folder, self.state.step, self._dynamics.take())
        self.saver.save_checkpoint(self.state)
        self.reporter.emit(CheckpointTaken(self.state.step))

    def _stop_for_preemption(self) -> None:
        self.writer.check(wait=True)
        self.group.gather(None)  # If a worker left before the checkpoint was written, Ray would end the others too.
        raise Preempted(f"A worker's node is being pre-empted, so the run saved step {self.state.step}.")


def _checked_terms(returned: Any, method: str) -> dict[str, Tensor]:
    """Check the result of a method's `losses`, and return it as scalar tensors by name."""
    terms = dict(returned) if isinstance(returned, Mapping) else {"loss": returned}
    loss = terms.get("loss")
    if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
        raise RunError(
            f"{method}: losses must return one number that is computed from `outputs`, alone or as 'loss' in a dict. "
            "targets.mean turns a value for each row into one."
        )
    if reserved := terms.keys() & {"step", "lr", "grad_norm"}:
        raise RunError(f"{method}: losses returns a term named '{reserved.pop()}', which history.jsonl has already.")
    return {name: torch.as_tensor(term, device=loss.device).float().reshape(()) for name, term in terms.items()}


def _seed_dropout(seed: int, batch: int, group: Group) -> None:
    """Seed the random numbers from the batch's number, so that a resumed run gets the same dropout."""
    mixed = int(np.random.SeedSequence([seed, batch, group.rank, 1]).generate_state(1, np.uint64)[0])
    torch.default_generator.manual_seed(mixed)
    if group.device.type == "cuda":
        torch.cuda.manual_seed(mixed)
