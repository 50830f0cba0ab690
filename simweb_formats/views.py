"""What is drawn of a file, or of two: its arrays, and one of them as a curve, a slice or a map.

Call these through child.py. Where there are more values than can be drawn, the extremes are kept, so
that neither a spike nor the largest difference is lost.
"""

import math
import re
from array import array as packed
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from simweb_formats import kinds, numbers
from simweb_formats.arrays import Array, Index, Region, find, open_arrays
from simweb_formats.comparers import archives, fields
from simweb_formats.comparers.source import Source
from simweb_formats.errors import Unreadable, Unsupported
from simweb_formats.tables import Table
from simweb_formats.tolerances import FieldTolerances

MOST_LISTED = 2000
MOST_READ = 1 << 25
MOST_POINTS = 10_000
MOST_SIDE = 256
_FEW = 4  # an axis no longer than this is taken for components

Arrays = dict[str, Array]


def view(
    paths: list[str], name: str, scratch: str, wanted: str, at: str, near: list[int], most: int = MOST_POINTS
) -> dict[str, Any]:
    """The arrays of the last file and, if one is `wanted`, its drawing. With two, the baseline is first.

    `at` chooses a part, as `3,:,10:20` does in NumPy. Without it, the part goes through the index `near`.
    """
    with _opened(paths, name, scratch) as sides:
        arrays = sorted(sides[-1].values(), key=lambda array: array.is_attribute)
        found = {"count": len(arrays), "arrays": [_described(array) for array in arrays[:MOST_LISTED]]}
        if not wanted:
            return found | {"view": None}
        with np.errstate(all="ignore"):
            return found | {"view": _drawing([find(side, wanted) for side in sides], at, tuple(near), most)}


def table_curves(paths: list[str], name: str, scratch: str, first: list[str], most: int) -> dict[str, Any]:
    """For each table its first column and `most` others, with those named in `first` ahead of the rest."""
    with _opened(paths, name, scratch) as sides, np.errstate(all="ignore"):
        names = list(dict.fromkeys(column for side in sides for column in side))
        others = [column for column in dict.fromkeys(first + names) if column in names[1:]]
        chosen = names[:1] + others[:most]
        tables = [{column: side[column].whole() for column in chosen if column in side} for side in sides]
        series = [values for table in tables for values in table.values()]
        if len(tables) == 2:
            series += [_difference(tables[0][one], tables[1][one]) for one in tables[0] if one in tables[1]]
        rows = _telling(series, MOST_POINTS)
        return {
            "curves": [
                [[column, values[rows[rows < len(values)]].tolist()] for column, values in table.items()]
                for table in tables
            ],
            "rows": (rows + 1).tolist(),
            "row_count": max(map(len, series), default=0),
            "left_out": len(names) - len(chosen),
        }


@contextmanager
def _opened(paths: list[str], name: str, scratch: str) -> Iterator[list[Arrays]]:
    with ExitStack() as opened:
        sources = [opened.enter_context(archives.decompressed(Source(path, name, scratch))) for path in paths]
        if not all(source.kind in kinds.OF_ARRAYS for source in sources):
            yield [_columns(source) for source in sources]
        elif len(sources) == 2:
            sides = opened.enter_context(fields.open_both(sources[0], sources[1], FieldTolerances()))
            yield [sides.old, sides.new]
        else:
            yield [opened.enter_context(open_arrays(sources[0].path, sources[0].name))]


def _columns(source: Source) -> Arrays:
    """Those that hold mostly numbers."""
    with source.open_text() as file:
        table = Table(file, source.name) if source.kind == "text" else None
        if not (table and table.is_regular):
            raise Unsupported("it holds neither arrays nor a table")
        columns = [packed("d") for _ in table.names]
        words = [0] * len(columns)
        padding = [""] * len(columns)
        for row in table.rows:
            for place, (column, cell) in enumerate(zip(columns, row + padding, strict=False)):
                try:
                    column.append(float(cell))
                except ValueError:
                    number = numbers.parse(cell)
                    column.append(math.nan if number is None else number)
                    words[place] += number is None
    return {
        name: Array.of(name, column, axes=("row",))
        for name, column, count in zip(table.names, columns, words, strict=True)
        if 2 * count < len(column)
    }


