"""A run's checkpoints. They hold fp32 tensors, so any number of workers at any ZeRO stage can load them.

A checkpoint exists only once its `state.json` does, which is written last, so one that a crash cut short is ignored.
`state.json` has checksums of itself and of every file that the checkpoint needs, so that later damage is detected.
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
from nli_dist.training.checkpoint.integrity import DamagedCheckpoint, check_file, checksum, read_checked
from nli_dist.training.checkpoint.shards import Checksums, StoredTensors, TensorShard, files_of, write_tensors
from nli_dist.training.engine import OptimizerState
from nli_dist.training.state import State

FORMAT_VERSION = 3
"""Version 2 leaves out the weights that LoRA freezes, and 3 has shards. A checkpoint gets the lowest version that fits."""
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
    """The method's serialised attributes, other than its parameters and buffers."""
    precision: str | None = None
    """The precision that the run trains in. Checkpoints of the first release do not record it."""
    frozen_digest: str | None = None
    """With LoRA, a digest of the frozen weights, which are left out of `weights` and of the best weights."""


class _StateFile(BaseModel):
    """The content of `state.json`, except for its format version and its checksum of itself."""

    state: State
    updates: int
    loss_scaler: dict[str, int | float]
    precision: str | None = None
    frozen_digest: str | None = None
    checksums: dict[str, str] = {}
    """The checksums of the checkpoint's files and of the best weights. The first release recorded none."""


