"""Checkpoints: whole fp32 tensors in safetensors, so that any number of workers and any ZeRO stage can load them.

A checkpoint exists once its `state.json` does, and that is written last. One that a crash cut short is passed over.
`state.json` has a checksum for itself and for each file that the checkpoint needs, by which later damage is found.
"""

import itertools
import json
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import safetensors.torch
from pydantic import BaseModel
from torch import Tensor

from nli_dist.errors import check_version
from nli_dist.storage import PARTIAL, Location
from nli_dist.training.engine import OptimizerState
from nli_dist.training.integrity import (
    PIECE_BYTES,
    DamagedCheckpoint,
    check_file,
    checksum,
    file_checksum,
    read_checked,
)
from nli_dist.training.state import State

FORMAT_VERSION = 2
"""Version 2 leaves out the weights that LoRA freezes. A checkpoint that has every weight is written as version 1."""
_STATE, _WEIGHTS, _OPTIMIZER, _ATTRIBUTES = (
    "state.json",
    "weights.safetensors",
    "optimizer.safetensors",
    "attributes.pt",
)
_NUMBER = "([0-9]{9}|[1-9][0-9]{9,})"
_STEP_NAME, _BEST_NAME = re.compile(f"step-{_NUMBER}"), re.compile(rf"best-{_NUMBER}\.safetensors")


@dataclass(frozen=True)
class Checkpoint:
    state: State
    weights: Mapping[str, Tensor]
    optimizer: OptimizerState
    attributes: bytes | None = None
    """What the method keeps outside its parameters and buffers."""
    precision: str | None = None
    """The precision that the run trains at. Checkpoints of the first release do not say."""
    frozen_digest: str | None = None
    """Of the weights that LoRA freezes, which `weights` and the best weights then lack."""


class _StateFile(BaseModel):
    """The content of `state.json`, but for its format version and its own checksum."""

    state: State
    updates: int
    loss_scaler: dict[str, int | float]
    precision: str | None = None
    frozen_digest: str | None = None
    checksums: dict[str, str] = {}
    """By file name, the best weights included. Checkpoints of the first release have none."""


