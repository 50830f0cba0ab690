"""NetCDF 3 and 4, through netCDF4. Packed values are unpacked, and an attribute is `variable:attribute`."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import IO, Any

import netCDF4
import numpy as np

from simweb_formats.arrays import Array, Region
from simweb_formats.errors import Unreadable
from simweb_formats.readers import hdf5

# These say how values are stored, and are accounted for in the values.
_OF_STORAGE = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_TYPE_BYTES = dict(enumerate([1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8], 1))


@contextmanager
def read(path: str) -> Iterator[list[Array]]:
    with open(path, "rb") as file:
        is_classic = file.read(3) == b"CDF"
        if is_classic:
            _require_whole(file)
    with ExitStack() as opened:
        stored = [] if is_classic else opened.enter_context(hdf5.read(path))
        # The NetCDF library follows links to other files, and skips variables whose type it doesn't know.
        # A file that has either is read as plain HDF5.
        if any(array.elsewhere for array in stored):
            yield stored
            return
        dataset = opened.enter_context(netCDF4.Dataset(path))
        dataset.set_auto_maskandscale(False)
        dataset.set_auto_chartostring(False)
        arrays = list(_group(dataset, ""))
        yield stored if _variable_names(stored) - {array.name for array in arrays} else arrays


def _variable_names(stored: list[Array]) -> set[str]:
    """NetCDF keeps a dimension as a dataset too, and renames a variable that would clash with it."""
    dimensions = {array.name.removesuffix(":CLASS") for array in stored if array.name.endswith(":CLASS")}
    names = {array.name for array in stored if not array.is_attribute and array.dtype.kind != "U"}
    return {name.replace("_nc4_non_coord_", "") for name in names - dimensions}


def _group(group: Any, path: str) -> Iterator[Array]:
    yield from _attributes(group, path)
    prefix = f"{path}/" if path else ""
    for key, variable in group.variables.items():
        yield _variable(variable, prefix + key)
        yield from _attributes(variable, prefix + key)
    for key, inner in group.groups.items():
        yield from _group(inner, prefix + key)


def _attributes(item: Any, path: str) -> Iterator[Array]:
    for key in item.ncattrs():
        if not (isinstance(item, netCDF4.Variable) and key in _OF_STORAGE):
            yield Array.of(f"{path}:{key}", item.getncattr(key), is_attribute=True)


def _variable(variable: Any, name: str) -> Array:
    attributes = {key: variable.getncattr(key) for key in variable.ncattrs() if key in _OF_STORAGE}
    is_ragged = isinstance(variable.datatype, netCDF4.VLType)
    stored = np.dtype(object if is_ragged else variable.dtype)

    def unpacked(values: Any) -> np.ndarray:
        block = np.asarray(values, stored)
        if stored.kind == "i" and str(attributes.get("_Unsigned")).lower() == "true":
            block = block.view(stored.str.replace("i", "u"))
        if "scale_factor" in attributes or "add_offset" in attributes:
            block = block.astype(float) * attributes.get("scale_factor", 1) + attributes.get("add_offset", 0)
        return np.asarray(block)

    def read(region: Region) -> np.ndarray:
        return unpacked(variable[region or ...])

    fills: list[Any] = []
    if stored.kind in "iuf":
        if "_FillValue" not in attributes and stored.itemsize > 1:
            fills.append(netCDF4.default_fillvals[stored.str[1:]])
        for key in ("_FillValue", "missing_value"):
            if not isinstance(given := attributes.get(key, ""), str):
                fills.extend(np.ravel(given))
    chunking = variable.chunking()
    return Array(
        name,
        variable.shape,
        unpacked([]).dtype,
        read,
        chunks=tuple(chunking) if isinstance(chunking, list) else None,
        axes=variable.dimensions,
        fills=tuple(unpacked(fills)),
    )


def _require_whole(file: IO[bytes]) -> None:
    """The library reads zeros past the end of a classic file, so a cut one would pass for a whole one."""
    needed = _ClassicHeader(file).end_of_data()
    size = os.fstat(file.fileno()).st_size
    if size < needed:
        raise Unreadable(f"it is cut: it has {size:,} of its {needed:,} bytes")


class _ClassicHeader:
    """Walks the header, from just after "CDF", for the offsets that the library doesn't give."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        version = self._number(1)
        self.count_bytes = 8 if version == 5 else 4
        self.offset_bytes = 4 if version == 1 else 8

    def end_of_data(self) -> int:
        records = self._count()
        lengths = [self._count() for _ in self._named_items()]
        self._skip_attributes()
        end = 0
        by_record: dict[int, int] = {}  # the bytes in a record, for each variable's start
        for _ in self._named_items():
            shape = [lengths[self._count()] for _ in range(self._count())]
            self._skip_attributes()
            size = _TYPE_BYTES[self._number(4)] * math.prod(filter(None, shape))
            self._count()
            start = self._number(self.offset_bytes)
            if 0 in shape:
                by_record[start] = size
            else:
                end = max(end, start + size)
        if not (records and by_record):
            return end
        last = max(by_record)
        record = sum(map(_padded, by_record.values())) if len(by_record) > 1 else by_record[last]
        return max(end, last + (records - 1) * record + by_record[last])

    def _named_items(self) -> Iterator[None]:
        self._number(4)  # the list's tag
        for _ in range(self._count()):
            self.file.seek(_padded(self._count()), os.SEEK_CUR)
            yield

    def _skip_attributes(self) -> None:
        for _ in self._named_items():
            width = _TYPE_BYTES[self._number(4)]
            self.file.seek(_padded(width * self._count()), os.SEEK_CUR)

    def _count(self) -> int:
        return self._number(self.count_bytes)

    def _number(self, width: int) -> int:
        data = self.file.read(width)
        if len(data) < width:
            raise Unreadable("it is cut within its header")
        return int.from_bytes(data, "big")


def _padded(size: int) -> int:
    return size + -size % 4