@dataclass(frozen=True)
class Checkpoints:
    """A run's `checkpoints` folder, with a folder `step-N` for each checkpoint and files `best-N` for the best weights.

    The weights of the other steps in `State.stored_steps`, which the final model averages, are kept as the best ones are.
    """

    folder: Location
    _best_checksums: dict[int, Checksums] = field(default_factory=dict, init=False, repr=False, compare=False)

    def steps(self) -> list[int]:
        """Return the steps that have a checkpoint, oldest first."""
        return [step for step, folder in self._numbered(_STEP_NAME) if (folder / _STATE).exists()]

    def load(self, step: int) -> Checkpoint:
        folder, stored = self._step_folder(step), self._state_file(step)
        weights, moments = (StoredTensors(folder, files_of(stem, stored.checksums)) for stem in (WEIGHTS, OPTIMIZER))
        attributes = None
        if _ATTRIBUTES in stored.checksums:
            attributes = read_checked(folder / _ATTRIBUTES, stored.checksums[_ATTRIBUTES])
        optimizer = OptimizerState(moments, stored.updates, stored.loss_scaler)
        return Checkpoint(stored.state, weights, optimizer, attributes, stored.precision, stored.frozen_digest)

    def frozen_digest(self) -> str | None:
        """Return the digest of LoRA's frozen weights from the newest checkpoint whose `state.json` can be read."""
        return next((stored.frozen_digest for stored in reversed(self._readable_states(self.steps()))), None)

    def write(self, step: int, stem: str, content: Mapping[str, Tensor] | TensorShard) -> Checksums:
        """Write the `WEIGHTS` or the `OPTIMIZER` tensors of a checkpoint, which `save` must then complete."""
        return write_tensors(self._step_folder(step), stem, content)

    def save(self, checkpoint: Checkpoint, keep: int, shards: Checksums | None = None) -> None:
        """Write a checkpoint, and keep only the newest `keep`. `shards` lists its tensor files, if the workers wrote them."""
        state, optimizer = checkpoint.state, checkpoint.optimizer
        folder = self._step_folder(state.step)
        if shards is None:
            checksums = self.write(state.step, WEIGHTS, checkpoint.weights)
            checksums |= self.write(state.step, OPTIMIZER, optimizer.moments)
        else:
            checksums = _check_visible(folder, shards)
        if checkpoint.attributes is not None:
            (folder / _ATTRIBUTES).write(checkpoint.attributes, durable=True)
            checksums[_ATTRIBUTES] = checksum(checkpoint.attributes)
        best = {name: known for step in sorted(state.stored_steps) for name, known in self._best_files(step).items()}
        checksums |= {name: known or (self.folder / name).sha256() for name, known in best.items()}
        unsharded_version = 2 if checkpoint.frozen_digest else 1
        stored = {
            "format_version": 3 if shards or len(best) > len(state.stored_steps) else unsharded_version,
            "state": state.model_dump(),
            "updates": optimizer.updates,
            "loss_scaler": optimizer.loss_scaler,
            "precision": checkpoint.precision,
            "frozen_digest": checkpoint.frozen_digest,
            "checksums": checksums,
        }
        (folder / _STATE).write_json(stored | {"own_checksum": _json_checksum(stored)}, durable=True)
        self._prune(keep)

    def save_best(self, step: int, weights: Mapping[str, Tensor], needed: Set[int] = frozenset()) -> None:
        self.keep_best(step, self.write_best(step, weights), needed)

    def write_best(self, step: int, content: Mapping[str, Tensor] | TensorShard) -> Checksums:
        return write_tensors(self.folder, _best_stem(step), content)

    def keep_best(self, step: int, written: Checksums, needed: Set[int] = frozenset()) -> None:
        """Record that a step's weights are written. Delete those of steps that neither `needed` nor a checkpoint names."""
        self._best_checksums[step] = _check_visible(self.folder, written)
        self._prune(keep=None, needed={step, *needed})

    def load_best(self, step: int) -> dict[str, Tensor]:
        return dict(StoredTensors(self.folder, self._best_files(step)))

    def set_aside_damaged(self) -> list[str]:
        """Make sure that the newest checkpoint, if any, is undamaged. Return a notice for each fault that was found.

        Damaged checkpoints and their best weights move to a folder `damaged-N`, which is never pruned.
        """
        damaged: dict[int, DamagedCheckpoint] = {}
        repairs, kept = [], 0
        for step in reversed(self.steps()):
            try:
                repairs = self._check_or_repair_best(self._check_step_files(step))
            except DamagedCheckpoint as damage:
                damaged[step] = damage
            else:
                kept = step
                break
        outcome = f"The run goes on from step {kept}." if kept else "The run starts again from its first step."
        sentences = [f"{repair} {outcome}" for repair in repairs]
        if not damaged:
            return sentences
        aside = next(place for n in itertools.count(1) if not (place := self.folder / f"damaged-{n}").exists())
        for step in damaged:
            folder = self._step_folder(step)
            (folder / _STATE).move_to(aside / folder.name / _STATE)  # It goes first, as in `_prune`.
            folder.move_to(aside / folder.name)
        for step, best in self._numbered(_BEST_NAME):
            if step > kept:
                best.move_to(aside / best.name)
        moved = f"was moved to {aside.name}/. {outcome}"
        return [f"{damage} The checkpoint of step {step} {moved}" for step, damage in damaged.items()] + sentences

    def _check_step_files(self, step: int) -> _StateFile:
        stored = self._state_file(step)
        files = files_of(WEIGHTS, stored.checksums) | files_of(OPTIMIZER, stored.checksums)
        for name in (*files, *({_ATTRIBUTES} & stored.checksums.keys())):
            check_file(self._step_folder(step) / name, stored.checksums.get(name))
        return stored

    def _check_or_repair_best(self, stored: _StateFile) -> list[str]:
        """Check the best weights, and restore damaged ones from their step's checkpoint. Return a notice for each repair."""
        repairs = []
        files = [
            (step, *file)
            for step in stored.state.stored_steps
            for file in files_of(_best_stem(step), stored.checksums).items()
        ]
        for step, name, expected in files:
            best, copy = self.folder / name, self._step_folder(step) / name.replace(_best_stem(step), WEIGHTS)
            try:
                check_file(best, expected)
            except DamagedCheckpoint as damage:
                try:
                    check_file(copy, expected)
                except DamagedCheckpoint:
                    raise damage from None
                with copy.open() as source, best.writer(durable=True) as target:
                    shutil.copyfileobj(source, target, 1 << 23)
                repairs.append(f"{damage} It was restored from the checkpoint of step {step}.")
        return repairs

    def _state_file(self, step: int) -> _StateFile:
        file = self._step_folder(step) / _STATE
        with suppress(ValueError, FileNotFoundError):  # It is not JSON, or has the wrong fields.
            content = file.read_json()
            version = content.get("format_version") if isinstance(content, dict) else None
            if isinstance(version, int) and version >= 1:
                check_version(version, FORMAT_VERSION, f"The checkpoint {self._step_folder(step)}")
                recorded, stored = content.pop("own_checksum", None), _StateFile.model_validate(content)
                has_checksums = recorded or stored.checksums
                if stored.state.step == step and (not has_checksums or recorded == _json_checksum(content)):
                    return stored
        raise DamagedCheckpoint(f"{file} is damaged.")

    def _readable_states(self, steps: list[int]) -> list[_StateFile]:
        states = []
        for step in steps:
            with suppress(DamagedCheckpoint):  # Only the newest checkpoint is known to be undamaged.
                states.append(self._state_file(step))
        return states

    def _best_files(self, step: int) -> dict[str, str | None]:
        """Return the files of the best weights, with the checksums that this or an earlier attempt at the run recorded."""
        if step in self._best_checksums:
            return dict(self._best_checksums[step])
        recorded = (
            stored for stored in reversed(self._readable_states(self.steps())) if step in stored.state.stored_steps
        )
        return files_of(_best_stem(step), next((stored.checksums for stored in recorded), {}))

    def _prune(self, keep: int | None, needed: Set[int] = frozenset()) -> None:
        """Delete all but the last `keep` checkpoints, and all best weights except theirs and those of the `needed` steps."""
        kept = self.steps()[-keep if keep else 0 :]
        named = set(needed).union(*(stored.state.stored_steps for stored in self._readable_states(kept)))
        for step, folder in self._numbered(_STEP_NAME):
            if step not in kept and folder.is_folder():
                (folder / _STATE).delete()  # It goes first, so that a half-deleted checkpoint does not look complete.
                folder.delete()
        for step, file in self._numbered(_BEST_NAME):
            if step not in named:
                file.delete()
        for entry in self.folder.children():
            if entry.name.startswith(".best-") and entry.name.endswith(PARTIAL):
                entry.delete()

    def _numbered(self, name: re.Pattern[str]) -> list[tuple[int, Location]]:
        matches = ((int(match[1]), entry) for entry in self.folder.children() if (match := name.fullmatch(entry.name)))
        return sorted(matches, key=lambda each: each[0])

    def _step_folder(self, step: int) -> Location:
        return self.folder / f"step-{step:09d}"