@dataclass(frozen=True)
class Checkpoints:
    folder: Location
    _best_checksums: dict[int, str] = field(default_factory=dict, init=False, repr=False, compare=False)

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, oldest first."""
        return [step for step in self._numbers(_STEP_NAME) if (self._step(step) / _STATE).exists()]

    def load(self, step: int) -> Checkpoint:
        folder, stored = self._step(step), self._state_file(step)
        weights, moments = (_tensors(folder / name, stored.checksums.get(name)) for name in (_WEIGHTS, _OPTIMIZER))
        attributes = None
        if _ATTRIBUTES in stored.checksums:
            attributes = read_checked(folder / _ATTRIBUTES, stored.checksums[_ATTRIBUTES])
        optimizer = OptimizerState(moments, stored.updates, stored.loss_scaler)
        return Checkpoint(stored.state, weights, optimizer, attributes, stored.precision, stored.frozen_digest)

    def frozen_digest(self) -> str | None:
        """That of the newest checkpoint whose `state.json` can be read."""
        return next((stored.frozen_digest for stored in reversed(self._readable(self.steps()))), None)

    def save(self, checkpoint: Checkpoint, keep: int) -> None:
        state, optimizer = checkpoint.state, checkpoint.optimizer
        folder = self._step(state.step)
        checksums = {
            name: _write(folder / name, safetensors.torch.save(dict(tensors)))
            for name, tensors in ((_WEIGHTS, checkpoint.weights), (_OPTIMIZER, optimizer.moments))
        }
        if checkpoint.attributes is not None:
            checksums[_ATTRIBUTES] = _write(folder / _ATTRIBUTES, checkpoint.attributes)
        if state.best_step is not None:
            best = self._best(state.best_step)
            checksums[best.name] = self._best_checksum(state.best_step) or file_checksum(best)
        stored = {
            "format_version": FORMAT_VERSION if checkpoint.frozen_digest else 1,
            "state": state.model_dump(),
            "updates": optimizer.updates,
            "loss_scaler": optimizer.loss_scaler,
            "precision": checkpoint.precision,
            "frozen_digest": checkpoint.frozen_digest,
            "checksums": checksums,
        }
        (folder / _STATE).write_json(stored | {"own_checksum": _json_checksum(stored)}, durable=True)
        self._prune(keep)

    def save_best(self, step: int, weights: Mapping[str, Tensor]) -> None:
        self._best_checksums[step] = _write(self._best(step), safetensors.torch.save(dict(weights)))
        self._prune(keep=None, best=step)

    def load_best(self, step: int) -> dict[str, Tensor]:
        return _tensors(self._best(step), self._best_checksum(step))

    def copy_last_to(self, other: "Checkpoints") -> None:
        """Copy the newest checkpoint and its best weights, or nothing if they are damaged."""
        step = self.steps()[-1]
        try:
            best = self._check_own_files(step).state.best_step
            if best is not None:
                check_file(self._best(best), self._best_checksum(best))
                other._best(best).write(self._best(best).read(), durable=True)
        except DamagedCheckpoint:
            return
        self._step(step).copy_to(other._step(step), last=_STATE)

    def set_aside_damaged(self) -> list[str]:
        """Leave a whole checkpoint, or none, as the newest, and give a sentence for each fault that was found.

        Damaged checkpoints move to a folder `damaged-N`, with the best weights of their steps. Nothing prunes it.
        """
        damaged: dict[int, DamagedCheckpoint] = {}
        repairs, whole = [], 0
        for step in reversed(self.steps()):
            try:
                repairs = self._check_or_repair_best(self._check_own_files(step))
            except DamagedCheckpoint as damage:
                damaged[step] = damage
            else:
                whole = step
                break
        outcome = f"The run goes on from step {whole}." if whole else "The run starts again from its first step."
        sentences = [f"{repair} {outcome}" for repair in repairs]
        if not damaged:
            return sentences
        aside = next(place for n in itertools.count(1) if not (place := self.folder / f"damaged-{n}").exists())
        for step in damaged:
            folder = self._step(step)
            (folder / _STATE).move_to(aside / folder.name / _STATE)  # first, as in pruning
            folder.move_to(aside / folder.name)
        for best in (self._best(step) for step in self._numbers(_BEST_NAME) if step > whole):
            best.move_to(aside / best.name)
        moved = (
            f"{damage} The checkpoint of step {step} was moved to {aside.name}/." for step, damage in damaged.items()
        )
        return [f"{sentence} {outcome}" for sentence in moved] + sentences

    def _check_own_files(self, step: int) -> _StateFile:
        stored = self._state_file(step)
        for name in (_WEIGHTS, _OPTIMIZER, *({_ATTRIBUTES} & stored.checksums.keys())):
            check_file(self._step(step) / name, stored.checksums.get(name))
        return stored

    def _check_or_repair_best(self, stored: _StateFile) -> list[str]:
        """If the best step has a checkpoint too, that holds a copy of the best weights."""
        if (step := stored.state.best_step) is None:
            return []
        best, copy = self._best(step), self._step(step) / _WEIGHTS
        expected = stored.checksums.get(best.name)
        try:
            check_file(best, expected)
        except DamagedCheckpoint as damage:
            try:
                check_file(copy, expected)
            except DamagedCheckpoint:
                raise damage from None
            with copy.open() as source, best.writer(durable=True) as target:
                shutil.copyfileobj(source, target, PIECE_BYTES)
            return [f"{damage} It was restored from the checkpoint of step {step}."]
        return []

    def _state_file(self, step: int) -> _StateFile:
        file = self._step(step) / _STATE
        with suppress(ValueError, FileNotFoundError):  # not JSON, or not of this shape
            content = file.read_json()
            version = content.get("format_version") if isinstance(content, dict) else None
            if isinstance(version, int) and version >= 1:
                check_version(version, FORMAT_VERSION, f"The checkpoint {self._step(step)}")
                own, stored = content.pop("own_checksum", None), _StateFile.model_validate(content)
                if stored.state.step == step and (own == _json_checksum(content) or not (own or stored.checksums)):
                    return stored
        raise DamagedCheckpoint(f"{file} is damaged.")

    def _readable(self, steps: list[int]) -> list[_StateFile]:
        found = []
        for step in steps:
            with suppress(DamagedCheckpoint):  # only the newest checkpoint is known to be whole
                found.append(self._state_file(step))
        return found

    def _best_checksum(self, step: int) -> str | None:
        """As it was when the file was written, by this object or by an earlier attempt at the run."""
        if step in self._best_checksums:
            return self._best_checksums[step]
        recorded = (stored.checksums.get(self._best(step).name) for stored in reversed(self._readable(self.steps())))
        return next(filter(None, recorded), None)

    def _prune(self, keep: int | None, best: int | None = None) -> None:
        """Remove all but the last `keep` checkpoints and the best weights that they, or the running step, name."""
        kept = self.steps()[-keep if keep else 0 :]
        named = {best, *(stored.state.best_step for stored in self._readable(kept))}
        for step in self._numbers(_STEP_NAME):
            if step not in kept and (folder := self._step(step)).is_folder():
                (folder / _STATE).delete()  # first, so that a half-removed checkpoint is not taken for a whole one
                folder.delete()
        for step in self._numbers(_BEST_NAME):
            if step not in named:
                self._best(step).delete()
        for entry in self.folder.children():
            if entry.name.startswith(".best-") and entry.name.endswith(PARTIAL):
                entry.delete()

    def _numbers(self, name: re.Pattern[str]) -> list[int]:
        return sorted(int(found[1]) for entry in self.folder.children() if (found := name.fullmatch(entry.name)))

    def _step(self, step: int) -> Location:
        return self.folder / f"step-{step:09d}"

    def _best(self, step: int) -> Location:
        return self.folder / f"best-{step:09d}.safetensors"


def _json_checksum(content: Mapping[str, Any]) -> str:
    return checksum(json.dumps(content).encode())


def _tensors(file: Location, expected: str | None) -> dict[str, Tensor]:
    return safetensors.torch.load(read_checked(file, expected))


def _write(file: Location, content: bytes) -> str:
    file.write(content, durable=True)
    return checksum(content)
