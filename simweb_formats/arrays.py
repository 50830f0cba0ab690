"""A file's arrays, by name, whatever its format. Use this only in a child process: see child.py.

with open_arrays("field.h5") as arrays:
    peak = max(block.max() for block in find(arrays, "u").values())
"""

import difflib
import importlib
import itertools
import math
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from simweb_formats import kinds
from simweb_formats.errors import Unreadable, Unsupported

Region = tuple[slice, ...]
Index = tuple[int, ...]

BLOCK_VALUES = 1 << 19
_READERS = {
    "hdf5": "hdf5",
    "netcdf": "netcdf",
    "npy": "numpy_files",
    "npz": "numpy_files",
    "zip": "numpy_files",
    "vtk": "vtk",
    "image": "images",
    "openfoam": "openfoam",
}


@dataclass
class Array:
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Region], np.ndarray]  # takes a slice for each axis
    chunks: tuple[int, ...] | None = None  # the pieces in which it is stored
    axes: tuple[str, ...] = ()  # their names, where the format has any
    fills: tuple[Any, ...] = ()  # values that stand for "no value"
    locate: Callable[[Index], str] | None = None  # says where a value is, better than its index does
    is_attribute: bool = False
    is_exact: bool = False  # it counts or numbers things, so no tolerance applies
    along: str = ""  # "points" or "cells", if its first axis runs over those of an unstructured mesh
    positions: Callable[[], np.ndarray] | None = None  # of those points or cells
    elsewhere: bool = False  # it only names data in another file, which is never opened

    @classmethod
    def of(cls, name: str, values: Any, **more: Any) -> "Array":
        held = np.asarray(values)
        return cls(name, held.shape, held.dtype, lambda region: np.asarray(held[region]), **more)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_numeric(self) -> bool:
        return self.dtype.kind in "biufc"

    @property
    def type_name(self) -> str:
        """Byte order and the length of texts are matters of storage."""
        if self.dtype.kind in "SUO":
            return "text"
        return self.dtype.name

    @property
    def shape_text(self) -> str:
        return " × ".join(map(str, self.shape)) or "scalar"

    def whole(self) -> np.ndarray:
        return self.read(tuple(slice(0, length) for length in self.shape))

    def regions(self) -> Iterator[Region]:
        """Blocks that cover it and fit in memory. None divides a chunk, which would be unpacked twice."""
        if not self.size:
            return
        block = list(self.chunks or [1] * len(self.shape))
        most = BLOCK_VALUES * 8 // max(self.dtype.itemsize, 8)
        for axis in reversed(range(len(block))):
            times = max(most // math.prod(block), 1)
            block[axis] = min(block[axis] * times, self.shape[axis])
        starts = [range(0, length, step) for length, step in zip(self.shape, block, strict=True)]
        for corner in itertools.product(*starts):
            yield tuple(
                slice(start, min(start + step, length))
                for start, step, length in zip(corner, block, self.shape, strict=True)
            )

    def values(self) -> Iterator[np.ndarray]:
        """All values but the fills, in flat blocks, with the last axis running fastest."""
        in_order = Array(self.name, self.shape, self.dtype, self.read)
        if self.chunks and self.chunks[0] * math.prod(self.shape[1:]) <= 32 * BLOCK_VALUES:
            in_order.chunks = (self.chunks[0], *self.shape[1:])
        for region in in_order.regions():
            block = self.read(region).ravel()
            if self.fills:
                block = block[~self.is_fill(block)]
            if block.size:
                yield block

    def is_fill(self, block: np.ndarray) -> np.ndarray:
        found = np.zeros(block.shape, bool)
        for fill in self.fills:
            found |= np.isnan(block) if fill != fill else block == fill
        return found

    def place(self, index: Index) -> str:
        if self.locate:
            return self.locate(index)
        if self.axes:
            return ", ".join(f"{axis} {at}" for axis, at in zip(self.axes, index, strict=True))
        return str(list(index)) if index else ""

    def members(self) -> Iterator["Array"]:
        """Itself, or for an array of records an array for each member, named `table.member`."""
        if not self.dtype.names:
            yield self
            return
        for member in self.dtype.names:
            yield from self._member(member).members()

    def _member(self, member: str) -> "Array":
        dtype = self.dtype[member]
        outer = len(self.shape)

        def read(region: Region) -> np.ndarray:
            within: Any = (..., *region[outer:])
            return np.asarray(self.read(region[:outer])[member][within])

        chunks = self.chunks and self.chunks + dtype.shape
        name = f"{self.name}.{member}"
        return Array(name, self.shape + dtype.shape, dtype.base, read, chunks, is_attribute=self.is_attribute)


@contextmanager
def open_arrays(path: str | os.PathLike[str], name: str = "") -> Iterator[dict[str, Array]]:
    """`name` is the file's own, if `path` doesn't end in it. Raises Unreadable, or what a library raises."""
    path = os.path.abspath(path)
    kind = kinds.kind_of_file(path, name or path)
    if kind not in _READERS:
        raise Unsupported("it is not an HDF5, NetCDF, NumPy, VTK, OpenFOAM or image file")
    reader = importlib.import_module(f"simweb_formats.readers.{_READERS[kind]}")
    with reader.read(path) as found:
        arrays: dict[str, Array] = {}
        for array in (member for whole in found for member in whole.members()):
            while array.name in arrays:
                array.name += "′"
            arrays[array.name] = array
        yield arrays


def find(arrays: Mapping[str, Array], name: str) -> Array:
    """By its whole name, or by the end of its path if no other ends so. Raises Unreadable."""
    name = name.removeprefix("/")
    matches = [name] if name in arrays else [own for own in arrays if own.endswith(f"/{name}")]
    if len(matches) > 1:
        raise Unreadable(f'"{name}" may mean {" or ".join(matches[:4])}')
    if not matches:
        names = [own for own, array in arrays.items() if not array.is_attribute]
        offered = difflib.get_close_matches(name, names) or names[:8]
        raise Unreadable(f'it has no array "{name}", but has {", ".join(offered) or "none at all"}')
    if arrays[matches[0]].elsewhere:
        raise Unreadable(f'"{name}" is stored in another file, which is never opened')
    return arrays[matches[0]]
