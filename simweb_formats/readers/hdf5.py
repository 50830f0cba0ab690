"""HDF5, through h5py. A dataset is named by its path, and an attribute as `path:attribute`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import h5py
import numpy as np

from simweb_formats.arrays import Array, Region
from simweb_formats.errors import Unreadable

# Some writers note their own version, or the time, here.
_OWN_ATTRIBUTES = ("_NCProperties",)


@contextmanager
def read(path: str) -> Iterator[list[Array]]:
    # Blocks are whole chunks, read once, so a cache of them would only cost a copy.
    with h5py.File(path, "r", rdcc_nbytes=0) as file:
        yield list(_group(file, "", {file.id: "/"}))


def _group(group: h5py.Group, path: str, above: dict[Any, str]) -> Iterator[Array]:
    """`above` holds the groups on the way here, to one of which a hard link may lead back."""
    yield from _attributes(group, path)
    if path and not len(group) and not len(group.attrs):
        yield Array.of(path, "an empty group")
    for key in group:
        name = f"{path}/{_text(key)}".removeprefix("/")
        link = group.get(key, getlink=True)
        if isinstance(link, h5py.ExternalLink):
            yield Array.of(name, f"a link to {link.filename}:{link.path}", elsewhere=True)
            continue
        if isinstance(link, h5py.SoftLink):  # its path may lead through an external link
            yield Array.of(name, f"a link to {link.path}")
            continue
        item = group[key]
        if item.id in above:
            yield Array.of(name, f"a link to {above[item.id]}")
        elif isinstance(item, h5py.Group):
            yield from _group(item, name, above | {item.id: name})
        elif isinstance(item, h5py.Dataset):
            yield _dataset(item, name)
            yield from _attributes(item, name)
        else:
            yield Array.of(name, f"the type {item.dtype}")
            yield from _attributes(item, name)


def _dataset(dataset: h5py.Dataset, name: str) -> Array:
    # Even asking for the shape of a virtual dataset can open its sources.
    if dataset.is_virtual:
        layout = dataset.id.get_create_plist()
        sources = [
            f"{layout.get_virtual_filename(n)}:{layout.get_virtual_dsetname(n)}"
            for n in range(layout.get_virtual_count())
        ]
        return Array.of(name, f"a view of {', '.join(sources)}", elsewhere=True)
    if dataset.external:
        return Array.of(name, f"stored in {dataset.external}", elsewhere=True)
    if dataset.shape is None:
        return Array.of(name, np.empty(0, dataset.dtype))
    outer = len(dataset.shape)
    inner = dataset.dtype.shape  # each element may itself be an array

    def read(region: Region) -> np.ndarray:
        try:
            block = dataset[region[:outer]]
        except OSError:
            _require_filters(dataset)
            raise
        if dataset.dtype.kind == "O" and not outer:
            block = _boxed(block)
        within: Any = (..., *region[outer:])
        return _resolved(np.asarray(block), dataset.file)[within]

    chunks = dataset.chunks and dataset.chunks + inner
    return Array(name, dataset.shape + inner, dataset.dtype.base, read, chunks)


def _require_filters(dataset: h5py.Dataset) -> None:
    layout = dataset.id.get_create_plist()
    for number in range(layout.get_nfilters()):
        code, _, _, title = layout.get_filter(number)
        if not h5py.h5z.filter_avail(code):
            raise Unreadable(f"it needs HDF5's filter {code} ({_text(title)[:40]}), which h5py lacks")


def _attributes(item: Any, path: str) -> Iterator[Array]:
    for key in item.attrs:
        if key in _OWN_ATTRIBUTES:
            continue
        value = item.attrs[key]
        if isinstance(value, h5py.Empty):
            value = np.empty(0, value.dtype)
        yield Array.of(f"{path}:{_text(key)}", _resolved(np.asarray(value), item.file), is_attribute=True)


def _boxed(value: Any) -> np.ndarray:
    box = np.empty((), object)
    box[()] = value
    return box


def _resolved(block: np.ndarray, file: h5py.File) -> np.ndarray:
    """References are addresses within the file, so they are replaced by the paths that they lead to."""
    if not block.dtype.hasobject:
        return block
    if block.dtype.names:
        for member in block.dtype.names:
            block[member] = _resolved(block[member], file)
        return block
    resolved = np.empty(block.shape, object)
    for index, value in np.ndenumerate(block):
        if isinstance(value, h5py.Reference):
            value = _target(value, file)
        elif isinstance(value, np.ndarray):
            value = _resolved(value, file)
        resolved[index] = value
    return resolved


def _target(reference: h5py.Reference, file: h5py.File) -> str:
    if not reference:
        return ""
    target = file[reference]
    if isinstance(reference, h5py.RegionReference):
        return f"{target.name} {h5py.h5r.get_region(reference, file.id).encode().hex()}"
    return target.name


def _text(name: str | bytes) -> str:
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")
