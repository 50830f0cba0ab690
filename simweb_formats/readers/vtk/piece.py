"""One piece of a VTK grid, as either reader finds it, and its arrays."""

import math
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from simweb_formats.arrays import Array, Index
from simweb_formats.errors import Unreadable

# The sections of polygonal data in the order of their cells' data, each with VTK's number for such a cell.
POLY_TYPES = {"verts": 2, "lines": 4, "polys": 7, "strips": 6}

Named = list[tuple[str, np.ndarray]]  # each with a row for a point or cell, and a column for a component


@dataclass
class Piece:
    points: np.ndarray | None = None
    dimensions: tuple[int, ...] = ()  # of a structured grid: its points along x, y and z
    geometry: dict[str, np.ndarray] = field(default_factory=dict)  # such as its origin and spacing
    cells: dict[str, np.ndarray] = field(default_factory=dict)  # connectivity, offsets, types and others
    point_data: Named = field(default_factory=list)
    cell_data: Named = field(default_factory=list)
    field_data: Named = field(default_factory=list)

    def set_polygons(self, sections: dict[str, tuple[np.ndarray, np.ndarray]]) -> None:
        """From each section's connectivity and offsets."""
        none = np.empty(0, np.int64)
        corners, sizes, types = [none], [none], [none]
        for section, number in POLY_TYPES.items():
            connectivity, offsets = sections.get(section, (none, none))
            corners.append(connectivity.astype(np.int64))
            sizes.append(cell_sizes(offsets))
            types.append(np.full(len(offsets), number))
        self.cells["connectivity"] = np.concatenate(corners)
        self.cells["offsets"] = np.concatenate(sizes).cumsum()
        self.cells["types"] = np.concatenate(types)

    def arrays(self) -> list[Array]:
        found = [Array.of(name, values.astype(float)) for name, values in self.geometry.items()]
        if self.dimensions:
            found.append(Array.of("dimensions", self.dimensions, is_exact=True))
        else:
            self._check_cells()
        for name, values in self.cells.items():
            found.append(Array.of(f"cells/{name}", values.astype(np.int64), is_exact=True))
        if self.points is not None:
            found.append(self._array("points", self.points, "points"))
        found += [self._array(name, values, "points") for name, values in self.point_data]
        taken = {array.name for array in found}
        for name, values in self.cell_data:
            found.append(self._array(f"{name} (cells)" if name in taken else name, values, "cells"))
        return found + [Array.of(name, values.squeeze()) for name, values in self.field_data]

    def _check_cells(self) -> None:
        if self.points is None or not {"connectivity", "offsets", "types"} <= set(self.cells):
            raise Unreadable("it is cut or damaged: it lacks its points or its cells")
        corners = self.cells["connectivity"]
        ends = self.cells["offsets"]
        is_whole = len(ends) == len(self.cells["types"]) and ends.max(initial=0) == len(corners)
        if not is_whole or ((corners < 0) | (corners >= len(self.points))).any():
            raise Unreadable("it is cut or damaged: its cells don't fit its points")

    def _array(self, name: str, values: np.ndarray, along: str) -> Array:
        shape = self._shape(along)
        if len(values) != math.prod(shape):
            raise Unreadable(
                f"it is cut or damaged: {name} has {len(values):,} of {math.prod(shape):,} values"
            )
        components = values.shape[1:] if values.shape[1] > 1 else ()
        values = values.reshape(shape + components)
        if self.dimensions:
            return Array.of(name, values, axes=("z", "y", "x", "component")[: values.ndim])
        positions = partial(self._positions, along)

        def locate(index: Index) -> str:
            centre = ", ".join(f"{value:.4g}" for value in positions()[index[0]])
            place = f"{along.removesuffix('s')} {index[0]} ({centre})"
            return f"{place}, component {index[1]}" if len(index) > 1 else place

        return Array.of(name, values, along=along, positions=positions, locate=locate)

    def _shape(self, along: str) -> tuple[int, ...]:
        if self.dimensions and along == "points":
            return self.dimensions[::-1]
        if self.dimensions:
            return tuple(max(points - 1, 1) for points in self.dimensions[::-1])
        assert self.points is not None
        return (len(self.points if along == "points" else self.cells["offsets"]),)

    def _positions(self, along: str) -> np.ndarray:
        assert self.points is not None
        if along == "points":
            return self.points
        return self._centres

    @cached_property
    def _centres(self) -> np.ndarray:
        assert self.points is not None
        sizes = cell_sizes(self.cells["offsets"])
        cells = np.repeat(np.arange(len(sizes)), sizes)
        return means(self.points[self.cells["connectivity"]], cells, len(sizes))


def cell_sizes(offsets: np.ndarray) -> np.ndarray:
    return np.diff(offsets.astype(np.int64), prepend=0)


def means(rows: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """The mean of the rows in each of `count` groups."""
    sums = np.column_stack([np.bincount(groups, column, count) for column in rows.T])
    return sums / np.maximum(np.bincount(groups, minlength=count), 1)[:, None]
