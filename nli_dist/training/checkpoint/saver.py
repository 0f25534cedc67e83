"""Save a run while it trains: its best weights so far, and its checkpoints.

The first worker gathers a small model and writes it in the background. Of a large or a split one, every worker writes
its own share, and the first then marks the checkpoint as whole.
"""

from dataclasses import dataclass
from functools import cached_property

from nli_dist.io.storage import Location
from nli_dist.training.checkpoint.attributes import Attributes
from nli_dist.training.checkpoint.frozen import FrozenWeights
from nli_dist.training.checkpoint.shards import Checksums
from nli_dist.training.checkpoint.store import OPTIMIZER, WEIGHTS, Checkpoint, Checkpoints
from nli_dist.training.engine import Engine, OptimizerState
from nli_dist.training.process_group import Group
from nli_dist.training.state import State
from nli_dist.training.writer import BackgroundWriter


@dataclass(frozen=True)
class Saver:
    """Every worker must make the same calls."""

    folder: Location
    keep: int
    engine: Engine
    group: Group
    writer: BackgroundWriter
    attributes: Attributes
    frozen: FrozenWeights | None = None

    @cached_property
    def _checkpoints(self) -> Checkpoints:
        return Checkpoints(self.folder)

    def best(self, step: int) -> None:
        self._wait()
        if not self.engine.in_shares:
            self.writer.write(self._checkpoints.save_best, step, self.engine.weights())
            return
        own = self._checkpoints.write_best(step, self.engine.shared(self.engine.weights()))
        self.writer.write(self._checkpoints.keep_best, step, self._of_all(own))

    def checkpoint(self, state: State) -> None:
        self._wait()
        attributes, lost = self.attributes.save()
        if lost:
            state.tell(
                f"A checkpoint cannot hold the method's {', '.join(f'self.{name}' for name in lost)}, so a resumed run "
                "would differ. Keep state in tensors, arrays, numbers, text, lists, sets and dicts."
            )
        if self.frozen:
            self.frozen.check_untouched()
        engine, written = self.engine, None
        weights, optimizer = engine.weights(), engine.optimizer_state()
        if engine.in_shares:
            own = self._checkpoints.write(state.step, WEIGHTS, engine.shared(weights))
            own |= self._checkpoints.write(state.step, OPTIMIZER, engine.shared(optimizer.moments))
            weights, optimizer = {}, OptimizerState({}, optimizer.updates, optimizer.loss_scaler)
            written = self._of_all(own)
        digest = self.frozen.digest if self.frozen else None
        checkpoint = Checkpoint(state.model_copy(deep=True), weights, optimizer, attributes, engine.precision, digest)
        self.writer.write(self._checkpoints.save, checkpoint, self.keep, written)

    def _wait(self) -> None:
        """For earlier writes: copies would pile up behind a slow disk, and pruning would remove a share half written."""
        self.writer.check(wait=True)
        if self.engine.in_shares:
            self.group.gather(None)

    def _of_all(self, own: Checksums) -> Checksums:
        return {name: checksum for each in self.group.gather(own) for name, checksum in each.items()}
