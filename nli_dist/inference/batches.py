"""Group pairs of similar length into batches for inference."""

import numpy as np

BATCH_ROWS = 128
BATCH_TOKENS = 8192
_CACHED_VALUES = 768 * 1024  # the number of activations (tokens × hidden width) that fit in a CPU's cache


def batch_tokens(precision: str, width: int) -> int:
    """Return the token limit of a batch. In int8 memory access is the bottleneck, so a batch must fit the CPU's cache."""
    return min(_CACHED_VALUES // width, BATCH_TOKENS) if precision == "int8" else BATCH_TOKENS


def by_length(
    lengths: np.ndarray, kinds: np.ndarray | None = None, tokens: int = BATCH_TOKENS
) -> tuple[list[np.ndarray], np.ndarray]:
    """Return batches of row indices with similar lengths, and the permutation that restores the original order.

    A batch has at most `BATCH_ROWS` rows and `tokens` tokens, padding included.
    Rows share a batch only if they have the same number in `kinds`.
    """
    kinds = np.zeros_like(lengths) if kinds is None else kinds
    order, starts = np.lexsort((lengths, kinds)), [0]
    for at, (length, kind) in enumerate(zip(lengths[order].tolist(), kinds[order].tolist(), strict=True)):
        rows = at - starts[-1]
        if rows and (rows == BATCH_ROWS or (rows + 1) * length > tokens or kind != kinds[order[at - 1]]):
            starts.append(at)
    return np.split(order, starts[1:]), np.argsort(order)