def _described(array: Array) -> dict[str, Any]:
    value = None
    if array.size <= 9 and (array.is_attribute or not array.shape):
        shown = (
            one.decode(errors="replace") if isinstance(one, bytes) else str(one) for one in array.whole().flat
        )
        value = ", ".join(shown)[:200]
    return {
        "name": array.name,
        "shape": list(array.shape),
        "type": array.type_name,
        "axes": list(array.axes),
        "value": value,
        "drawable": array.is_numeric and array.size > 1 and not array.is_attribute,
    }


def _drawing(arrays: list[Array], at: str, near: Index, most: int) -> dict[str, Any]:
    first = arrays[0]
    if not all(array.is_numeric and array.size and array.shape for array in arrays):
        raise Unreadable(f'"{first.name}" is no array of numbers')
    if len({len(array.shape) for array in arrays}) > 1:
        raise Unreadable(f'"{first.name}" has another number of axes in each run; look at each by itself')
    shape = tuple(max(lengths) for lengths in zip(*(array.shape for array in arrays), strict=True))
    at = at or _default_part(shape, near)
    region, free = _parse_part(at, shape)
    parts = [_read_part(array, region, free) for array in arrays]
    if len(parts) == 2:
        parts.append(_difference(*parts))
    starts = [region[axis].start + (first.axes == ("row",)) for axis in free]
    if len(free) == 2:
        drawn = _slice(parts, starts, min(MOST_SIDE, math.isqrt(8 * most)))
    else:
        drawn = _curve(parts, starts[0], most)
        if first.positions and free == [0] and first.shape == shape:
            drawn |= _map(first.positions()[drawn["x"]])
    values = drawn.pop("parts")
    return drawn | {
        "array": first.name,
        "at": at,
        "shape": list(shape),
        "axes": drawn.get("axes") or [first.axes[axis] if first.axes else f"axis {axis}" for axis in free],
        "values": values[:2],
        "difference": values[2] if len(values) > 2 else None,
        "thinned": np.size(values[-1]) < parts[-1].size,
        "modulus": first.dtype.kind == "c",
    }


