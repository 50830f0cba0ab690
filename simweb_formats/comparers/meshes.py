"""Brings a renumbered mesh back into the order of the mesh that it is held against."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from simweb_formats.arrays import Array
from simweb_formats.readers.vtk.piece import cell_sizes, means
from simweb_formats.tolerances import Allowance

_OF_CELLS = ("cells/connectivity", "cells/offsets", "cells/types")
# As a fraction of the mesh's size. Points this near are the same points, whether or not they agree.
_ROUNDING = 1e-6


@dataclass
class _Mesh:
    points: np.ndarray
    corners: np.ndarray
    ends: np.ndarray  # of each cell, within `corners`
    types: np.ndarray

    @cached_property
    def sizes(self) -> np.ndarray:
        return cell_sizes(self.ends)

    def has_cells_of(self, other: "_Mesh") -> bool:
        pairs = [(self.corners, other.corners), (self.ends, other.ends), (self.types, other.types)]
        return all(np.array_equal(*pair) for pair in pairs)

    def with_surroundings(self) -> np.ndarray:
        """Each point, and the mean centre of its cells, which tells apart points that coincide."""
        cells = np.repeat(np.arange(len(self.ends)), self.sizes)
        centres = means(self.points[self.corners], cells, len(self.ends))
        return np.hstack([self.points, means(centres[cells], self.corners, len(self.points))])


def in_same_order(
    old: dict[str, Array], new: dict[str, Array], allowance: Allowance
) -> dict[str, Array] | None:
    """The new arrays in the old order. None unless these are one mesh, numbered in two ways."""
    before, after = _mesh(old), _mesh(new)
    if not (before and after and before.points.shape == after.points.shape):
        return None
    same_cells = before.has_cells_of(after)
    if same_cells and _coincide(before.points, after.points, allowance):
        return None
    points = _pairing(before.points, after.points)
    if points is None:
        points = _pairing(before.with_surroundings(), after.with_surroundings())
    if points is None:
        return None
    # Particles that have moved may well lie nearest to where others were.
    if same_cells and not _coincide(before.points, after.points[points], allowance):
        return None
    cells = _cell_pairing(before, after, points)
    if cells is None:
        return None
    orders = {"points": points, "cells": cells}
    reordered = dict(new)
    for name, array in new.items():
        if name in _OF_CELLS:
            reordered[name] = old[name]
        elif array.along in orders:
            values = array.whole()[orders[array.along]]
            reordered[name] = replace(array, read=Array.of(name, values).read)
    return reordered


def _mesh(arrays: dict[str, Array]) -> _Mesh | None:
    # The faces of polyhedra name points too, and are not renumbered here.
    if {name for name, array in arrays.items() if name.startswith("cells/") and array.is_exact} != {
        *_OF_CELLS
    }:
        return None
    points = arrays["points"].whole().astype(float)
    if not (points.size and np.isfinite(points).all()):
        return None
    return _Mesh(points, *(arrays[name].whole() for name in _OF_CELLS))


def _coincide(old: np.ndarray, new: np.ndarray, allowance: Allowance) -> bool:
    rounding = _ROUNDING * np.ptp(old, axis=0).max()
    return bool(np.allclose(new, old, rtol=allowance.rtol, atol=allowance.atol + rounding))


def _pairing(old: np.ndarray, new: np.ndarray) -> np.ndarray | None:
    """For each old point, the nearest new one; None if two share theirs."""
    from scipy.spatial import KDTree

    nearest = KDTree(new).query(old)[1]
    return nearest if np.bincount(nearest).max() == 1 else None


def _cell_pairing(old: _Mesh, new: _Mesh, points: np.ndarray) -> np.ndarray | None:
    """For each old cell, the new one of the same type with the same corners."""
    if not np.array_equal(np.sort(old.sizes), np.sort(new.sizes)):
        return None
    renumbered = replace(new, corners=np.argsort(points)[new.corners])
    pairing = np.empty(len(old.ends), int)
    for size in np.unique(old.sizes):
        old_cells, old_keys = _sorted_cells(old, size)
        new_cells, new_keys = _sorted_cells(renumbered, size)
        if not np.array_equal(old_keys, new_keys):
            return None
        pairing[old_cells] = new_cells
    return pairing


def _sorted_cells(mesh: _Mesh, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the cells that have so many corners, and for each its type and corners."""
    cells = np.flatnonzero(mesh.sizes == size)
    corners = mesh.corners[(mesh.ends[cells] - size)[:, None] + np.arange(size)]
    keys = np.column_stack([mesh.types[cells], np.sort(corners, axis=1)])
    order = np.lexsort(keys.T)
    return cells[order], keys[order]
