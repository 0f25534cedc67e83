"""The workers of one run, and what they exchange."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def span(values: int, rank: int, size: int) -> slice:
    """A worker's part of a flattened tensor, as ZeRO stage 3 cuts it: equal parts, but for a short or empty end."""
    each = -(-values // size)
    return slice(min(rank * each, values), min((rank + 1) * each, values))


@dataclass(frozen=True)
class Group:
    rank: int
    size: int
    device: torch.device

    @property
    def leads(self) -> bool:
        """Whether this is the worker that writes the run's files."""
        return self.rank == 0

    def gather(self, value: T) -> list[T]:
        """Every worker's value, by rank."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def from_leader(self, value: T) -> T:
        return self.gather(value if self.leads else None)[0]  # type: ignore[return-value]

    def span(self, values: int) -> slice:
        return span(values, self.rank, self.size)

    def scatter(self, tensor: Tensor) -> Tensor:
        """This worker's `span` of the first worker's tensor, on the CPU. The others' tensors give only the shape."""
        if self.leads:
            whole = tensor.detach().to(self.device).flatten()
        else:
            whole = torch.empty(tensor.numel(), dtype=tensor.dtype, device=self.device)
        if self.size > 1:
            dist.broadcast(whole, 0)
        return whole[self.span(len(whole))].to("cpu", copy=True)

    def whole_batch(self, own: Mapping[str, Tensor], rows: int) -> dict[str, Tensor]:
        """Every worker's rows of a batch of `rows`, in the batch's order and in fp32, in one exchange.

        Each worker can thus compute the loss of the whole batch. Gradients reach this worker's rows only, multiplied
        by the number of workers. The mean of the workers' gradients is then that loss's gradient, whatever the loss
        does across rows, and also where it reads a parameter directly.
        """
        widths = [tensor.shape[1:].numel() for tensor in own.values()]
        columns = [
            tensor.float().reshape(len(tensor), width) for tensor, width in zip(own.values(), widths, strict=True)
        ]
        matrix = torch.cat(columns, 1)
        if self.size > 1:
            if matrix.requires_grad:
                matrix.register_hook(lambda gradient: gradient * self.size)
            matrix = torch.nn.functional.pad(matrix, (0, 0, 0, -(-rows // self.size) - len(matrix)))
            parts = [torch.empty_like(matrix) for _ in range(self.size)]
            dist.all_gather(parts, matrix.detach())
            parts[self.rank] = matrix
            matrix = torch.stack(parts, 1).flatten(0, 1)[:rows]  # row i of a batch belongs to worker i % size
        parts = list(matrix.split(widths, 1))
        return {name: part.reshape(rows, *own[name].shape[1:]) for name, part in zip(own, parts, strict=True)}

    def whole_column(self, own: list[T], rows: int) -> list[T]:
        """As `whole_batch`, for values that are not tensors, such as ids and text."""
        parts = self.gather(own)
        return [parts[row % self.size][row // self.size] for row in range(rows)]
