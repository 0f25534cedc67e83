"""Guards against decompression bombs. They measure a file's unpacked size before a library unpacks it in memory."""

import zipfile
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from nli_dist.errors import InputError
from nli_dist.io.readers.formats.base import File

MAX_RATIO = 100
"""A part may unpack to at most this many times its stored size, once it is larger than the free sizes below."""
FREE_BYTES = 256_000_000
FREE_WORKBOOK_BYTES = 32_000_000

_FRAMES = (0xFD2FB528, 0x184D2204)  # These start a Zstandard frame and an LZ4 frame.


def check(file: File, part: str, stored: int, unpacked: float, free: int = FREE_BYTES) -> None:
    if unpacked > max(free, MAX_RATIO * stored):
        raise InputError(
            f"{file.name}: {part} unpacks to more than {free // 10**6} MB and more than {MAX_RATIO} times its stored "
            "size, which is the limit. Save the data as JSON Lines or CSV, which are read a row at a time."
        )


def check_gzip(file: File) -> None:
    """Check a gzipped file of a binary format. Text files need no check, because they are read line by line."""
    if file.is_gzipped:
        stored, unpacked = file.location.info().size, 0
        with file.binary() as stream:
            while block := stream.read(1 << 22):
                unpacked += len(block)
                check(file, "the file", stored, unpacked)


def check_workbook(file: File, stream: Any) -> None:
    with zipfile.ZipFile(stream) as archive:  # `zipfile` never reads past a member's declared size.
        unpacked = sum(member.file_size for member in archive.infolist())
    check(file, "the workbook", file.location.info().size, unpacked, FREE_WORKBOOK_BYTES)


def check_arrow(file: File, messages: Iterable[pa.ipc.Message]) -> None:
    """Check each record batch. PyArrow does not report its unpacked size, but each compressed buffer starts with it."""
    for message in messages:
        if message.body is None or not message.body.size:
            continue
        words = np.frombuffer(message.body, "<u4", message.body.size // 8 * 2).reshape(-1, 2)
        before_frames = words[:-1][np.isin(words[1:, 0], _FRAMES)].astype(np.float64)
        sizes = before_frames[:, 0] + before_frames[:, 1] * 2**32
        check(file, "a record batch", message.body.size, sizes[sizes < 2**40].sum())
        if message.type == "record batch" and not len(sizes) and message.body.size > 1 << 16:
            return  # The file is not compressed.
