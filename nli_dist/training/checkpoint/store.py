"""Checkpoints: fp32 tensors in safetensors, so that any number of workers and any ZeRO stage can load them.

A checkpoint exists once its `state.json` does, and that is written last. One that a crash cut short is passed over.
`state.json` has a checksum for itself and for each file that the checkpoint needs, by which later damage is found.
"""

import itertools
import json
import re
import shutil
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel
from torch import Tensor, nn

from nli_dist.errors import RunError, check_version
from nli_dist.io.storage import PARTIAL, Location
from nli_dist.models.weights import fit_buffers
from nli_dist.training.checkpoint.integrity import (
    PIECE_BYTES,
    DamagedCheckpoint,
    check_file,
    checksum,
    file_checksum,
    read_checked,
)
from nli_dist.training.checkpoint.shards import Checksums, Shared, StoredTensors, files_of, write_tensors
from nli_dist.training.engine import OptimizerState
from nli_dist.training.state import State

FORMAT_VERSION = 3
"""Version 2 leaves out the weights that LoRA freezes, and 3 has shares. Each checkpoint takes the lowest that suits it."""
WEIGHTS, OPTIMIZER = "weights", "optimizer"
_STATE, _ATTRIBUTES = "state.json", "attributes.pt"
_NUMBER = "([0-9]{9}|[1-9][0-9]{9,})"
_STEP_NAME, _BEST_NAME = re.compile(f"step-{_NUMBER}"), re.compile(rf"best-{_NUMBER}(\.[0-9]+-of-[0-9]+)?\.safetensors")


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
    _best_checksums: dict[int, Checksums] = field(default_factory=dict, init=False, repr=False, compare=False)

    def steps(self) -> list[int]:
        """The steps that have a checkpoint, oldest first."""
        return [step for step, folder in self._numbered(_STEP_NAME) if (folder / _STATE).exists()]

    def load(self, step: int) -> Checkpoint:
        folder, stored = self._step(step), self._state_file(step)
        weights, moments = (StoredTensors(folder, files_of(stem, stored.checksums)) for stem in (WEIGHTS, OPTIMIZER))
        attributes = None
        if _ATTRIBUTES in stored.checksums:
            attributes = read_checked(folder / _ATTRIBUTES, stored.checksums[_ATTRIBUTES])
        optimizer = OptimizerState(moments, stored.updates, stored.loss_scaler)
        return Checkpoint(stored.state, weights, optimizer, attributes, stored.precision, stored.frozen_digest)

    def frozen_digest(self) -> str | None:
        """That of the newest checkpoint whose `state.json` can be read."""
        return next((stored.frozen_digest for stored in reversed(self._readable(self.steps()))), None)

    def write(self, step: int, stem: str, content: Mapping[str, Tensor] | Shared) -> Checksums:
        """The `WEIGHTS` or the `OPTIMIZER` of a checkpoint that `save` is yet to complete."""
        return write_tensors(self._step(step), stem, content)

    def save(self, checkpoint: Checkpoint, keep: int, shares: Checksums | None = None) -> None:
        """`shares` are the workers' files, which then stand for the checkpoint's weights and moments."""
        state, optimizer = checkpoint.state, checkpoint.optimizer
        folder = self._step(state.step)
        if shares is None:
            checksums = self.write(state.step, WEIGHTS, checkpoint.weights)
            checksums |= self.write(state.step, OPTIMIZER, optimizer.moments)
        else:
            checksums = _seen(folder, shares)
        if checkpoint.attributes is not None:
            (folder / _ATTRIBUTES).write(checkpoint.attributes, durable=True)
            checksums[_ATTRIBUTES] = checksum(checkpoint.attributes)
        best = {} if state.best_step is None else self._best_files(state.best_step)
        checksums |= {name: known or file_checksum(self.folder / name) for name, known in best.items()}
        stored = {
            "format_version": 3 if shares or len(best) > 1 else 2 if checkpoint.frozen_digest else 1,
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
        self.keep_best(step, self.write_best(step, weights))

    def write_best(self, step: int, content: Mapping[str, Tensor] | Shared) -> Checksums:
        return write_tensors(self.folder, _best(step), content)

    def keep_best(self, step: int, written: Checksums) -> None:
        """Once all of its files are written."""
        self._best_checksums[step] = _seen(self.folder, written)
        self._prune(keep=None, best=step)

    def load_best(self, step: int) -> dict[str, Tensor]:
        return dict(StoredTensors(self.folder, self._best_files(step)))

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
        for step, best in self._numbered(_BEST_NAME):
            if step > whole:
                best.move_to(aside / best.name)
        moved = (
            f"{damage} The checkpoint of step {step} was moved to {aside.name}/." for step, damage in damaged.items()
        )
        return [f"{sentence} {outcome}" for sentence in moved] + sentences

    def _check_own_files(self, step: int) -> _StateFile:
        stored = self._state_file(step)
        files = files_of(WEIGHTS, stored.checksums) | files_of(OPTIMIZER, stored.checksums)
        for name in (*files, *({_ATTRIBUTES} & stored.checksums.keys())):
            check_file(self._step(step) / name, stored.checksums.get(name))
        return stored

    def _check_or_repair_best(self, stored: _StateFile) -> list[str]:
        """If the best step has a checkpoint too, that holds a copy of the best weights."""
        if (step := stored.state.best_step) is None:
            return []
        repairs = []
        for name, expected in files_of(_best(step), stored.checksums).items():
            best, copy = self.folder / name, self._step(step) / name.replace(_best(step), WEIGHTS)
            try:
                check_file(best, expected)
            except DamagedCheckpoint as damage:
                try:
                    check_file(copy, expected)
                except DamagedCheckpoint:
                    raise damage from None
                with copy.open() as source, best.writer(durable=True) as target:
                    shutil.copyfileobj(source, target, PIECE_BYTES)
                repairs.append(f"{damage} It was restored from the checkpoint of step {step}.")
        return repairs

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

    def _best_files(self, step: int) -> dict[str, str | None]:
        """With their checksums as they were when written, by this object or by an earlier attempt at the run."""
        if step in self._best_checksums:
            return dict(self._best_checksums[step])
        recorded = (stored for stored in reversed(self._readable(self.steps())) if stored.state.best_step == step)
        return files_of(_best(step), next((stored.checksums for stored in recorded), {}))

    def _prune(self, keep: int | None, best: int | None = None) -> None:
        """Remove all but the last `keep` checkpoints and the best weights that they, or the running step, name."""
        kept = self.steps()[-keep if keep else 0 :]
        named = {best, *(stored.state.best_step for stored in self._readable(kept))}
        for step, folder in self._numbered(_STEP_NAME):
            if step not in kept and folder.is_folder():
                (folder / _STATE).delete()  # first, so that a half-removed checkpoint is not taken for a whole one
                folder.delete()
        for step, file in self._numbered(_BEST_NAME):
            if step not in named:
                file.delete()
        for entry in self.folder.children():
            if entry.name.startswith(".best-") and entry.name.endswith(PARTIAL):
                entry.delete()

    def _numbered(self, name: re.Pattern[str]) -> list[tuple[int, Location]]:
        found = ((int(match[1]), entry) for entry in self.folder.children() if (match := name.fullmatch(entry.name)))
        return sorted(found, key=lambda each: each[0])

    def _step(self, step: int) -> Location:
        return self.folder / f"step-{step:09d}"


def load_stored(
    network: nn.Module, weights: Mapping[str, Tensor], unsaved: Set[nn.Parameter], *, only_buffers: bool = False
) -> None:
    """Give a new network a checkpoint's tensors, one at a time. It must have them all, but for `unsaved`."""
    fit_buffers(network, weights)
    own = {name: tensor for name, tensor in network.state_dict(keep_vars=True).items() if tensor not in unsaved}
    if unfit := own.keys() ^ weights.keys():
        raise RunError(f"The checkpoint does not fit the network: only one of them has {min(unfit)}.")
    for name, tensor in own.items():
        if not (only_buffers and isinstance(tensor, nn.Parameter)):
            if (stored := weights[name]).shape != tensor.shape:
                raise RunError(f"The checkpoint does not fit the network: their {name} differ in shape.")
            tensor.detach().copy_(stored)


def _best(step: int) -> str:
    return f"best-{step:09d}"


def _json_checksum(content: Mapping[str, Any]) -> str:
    return checksum(json.dumps(content).encode())


def _seen(folder: Location, written: Checksums) -> Checksums:
    """A node that joined late may have written its share to a disk of its own."""
    if lost := written.keys() - {file.name for file in folder.children()}:
        raise RunError(f"A worker wrote {folder / min(lost)}, which the first cannot see. All nodes must share it.")
    return dict(written)
