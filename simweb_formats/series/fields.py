"""One value from an array of any size, which is read a block at a time."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from simweb_formats.arrays import Array, find, open_arrays
from simweb_formats.errors import Unreadable
from simweb_formats.series.values import check_count, how_many_skipped, total


def take_from(path: str, file_name: str, field: str, take: str, skip: int = 0, percent: float = 0) -> Any:
    """Raises Unreadable, or what a library raises."""
    with open_arrays(path, file_name) as arrays:
        array = find(arrays, field)
        if array.dtype.kind not in "biuf":
            raise Unreadable(f'"{field}" holds {array.type_name}, not real numbers')
        count = array.size
        if array.fills:
            count = sum(block.size for block in array.values())
        skipped = how_many_skipped(count, skip, percent)
        if take == "count":
            return max(count - skipped, 0)
        if not count:
            raise Unreadable(f'"{field}" has no values')
        check_count(count, skipped, take)
        return _reduce(_blocks(array, skipped), take, count - skipped)


def _blocks(array: Array, skipped: int) -> Iterator[np.ndarray]:
    for block in array.values():
        if skipped < block.size:
            yield block[skipped:].astype(_widest(block), copy=False)
        skipped = max(skipped - block.size, 0)


def _widest(block: np.ndarray) -> type:
    return {"f": np.float64, "u": np.uint64}.get(block.dtype.kind, np.int64)


def _reduce(blocks: Iterator[np.ndarray], take: str, count: int) -> Any:
    if take == "first":
        return next(blocks)[0].item()
    if take == "last":
        return [block[-1].item() for block in blocks][-1]
    if take == "all":
        return [value for block in blocks for value in block.tolist()]
    if take in ("min", "max"):
        extremes = [getattr(block, take)().item() for block in blocks]
        if any(value != value for value in extremes):
            return math.nan
        return min(extremes) if take == "min" else max(extremes)
    whole = total([_sum(block) for block in blocks])
    return whole if take == "sum" else whole / count


def _sum(block: np.ndarray) -> Any:
    if block.dtype.kind == "f":
        return block.sum().item()
    return block.sum(dtype=object)  # 64 bits would wrap around
