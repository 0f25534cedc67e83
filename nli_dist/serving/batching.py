"""Run requests that wait together as one batch, and keep long requests from holding up short ones.

Requests are sorted by size into three lanes, each with its own queue and thread. A lane never waits for a batch to fill.
It takes what arrived while it ran the last one, so a lone request is answered at once.

Ray Serve's `serve.batch` is not used, since it has a single queue and cannot keep requests with different options apart.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

Request = TypeVar("Request")
Answer = TypeVar("Answer")

_LANES = ((1024, 1), (32_768, 8), (float("inf"), 64))
"""For each lane, the most tokens of a request in it, and how many times fewer requests may wait than in the first."""


class Overloaded(Exception):
    """The request's lane has no room for it."""


class _Abandoned(Exception):
    """The clients of all requests in the running batch have gone."""


@dataclass(eq=False)
class _Job:
    request: Any
    kind: Hashable
    tokens: int
    future: Future[Any] = field(default_factory=Future)


_running: ContextVar[Sequence[_Job]] = ContextVar("running_jobs", default=())


def stop_when_abandoned(network: Any) -> None:
    """Make a torch module stop before its next pass if nobody waits for the batch any more."""

    def check(*_: object) -> None:
        if (jobs := _running.get()) and all(job.future.cancelled() for job in jobs):
            raise _Abandoned

    network.register_forward_pre_hook(check)


class Batcher(Generic[Request, Answer]):
    """Answers requests in batches.

    Args:
        run: The function that returns an answer for each of some requests of one kind. Each lane's thread calls it.
        batch_tokens: The most tokens in a batch. A larger request is a batch by itself.
        max_queue: How many requests may wait in the lane for short ones.

    Example:
        answer = await Batcher(run, 4096, 256).submit(request, kind="predict", tokens=30)
    """

    def __init__(self, run: Callable[[list[Request]], Sequence[Answer]], batch_tokens: int, max_queue: int) -> None:
        self._lanes = [(most, _Lane(run, batch_tokens, max(max_queue // fewer, 1))) for most, fewer in _LANES]

    async def submit(self, request: Request, kind: Hashable, tokens: int) -> Answer:
        """Return a request's answer, or raise its error or `Overloaded`. Only requests of equal `kind` share a batch."""
        job = _Job(request, kind, tokens)
        next(lane for most, lane in self._lanes if tokens <= most).add(job)
        return await asyncio.wrap_future(job.future)


class _Lane:
    def __init__(self, run: Callable[[list[Any]], Sequence[Any]], batch_tokens: int, max_queue: int) -> None:
        self._run, self._batch_tokens, self._max_queue = run, batch_tokens, max_queue
        self._waiting, self._changed = deque[_Job](), threading.Condition()
        threading.Thread(target=self._work, daemon=True).start()

    def add(self, job: _Job) -> None:
        with self._changed:
            if len(self._waiting) >= self._max_queue:
                self._waiting = deque(each for each in self._waiting if not each.future.cancelled())
            if len(self._waiting) >= self._max_queue:
                raise Overloaded
            self._waiting.append(job)
            self._changed.notify()

    def _work(self) -> None:
        while True:
            self._answer(self._next_batch())

    def _next_batch(self) -> list[_Job]:
        """Wait for a request, and take it with the later ones of its kind that fit the budget."""
        with self._changed:
            self._changed.wait_for(lambda: self._waiting)
            batch: list[_Job] = []
            left, room = deque[_Job](), self._batch_tokens
            for job in (job for job in self._waiting if not job.future.cancelled()):
                if not batch or (job.kind == batch[0].kind and job.tokens <= room):
                    batch.append(job)
                    room -= job.tokens
                else:
                    left.append(job)
            self._waiting = left
            return batch

    def _answer(self, batch: list[_Job]) -> None:
        """Run a batch. If that fails, run each request alone, so that only the one at fault gets the error."""
        reset = _running.set(batch)
        try:
            answers = self._run([job.request for job in batch]) if batch else ()
            for job, answer in zip(batch, answers, strict=True):
                with suppress(InvalidStateError):  # Its client has gone.
                    job.future.set_result(answer)
        except Exception as error:
            if len(batch) > 1:
                for job in (job for job in batch if not job.future.done()):
                    self._answer([job])
            else:
                with suppress(InvalidStateError):
                    batch[0].future.set_exception(error)
        finally:
            _running.reset(reset)
