"""Save a run's best weights and its checkpoints while it trains.

The first worker gathers a small model and writes it in the background. If the model is large or split by ZeRO stage 3,
every worker writes one shard, and the first worker then marks the checkpoint as complete.
"""

from dataclasses import dataclass

from nli_dist.training.checkpoint.attributes import MethodAttributes
from nli_dist.training.checkpoint.frozen import FrozenWeights
from nli_dist.training.checkpoint.shards import Checksums
from nli_dist.training.checkpoint.store import OPTIMIZER, WEIGHTS, Checkpoint, Checkpoints
from nli_dist.training.engine import Engine, OptimizerState
from nli_dist.training.process_group import Group
from nli_dist.training.state import State
from nli_dist.training.writer import BackgroundWriter


@dataclass(frozen=True)
class CheckpointSaver:
    """Writes the engine's state to a `checkpoints` folder. Every worker must make the same calls."""

    checkpoints: Checkpoints
    keep: int
    """The number of checkpoints to keep."""
    engine: Engine
    group: Group
    writer: BackgroundWriter
    attributes: MethodAttributes
    frozen: FrozenWeights | None = None

    def save_best(self, state: State) -> None:
        """Store the weights of the current step, which is one of `state.stored_steps`."""
        step, needed = state.step, state.stored_steps
        self._wait_for_writes()
        if not self.engine.is_sharded:
            self.writer.write(self.checkpoints.save_best, step, self.engine.weights(), needed)
            return
        checksums = self.checkpoints.write_best(step, self.engine.as_shard(self.engine.weights()))
        self.writer.write(self.checkpoints.keep_best, step, self._gather_checksums(checksums), needed)

    def save_checkpoint(self, state: State) -> None:
        self._wait_for_writes()
        attributes, unsaved = self.attributes.save()
        if unsaved:
            state.add_notices(
                f"A checkpoint cannot hold the method's {', '.join(f'self.{name}' for name in unsaved)}, so a resumed run "
                "would differ. Keep state in tensors, arrays, numbers, text, lists, sets and dicts."
            )
        if self.frozen:
            self.frozen.check_untouched()
        engine, written = self.engine, None
        weights, optimizer = engine.weights(), engine.optimizer_state()
        if engine.is_sharded:
            checksums = self.checkpoints.write(state.step, WEIGHTS, engine.as_shard(weights))
            checksums |= self.checkpoints.write(state.step, OPTIMIZER, engine.as_shard(optimizer.moments))
            weights, optimizer = {}, OptimizerState({}, optimizer.updates, optimizer.loss_scaler)
            written = self._gather_checksums(checksums)
        digest = self.frozen.digest if self.frozen else None
        checkpoint = Checkpoint(state.model_copy(deep=True), weights, optimizer, attributes, engine.precision, digest)
        self.writer.write(self.checkpoints.save, checkpoint, self.keep, written)

    def _wait_for_writes(self) -> None:
        """Wait for earlier writes, or copies would pile up behind a slow disk and pruning could remove a half-written shard."""
        self.writer.check(wait=True)
        if self.engine.is_sharded:
            self.group.gather(None)

    def _gather_checksums(self, checksums: Checksums) -> Checksums:
        return {name: value for part in self.group.gather(checksums) for name, value in part.items()}