def _default_part(shape: Index, near: Index) -> str:
    long = [axis for axis, length in enumerate(shape) if length > _FEW]
    free = (long or [axis for axis, length in enumerate(shape) if length > 1] or [0])[-2:]
    if len(near) != len(shape):
        near = (0,) * len(shape)
    side = (
        MOST_READ
        if math.prod(shape[axis] for axis in free) <= MOST_READ
        else int(MOST_READ ** (1 / len(free)))
    )
    parts = []
    for axis, (index, length) in enumerate(zip(near, shape, strict=True)):
        if axis not in free:
            parts.append(str(index))
        elif length <= side:
            parts.append(":")
        else:
            start = min(max(index - side // 2, 0), length - side)
            parts.append(f"{start}:{start + side}")
    return ",".join(parts)


def _parse_part(at: str, shape: Index) -> tuple[Region, list[int]]:
    """The region, and the axes along which it is drawn."""
    words = at.replace(" ", "").strip("[]").split(",")
    advice = f'give an index or a range for each of its {len(shape)} axes, as in "{_default_part(shape, ())}"'
    if len(words) != len(shape):
        raise Unreadable(f'"{at[:80]}" is no part of it: {advice}')
    region = []
    free = []
    for axis, (word, length) in enumerate(zip(words, shape, strict=True)):
        if bounds := re.fullmatch(r"(-?\d+)?:(-?\d+)?", word):
            chosen = range(length)[int(bounds[1] or 0) : int(bounds[2] or length)]
            free.append(axis)
        elif re.fullmatch(r"-?\d+", word):
            chosen = range(length)[int(word) :][:1] if int(word) >= -length else range(0)
        else:
            raise Unreadable(f'"{at[:80]}" is no part of it: {advice}')
        if not chosen:
            raise Unreadable(f'"{word[:80]}" is outside axis {axis}, which runs from 0 to {length - 1}')
        region.append(slice(chosen.start, chosen.stop))
    if len(free) not in (1, 2):
        raise Unreadable('a curve takes one range, such as ":", and a slice takes two')
    if math.prod(part.stop - part.start for part in region) > MOST_READ:
        raise Unreadable(f'at most {MOST_READ:,} values can be drawn; narrow a range, as in "0:1000"')
    return tuple(region), free


def _read_part(array: Array, region: Region, free: list[int]) -> np.ndarray:
    """Where this run's array is shorter than the other's, so is its part."""
    own = tuple(slice(*part.indices(length)[:2]) for part, length in zip(region, array.shape, strict=True))
    if any(part.start >= part.stop for part in own):
        return np.empty((0,) * len(free))
    block = array.read(own)
    values = block.astype(complex if block.dtype.kind == "c" else float)
    values[array.is_fill(block)] = np.nan
    return values.reshape([block.shape[axis] for axis in free])


def _difference(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Of the part that both have. It is infinite where a NaN came or went."""
    shared = tuple(slice(min(lengths)) for lengths in zip(old.shape, new.shape, strict=True))
    old, new = old[shared], new[shared]
    difference = new - old
    difference[old == new] = 0
    difference[np.isnan(old) != np.isnan(new)] = np.inf
    return difference


def _real(values: np.ndarray) -> np.ndarray:
    return np.abs(values) if values.dtype.kind == "c" else values


def _curve(parts: list[np.ndarray], start: int, most: int) -> dict[str, Any]:
    parts = [_real(part) for part in parts]
    kept = _telling(parts, most)
    return {
        "kind": "curve",
        "x": (kept + start).tolist(),
        "y": [],
        "parts": [part[kept[kept < len(part)]].tolist() for part in parts],
    }


def _map(positions: np.ndarray) -> dict[str, Any]:
    """A mesh, seen along the axis in which it is thinnest."""
    across, up = sorted(np.argsort(-np.ptp(positions, axis=0), kind="stable")[:2])
    if not np.ptp(positions[:, across]) or not np.ptp(positions[:, up]):
        return {}
    return {
        "kind": "map",
        "x": positions[:, across].tolist(),
        "y": positions[:, up].tolist(),
        "axes": ["xyz"[across], "xyz"[up]],
    }


def _slice(parts: list[np.ndarray], starts: list[int], side: int) -> dict[str, Any]:
    rows, columns = (max(lengths) for lengths in zip(*(part.shape for part in parts), strict=True))
    steps = math.ceil(rows / side), math.ceil(columns / side)
    return {
        "kind": "slice",
        "x": list(range(starts[1], starts[1] + columns, steps[1])),
        "y": list(range(starts[0], starts[0] + rows, steps[0])),
        "parts": [_coarse(_real(part), steps).tolist() for part in parts],
    }


def _coarse(values: np.ndarray, steps: tuple[int, int]) -> np.ndarray:
    """Of each tile, the value that is farthest from zero."""
    if not values.size:
        return values
    low = high = values
    for axis, step in enumerate(steps):
        edges = np.arange(0, values.shape[axis], step)
        low = np.fmin.reduceat(low, edges, axis)
        high = np.fmax.reduceat(high, edges, axis)
    return np.where(-low > high, low, high)


def _telling(series: list[np.ndarray], most: int) -> np.ndarray:
    """About `most` positions: in each stretch, each series' least, greatest and first non-finite value."""
    length = max(map(len, series), default=0)
    if length <= most:
        return np.arange(length)
    step = math.ceil(length / max(most // (2 * len(series)), 1))
    kept = [np.array([0])]
    for values in filter(len, series):
        stretches = np.pad(values, (0, -len(values) % step), "edge").reshape(-1, step)
        starts = np.arange(0, len(values), step)
        odd = ~np.isfinite(stretches)
        kept.append(starts + np.where(odd, np.inf, stretches).argmin(axis=1))
        kept.append(starts + np.where(odd, -np.inf, stretches).argmax(axis=1))
        kept.append((starts + odd.argmax(axis=1))[odd.any(axis=1)])
        kept.append(np.array([len(values) - 1]))
    return np.unique(np.concatenate(kept))
