"""The events that a run emits, and the callbacks that receive them.

A run tells the outside world about itself in one way only: as a stream of the events below. The progress bar, the log,
MLflow and Ray Tune are callbacks on that stream. Events that start in a worker reach the callbacks through its backend.
"""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class RunStarted:
    """The run holds its folder and has work to do. A run that has already finished does not emit this."""


@dataclass(frozen=True)
class PhaseStarted:
    """The run has begun an activity that has no steps to count, such as preparing the data or scoring."""

    activity: str


@dataclass(frozen=True)
class StepsTaken:
    """Training has reached this step. It is emitted every second or two, and not for every step."""

    activity: str
    step: int
    total_steps: int
    loss: float | None
    """The latest loss that was read. On a GPU, it is read only at logging steps."""
    pairs_per_second: float | None
    goes_on: bool = True
    """Whether the next step follows at once. It is false when the run begins a long validation, or its final scores."""


@dataclass(frozen=True)
class StepLogged:
    """A logging step has ended. `values` are its loss, the loss's terms, the gradient's norm and the learning rate."""

    step: int
    values: Mapping[str, float | None]


@dataclass(frozen=True)
class Evaluated:
    """The model at this step has been scored on the validation set."""

    step: int
    scores: Mapping[str, float | None]


@dataclass(frozen=True)
class CheckpointTaken:
    """The state at this step has been copied, and is being written in the background."""

    step: int


@dataclass(frozen=True)
class ResourcesSampled:
    """One worker's use of its CPU, memory and GPU, under the names of MLflow's system metrics."""

    rank: int
    step: int
    values: Mapping[str, float]


@dataclass(frozen=True)
class Notice:
    """Something that the user should read, at one of the `logging` module's levels."""

    text: str
    level: int = logging.WARNING


@dataclass(frozen=True)
class Waiting:
    """The run is waiting for its workers. It is emitted several times a second, so that a callback can stop the run."""


@dataclass(frozen=True)
class RunFinished:
    """The run's folder holds its model and its scores. This is also emitted for a run that had finished earlier."""


@dataclass(frozen=True)
class RunFailed:
    """The run has stopped after `RunStarted`, because of an error or an interruption."""

    error: BaseException


Event = (
    RunStarted
    | PhaseStarted
    | StepsTaken
    | StepLogged
    | Evaluated
    | CheckpointTaken
    | ResourcesSampled
    | Notice
    | Waiting
    | RunFinished
    | RunFailed
)

Callback = Callable[[Event], None]
"""A callback is called with every event of a run, in order. It stops the run by raising an exception.

Example:
    def print_accuracy(event: Event) -> None:
        if isinstance(event, Evaluated):
            print(event.step, event.scores["accuracy"])
"""
