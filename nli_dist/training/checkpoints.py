"""Checkpoints: whole fp32 tensors in safetensors, so that any number of workers and any ZeRO stage can load them.

A checkpoint exists once its `state.json` does, and that is written last. One that a crash cut short is passed over.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import safetensors.torch
from torch import Tensor

from nli_dist.errors import RunError, check_version
from nli_dist.storage import Location
from nli_dist.training.engine import OptimizerState
from nli_dist.training.state import State

FORMAT_VERSION = 1
_STATE = "state.json"


@dataclass(frozen=True)
class Checkpoint:
    state: State
    weights: Mapping[str, Tensor]
    optimizer: OptimizerState


@dataclass(frozen=True)
class Checkpoints:
    folder: Location

    def steps(self) -> list[int]:
        whole = (
            entry for entry in self.folder.children() if entry.name.startswith("step-") and (entry / _STATE).exists()
        )
        return [int(entry.name.removeprefix("step-")) for entry in whole]

    def load(self, step: int) -> Checkpoint:
        folder = self._step(step)
        stored = (folder / _STATE).read_json()
        check_version(stored.get("format_version"), FORMAT_VERSION, f"The checkpoint {folder}")
        optimizer = OptimizerState(_read(folder / "optimizer.safetensors"), stored["updates"], stored["loss_scaler"])
        return Checkpoint(State.model_validate(stored["state"]), _read(folder / "weights.safetensors"), optimizer)

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        folder, optimizer = self._step(checkpoint.state.step), checkpoint.optimizer
        _write(folder / "weights.safetensors", checkpoint.weights, checkpoint.state.step)
        _write(folder / "optimizer.safetensors", optimizer.moments, checkpoint.state.step)
        stored = {
            "state": checkpoint.state.model_dump(),
            "updates": optimizer.updates,
            "loss_scaler": optimizer.loss_scaler,
        }
        (folder / _STATE).write_json({"format_version": FORMAT_VERSION, **stored}, durable=True)
        self._prune(keep)

    def save_best(self, step: int, weights: Mapping[str, Tensor]) -> None:
        _write(self._best(step), weights, step)
        self._prune(keep=None, best=step)

    def load_best(self, step: int) -> dict[str, Tensor]:
        return _read(self._best(step))

    def copy_last_to(self, other: "Checkpoints") -> None:
        step = self.steps()[-1]
        best = (self._step(step) / _STATE).read_json()["state"]["best_step"]
        other._best(best).write(self._best(best).read(), durable=True)
        self._step(step).copy_to(other._step(step), last=_STATE)

    def _prune(self, keep: int | None, best: int | None = None) -> None:
        """Remove all but the last `keep` checkpoints and the best weights that they, or the running step, name."""
        kept = [self._step(step) for step in self.steps()[-keep if keep else 0 :]]
        named = {best, *((folder / _STATE).read_json()["state"]["best_step"] for folder in kept)}
        wanted = {*kept, *(self._best(step) for step in named if step is not None)}
        for entry in self.folder.children():
            if entry not in wanted and entry.name.startswith(("step-", "best-", ".best-")):
                if entry.name.startswith("step-"):
                    (entry / _STATE).delete()  # first, so that a half-removed checkpoint is not taken for a whole one
                entry.delete()

    def _step(self, step: int) -> Location:
        return self.folder / f"step-{step:09d}"

    def _best(self, step: int) -> Location:
        return self.folder / f"best-{step:09d}.safetensors"


def _read(file: Location) -> dict[str, Tensor]:
    return safetensors.torch.load(file.read())


def _write(file: Location, tensors: Mapping[str, Tensor], step: int) -> None:
    if not all(tensor.sum().isfinite() for tensor in tensors.values()):
        raise RunError(f"Training diverged: the weights are not finite after step {step}. Try a lower train.lr.")
    file.write(safetensors.torch.save(dict(tensors)), durable=True)
