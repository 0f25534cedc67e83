"""What a command and its workers tell each other while a run is going. It travels over Ray, and nothing of it lasts.

A command has one board, an actor on its own node. The board ends with the command, and workers that find it gone stop.
"""

import uuid
from dataclasses import dataclass, field
from typing import Any

import ray

from nli_dist.run.folder import Record, RunFolder

_ANSWER_SECONDS = 20
_boards: dict[str, "Board"] = {}


@dataclass
class Posts:
    """What a run's workers have said, and what a search has answered."""

    attempt: str | None = None
    """Names the worker group that may write the run's folder. Any other stops."""
    statuses: dict[int, Record] = field(default_factory=dict)
    """By rank."""
    evaluations: list[Record] = field(default_factory=list)
    verdicts: dict[int, bool] = field(default_factory=dict)
    """By step: whether to stop there."""


class _Actor:
    def __init__(self) -> None:
        self._runs: dict[str, Posts] = {}

    def posts(self, run: str) -> Posts:
        return self._runs.setdefault(run, Posts())

    def hand_to(self, run: str, attempt: str | None) -> None:
        posts = self.posts(run)
        posts.attempt, posts.statuses = attempt, {}

    def forget(self, run: str) -> None:
        self._runs.pop(run, None)

    def answer(self, run: str, step: int, stop: bool) -> None:
        self.posts(run).verdicts[step] = stop

    def report(self, run: str, attempt: str, rank: int, status: Record) -> bool:
        if is_current := self.posts(run).attempt == attempt:
            self.posts(run).statuses[rank] = status
        return is_current

    def verdict(self, run: str, evaluations: list[Record]) -> bool | None:
        self.posts(run).evaluations = evaluations
        return self.posts(run).verdicts.get(evaluations[-1]["step"])


@dataclass(frozen=True)
class Board:
    """The command's side. It can be sent to a search's trials."""

    _actor: Any

    @staticmethod
    def of_this_job() -> "Board":
        context = ray.get_runtime_context()
        if (node := context.get_node_id()) + context.get_job_id() not in _boards:
            actor = ray.remote(num_cpus=0, label_selector={"ray.io/node-id": node})(_Actor).remote()
            _boards[node + context.get_job_id()] = Board(actor)
        return _boards[node + context.get_job_id()]

    def open(self, folder: RunFolder) -> "Line":
        """A line for a new group of workers. Any earlier group of that run stops."""
        line = Line(self._actor, folder.root.uri, uuid.uuid4().hex)
        ray.get(self._actor.hand_to.remote(line.run, line.attempt))
        return line

    def close(self, folder: RunFolder) -> None:
        """Stop the run's workers, if any are still going."""
        self._actor.hand_to.remote(folder.root.uri, None)

    def forget(self, folder: RunFolder) -> None:
        """As `close`, and drop a search's verdicts too."""
        self._actor.forget.remote(folder.root.uri)

    def posts(self, folder: RunFolder) -> Posts:
        return ray.get(self._actor.posts.remote(folder.root.uri))

    def answer(self, folder: RunFolder, step: int, stop: bool) -> None:
        self._actor.answer.remote(folder.root.uri, step, stop)


@dataclass(frozen=True)
class Line:
    """The workers' side: a `training.prepared.Line`. A board that is slow to answer changes nothing."""

    _actor: Any
    run: str
    attempt: str

    def report(self, rank: int, status: Record) -> bool:
        try:
            return ray.get(self._actor.report.remote(self.run, self.attempt, rank, status), timeout=_ANSWER_SECONDS)
        except ray.exceptions.RayError as error:
            return isinstance(error, ray.exceptions.GetTimeoutError | ray.exceptions.ActorUnavailableError)

    def verdict(self, evaluations: list[Record]) -> bool | None:
        try:
            return ray.get(self._actor.verdict.remote(self.run, evaluations), timeout=_ANSWER_SECONDS)
        except ray.exceptions.RayError:
            return None
