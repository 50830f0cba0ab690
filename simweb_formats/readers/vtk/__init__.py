"""VTK's legacy and XML files, of any kind of grid. Both give a grid's arrays the same names."""

from collections.abc import Iterator
from contextlib import contextmanager

from simweb_formats.arrays import Array
from simweb_formats.readers.vtk import legacy


@contextmanager
def read(path: str) -> Iterator[list[Array]]:
    with open(path, "rb") as file:
        if file.peek(1).startswith(b"#"):
            pieces = [legacy.read(file)]
        else:
            from simweb_formats.readers.vtk import xml  # meshio is slow to import

            pieces = xml.read(path)
    arrays = pieces[0].arrays()
    for number, piece in enumerate(pieces[1:], 2):
        for array in piece.arrays():
            array.name = f"piece {number}/{array.name}"
            array.along = ""
            arrays.append(array)
    yield arrays
