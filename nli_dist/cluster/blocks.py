"""The dataset from which each of Ray Data's passes starts. The processes that feed a run import this, so it is kept light."""

import ray.data


def numbered_blocks(count: int) -> ray.data.Dataset:
    """Return a dataset whose column `number` counts from 0, with one row in each block. Its order is preserved."""
    dataset = ray.data.from_items([{"number": number} for number in range(count)], override_num_blocks=count)
    dataset.context.execution_options.preserve_order = True
    dataset.context.enable_progress_bars = False
    return dataset
