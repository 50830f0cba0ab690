"""NumPy's .npy, whose one array is named `array`, and .npz. Arrays of objects are pickles, and refused."""

import io
import math
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO

import numpy as np
from numpy.lib import format as npy

from simweb_formats.arrays import BLOCK_VALUES, Array, Region
from simweb_formats.errors import Unreadable, Unsupported


@contextmanager
def read(path: str) -> Iterator[list[Array]]:
    with open(path, "rb") as file, ExitStack() as opened:
        if file.peek(2).startswith(b"PK"):
            archive = opened.enter_context(zipfile.ZipFile(file))
            yield [
                _array(member.filename.removesuffix(".npy"), archive.open(member), member.file_size)
                for member in archive.infolist()
            ]
            return
        # A program may save several arrays to one open file.
        size = os.path.getsize(path)
        arrays = [_array("array", file, size)]
        while file.tell() < size:
            arrays.append(_array(f"array {len(arrays) + 1}", file, size))
        yield arrays


def _array(name: str, file: IO[bytes], size: int) -> Array:
    """Blocks are read from the file itself, as the pages of a memory map would count as memory in use."""
    if npy.read_magic(file) == (1, 0):
        shape, by_columns, dtype = npy.read_array_header_1_0(file)
    else:
        shape, by_columns, dtype = npy.read_array_header_2_0(file)
    if dtype.hasobject:
        raise Unsupported("it holds pickled Python objects, which are never loaded")
    start = file.tell()
    end = start + math.prod(shape) * dtype.itemsize
    if size < end:
        raise Unreadable(f"it is cut: it has {size:,} of its {end:,} bytes")
    if isinstance(file, io.BufferedReader):
        file.seek(end)

    def read(region: Region) -> np.ndarray:
        if by_columns:
            return _block(file, start, dtype, shape[::-1], region[::-1]).T
        return _block(file, start, dtype, shape, region)

    return Array(name, shape, dtype, read, _run_of_columns(shape) if by_columns else None)


def _run_of_columns(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A block that lies in one piece in the file, when the first axis runs fastest."""
    block: list[int] = []
    for length in shape:
        block.append(max(min(length, BLOCK_VALUES // math.prod(block)), 1))
    return tuple(block)


def _block(
    file: IO[bytes], start: int, dtype: np.dtype, shape: tuple[int, ...], region: Region
) -> np.ndarray:
    if not shape:
        file.seek(start)
        return np.frombuffer(file.read(dtype.itemsize), dtype).reshape(())
    rows = range(shape[0])[region[0]]
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    wanted = [len(range(length)[part]) for length, part in zip(shape, region, strict=True)]
    if rows.step == 1 and len(rows) * row_bytes <= max(2 * math.prod(wanted) * dtype.itemsize, 1 << 24):
        file.seek(start + rows.start * row_bytes)
        whole_rows = np.frombuffer(file.read(len(rows) * row_bytes), dtype).reshape(len(rows), *shape[1:])
        return whole_rows[(slice(None), *region[1:])]
    block = np.empty(wanted, dtype)
    for at, row in enumerate(rows):
        block[at] = _block(file, start + row * row_bytes, dtype, shape[1:], region[1:])
    return block
