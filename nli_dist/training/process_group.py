"""A run's group of workers, and the collective operations between them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def span(values: int, rank: int, size: int) -> slice:
    """Return a worker's part of a flattened tensor, as ZeRO stage 3 cuts it. The last parts may be short or empty."""
    length = math.ceil(values / size)
    return slice(min(rank * length, values), min((rank + 1) * length, values))


@dataclass(frozen=True)
class Group:
    """One worker's view of the process group. Every worker must make the same collective calls in the same order."""

    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        """Whether this is the first worker, which writes the run's files."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Return every worker's value, in order of rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def from_leader(self, value: T) -> T:
        """Return the first worker's value on every worker."""
        return self.gather(value if self.leads else None)[0]  # type: ignore[return-value]

    def span(self, values: int) -> slice:
        return span(values, self.rank, self.size)

    def scatter(self, tensor: Tensor) -> Tensor:
        """Return this worker's `span` of the first worker's tensor, on the CPU. Other workers' tensors give only the shape."""
        if self.leads:
            whole = tensor.detach().to(self.device).flatten()
        else:
            whole = torch.empty(tensor.numel(), dtype=tensor.dtype, device=self.device)
        if self.size > 1:
            dist.broadcast(whole, 0)
        return whole[self.span(len(whole))].to("cpu", copy=True)

    def whole_batch(self, local: Mapping[str, Tensor], rows: int) -> dict[str, Tensor]:
        """Gather every worker's rows of a global batch with `rows` rows, in the batch's order and in fp32.

        So each worker can compute the loss of the whole batch. Gradients reach only this worker's rows, multiplied by
        the number of workers. The mean of the workers' gradients is then the gradient of that loss, even if the loss
        combines rows or reads a parameter directly.
        """
        widths = [tensor.shape[1:].numel() for tensor in local.values()]
        columns = [
            tensor.float().reshape(len(tensor), width) for tensor, width in zip(local.values(), widths, strict=True)
        ]
        matrix = torch.cat(columns, 1)
        if self.size > 1:
            if matrix.requires_grad:
                matrix.register_hook(lambda gradient: gradient * self.size)
            matrix = torch.nn.functional.pad(matrix, (0, 0, 0, math.ceil(rows / self.size) - len(matrix)))
            parts = [torch.empty_like(matrix) for _ in range(self.size)]
            dist.all_gather(parts, matrix.detach())
            parts[self.rank] = matrix
            matrix = torch.stack(parts, 1).flatten(0, 1)[:rows]  # Row i of a batch belongs to worker i % size.
        parts = list(matrix.split(widths, 1))
        return {name: part.reshape(rows, *local[name].shape[1:]) for name, part in zip(local, parts, strict=True)}

    def whole_column(self, local: list[T], rows: int) -> list[T]:
        """Gather values that are not tensors, such as ids and text, in the same order as `whole_batch`."""
        parts = self.gather(local)
        return [parts[row % self.size][row // self.size] for row in range(rows)]
