"""How pairs are put in batches to be scored."""

import numpy as np

BATCH_ROWS = 128
BATCH_TOKENS = 8192
_CACHED_VALUES = 768 * 1024  # tokens × hidden width


def batch_tokens(precision: str, width: int) -> int:
    """int8's products are so quick that the work between them counts, so its batches are kept within a CPU's cache."""
    return min(_CACHED_VALUES // width, BATCH_TOKENS) if precision == "int8" else BATCH_TOKENS


def by_length(
    lengths: np.ndarray, kinds: np.ndarray | None = None, tokens: int = BATCH_TOKENS
) -> tuple[list[np.ndarray], np.ndarray]:
    """Batches of rows of similar length, and the permutation that puts their results back in order.

    A batch has at most `BATCH_ROWS` rows and, padded, `tokens` tokens. Rows of different `kinds` are kept apart.
    """
    kinds = np.zeros_like(lengths) if kinds is None else kinds
    order, starts = np.lexsort((lengths, kinds)), [0]
    for at, (length, kind) in enumerate(zip(lengths[order].tolist(), kinds[order].tolist(), strict=True)):
        rows = at - starts[-1]
        if rows and (rows == BATCH_ROWS or (rows + 1) * length > tokens or kind != kinds[order[at - 1]]):
            starts.append(at)
    return np.split(order, starts[1:]), np.argsort(order)
