"""VTK's legacy files, in ASCII or binary.

meshio's reader drops colours, a grid's own fields and the data of polygons without a word, which would
hide their differences. This one keeps every section, and refuses any that it doesn't know.
"""

from typing import IO
from urllib.parse import unquote

import numpy as np

from simweb_formats.errors import Unreadable, Unsupported
from simweb_formats.readers.vtk.piece import Piece

_TYPES = {
    "char": "i1",
    "signed_char": "i1",
    "unsigned_char": "u1",
    "short": "i2",
    "unsigned_short": "u2",
    "int": "i4",
    "unsigned_int": "u4",
    "long": "i8",
    "unsigned_long": "u8",
    "float": "f4",
    "double": "f8",
    "vtkidtype": "i4",
}
_COMPONENTS = {"VECTORS": 3, "NORMALS": 3, "TENSORS": 9, "TENSORS6": 6, "GLOBAL_IDS": 1, "PEDIGREE_IDS": 1}
_CELL_SECTIONS = {
    "CELLS": "cells",
    "VERTICES": "verts",
    "LINES": "lines",
    "POLYGONS": "polys",
    "TRIANGLE_STRIPS": "strips",
}
_GEOMETRY = {"ORIGIN": "origin", "SPACING": "spacing", "ASPECT_RATIO": "spacing"}


def read(file: IO[bytes]) -> Piece:
    return _Parser(file).parse()


class _Parser:
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.has_offsets = float(file.readline().split()[-1]) >= 5
        file.readline()  # a title, in which writers put their version or the date
        self.is_binary = self._line()[0].upper() == "BINARY"
        self.piece = Piece()
        self.grid = ""
        self.cells: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        self.data = self.piece.field_data  # where the arrays that follow belong
        self.count = 0  # of the points or cells that they describe

    def parse(self) -> Piece:
        while words := self._line():
            self._section(words[0].upper(), words[1:])
        if self.grid == "POLYDATA":
            self.piece.set_polygons(self.cells)
        elif "cells" in self.cells:
            self.piece.cells["connectivity"], self.piece.cells["offsets"] = self.cells["cells"]
        if self.grid == "STRUCTURED_POINTS":
            self.piece.geometry.setdefault("direction", np.eye(3).ravel())
        return self.piece

    def _section(self, keyword: str, words: list[str]) -> None:
        piece = self.piece
        if keyword == "DATASET":
            self.grid = words[0].upper()
        elif keyword == "DIMENSIONS":
            piece.dimensions = tuple(map(int, words))
        elif keyword in _GEOMETRY:
            piece.geometry[_GEOMETRY[keyword]] = np.array(words, float)
        elif keyword.endswith("_COORDINATES") and keyword[0] in "XYZ":
            piece.geometry[f"{keyword[0].lower()} coordinates"] = self._values(int(words[0]), words[1])
        elif keyword == "POINTS":
            piece.points = self._values(3 * int(words[0]), words[1]).reshape(-1, 3)
        elif keyword in _CELL_SECTIONS:
            self.cells[_CELL_SECTIONS[keyword]] = self._cells(int(words[0]), int(words[1]))
        elif keyword == "CELL_TYPES":
            piece.cells["types"] = self._values(int(words[0]), "int")
        elif keyword in ("POINT_DATA", "CELL_DATA"):
            self.data = piece.point_data if keyword == "POINT_DATA" else piece.cell_data
            self.count = int(words[0])
        else:
            self._data(keyword, words)

    def _data(self, keyword: str, words: list[str]) -> None:
        colours = "unsigned_char" if self.is_binary else "float"
        if keyword == "SCALARS":
            start = self.file.tell()
            if not self.file.readline().upper().startswith(b"LOOKUP_TABLE"):
                self.file.seek(start)
            self._add(words[0], self.count, int(words[2]) if words[2:] else 1, words[1])
        elif keyword in _COMPONENTS:
            self._add(words[0], self.count, _COMPONENTS[keyword], words[1])
        elif keyword == "TEXTURE_COORDINATES":
            self._add(words[0], self.count, int(words[1]), words[2])
        elif keyword == "COLOR_SCALARS":
            self._add(words[0], self.count, int(words[1]), colours)
        elif keyword == "LOOKUP_TABLE":
            self.piece.field_data.append((words[0], self._values(4 * int(words[1]), colours).reshape(-1, 4)))
        elif keyword == "FIELD":
            for _ in range(int(words[1])):
                name, components, count, type_name = self._line()
                self._add(name, int(count), int(components), type_name)
        elif keyword.replace("_", "").isalpha():
            raise Unsupported(f"its section {keyword[:30]} can't be read")
        else:
            raise Unreadable("it is damaged: an array is longer than it says")

    def _add(self, name: str, count: int, components: int, type_name: str) -> None:
        self.data.append((unquote(name), self._values(count * components, type_name).reshape(-1, components)))

    def _cells(self, count: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Their corners, and where each cell's corners end."""
        if self.has_offsets:
            offsets = self._values(count, self._line()[1])
            return self._values(size, self._line()[1]), offsets[1:]
        listed = self._values(size, "int")  # each cell's number of corners, and then those
        starts = np.empty(count, np.int64)
        position = 0
        for cell in range(count):
            starts[cell] = position
            position += int(listed[position]) + 1
        return np.delete(listed, starts), listed[starts].cumsum()

    def _line(self) -> list[str]:
        """The words of the next line that says anything. Empty at the end."""
        for line in self.file:
            if line.strip().upper() == b"METADATA":  # the ranges that ParaView remembers, up to a blank line
                while self.file.readline().strip():
                    pass
            elif words := line.decode(errors="backslashreplace").split():
                return words
        return []

    def _values(self, count: int, type_name: str) -> np.ndarray:
        type_name = type_name.lower()
        if type_name not in _TYPES and not type_name.startswith("vtktype"):
            raise Unsupported(f"it has an array of the type {type_name[:30]}")
        dtype = np.dtype(_TYPES.get(type_name) or type_name.removeprefix("vtktype"))
        if self.is_binary:
            data = self.file.read(count * dtype.itemsize)
            values = np.frombuffer(data, dtype.newbyteorder(">"), len(data) // dtype.itemsize)
        else:
            words: list[bytes] = []
            while len(words) < count and (line := self.file.readline()):
                words += line.split()
            values = np.array(words, dtype)
        if values.size != count:
            raise Unreadable(f"it is cut or damaged: an array has {values.size:,} values, not {count:,}")
        return values
