"""The uses of Ray's private APIs. Check each of them against Ray's source when Ray is upgraded."""

import time
from collections.abc import Mapping

import ray
from ray.data import DataContext
from ray.data._internal.execution.execution_callback import ExecutionCallback

_PAUSE_SECONDS = 0.1


def free_resources() -> list[Mapping[str, float]]:
    """Return the resources of each node that no task, actor or placement group holds."""
    return list(ray._private.state.available_resources_per_node().values())


class _Pause(ExecutionCallback):
    def on_execution_step(self, executor: object) -> None:
        time.sleep(_PAUSE_SECONDS)


def pace_executor(context: DataContext, blocks_per_pass: int) -> None:
    """Make Ray Data's executor pause after each pass of its loop, and take that many blocks from a task in one pass.

    Ray 2.61's executor does not sleep while it waits for a slow consumer, so it would use a whole core for the length
    of a training run. By default, it also takes only two blocks from a task in each pass.
    """
    context.custom_execution_callback_classes = [_Pause]
    context._max_num_blocks_in_streaming_gen_buffer = blocks_per_pass
