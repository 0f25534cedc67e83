"""A seekable file over an object in a bucket."""

import io
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

BLOCK_BYTES = 2**21
"""A file is fetched in blocks of this size, so that small reads near each other need only one request."""
_KEPT_BLOCKS = 16  # Parquet's reader moves through all its columns at the same time.


class BucketFile(io.RawIOBase):
    """A file of `size` bytes. `fetch(start, end)` returns a range of them."""

    def __init__(self, size: int, fetch: Callable[[int, int], bytes]) -> None:
        self._size, self._position, self._reading = size, 0, threading.Lock()
        self._block = lru_cache(_KEPT_BLOCKS)(lambda start: fetch(start, min(start + BLOCK_BYTES, size)))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}[whence]
        if position < 0:
            raise OSError("Cannot seek to before the start of the file.")
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        with self._reading:
            if self.closed:
                raise ValueError("The file is closed.")
            target, filled = memoryview(buffer).cast("B"), 0
            while filled < len(target) and self._position < self._size:
                offset = self._position % BLOCK_BYTES
                piece = memoryview(self._block(self._position - offset))[offset : offset + len(target) - filled]
                target[filled : filled + len(piece)] = piece
                filled += len(piece)
                self._position += len(piece)
            return filled

    def close(self) -> None:
        """Wait for a read by one of Arrow's threads. A process that exits during such a read may hang or crash."""
        with self._reading:
            super().close()
            self._block.cache_clear()