def load_stored(
    network: nn.Module, weights: Mapping[str, Tensor], unsaved: Set[nn.Parameter], *, only_buffers: bool = False
) -> None:
    """Copy a checkpoint's tensors into a new network, one at a time. Only the `unsaved` parameters may be missing."""
    fit_buffers(network, weights)
    targets = {name: tensor for name, tensor in network.state_dict(keep_vars=True).items() if tensor not in unsaved}
    if unmatched := targets.keys() ^ weights.keys():
        raise RunError(f"The checkpoint does not fit the network: only one of them has {min(unmatched)}.")
    for name, tensor in targets.items():
        if not (only_buffers and isinstance(tensor, nn.Parameter)):
            if (stored := weights[name]).shape != tensor.shape:
                raise RunError(f"The checkpoint does not fit the network: their {name} differ in shape.")
            tensor.detach().copy_(stored)


def _best_stem(step: int) -> str:
    return f"best-{step:09d}"


def _json_checksum(content: Mapping[str, Any]) -> str:
    return checksum(json.dumps(content).encode())


def _check_visible(folder: Location, written: Checksums) -> Checksums:
    """Check that this worker sees the files that the others wrote. A node that joined late may have a separate disk."""
    if lost := written.keys() - {file.name for file in folder.children()}:
        raise RunError(f"The first worker cannot see {folder / min(lost)}. All the nodes must share that folder.")
    return dict(written)
