"""VTK's XML files. meshio decodes their arrays; its own reader takes only unstructured grids."""

import base64
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
from meshio.vtu import _vtu

from simweb_formats.errors import Unreadable, Unsupported
from simweb_formats.readers.vtk.piece import POLY_TYPES, Named, Piece

_GRIDS = ("UnstructuredGrid", "PolyData", "ImageData", "RectilinearGrid", "StructuredGrid")
_COMPRESSORS = (None, "vtkZLibDataCompressor", "vtkLZMADataCompressor")
_APPENDED = re.compile(rb"<AppendedData[^>]*>\s*_")
_IMAGE_DEFAULTS = {"Origin": "0 0 0", "Spacing": "1 1 1", "Direction": "1 0 0 0 1 0 0 0 1"}


def read(path: str) -> list[Piece]:
    root, appended = _parse(path)
    if root.get("type") not in _GRIDS:
        raise Unsupported("it only lists other files, which are never opened")
    if root.get("compressor") not in _COMPRESSORS:
        raise Unsupported(f"its compression, {root.get('compressor')}, can't be read")
    decoder = _Decoder(root, appended)
    grid = root.findall(root.attrib["type"])[0]
    pieces = [_piece(element, grid, decoder) for element in grid.findall("Piece")]
    if not pieces:
        raise Unreadable("it is damaged: it has no piece")
    pieces[0].field_data += decoder.named(grid, "FieldData")
    return pieces


def _parse(path: str) -> tuple[Element, bytes]:
    """The tree, and the appended data, which may be raw bytes and so no XML."""
    content = Path(path).read_bytes()
    appended = b""
    if opening := _APPENDED.search(content):
        appended, closing, _ = content[opening.end() :].rpartition(b"</AppendedData>")
        if not closing:
            raise Unreadable("it is cut within its appended data")
        content = content[: opening.end()] + b"</AppendedData></VTKFile>"
    return ElementTree.fromstring(content), appended


class _Decoder(_vtu.VtuReader):
    def __init__(self, root: Element, appended: bytes) -> None:
        self.compression = root.get("compressor")
        self.header_type = root.get("header_type", "UInt32")
        self.byte_order = root.get("byte_order")
        self.appended = appended
        self.is_raw = root.find("AppendedData[@encoding='raw']") is not None
        starts = sorted({int(one.attrib["offset"]) for one in root.iterfind(".//*[@format='appended']")})
        self.ends = dict(zip(starts, [*starts[1:], None], strict=False))

    def named(self, parent: Element, section: str) -> Named:
        return [(one.get("Name", section), self._values(one)) for one in parent.iterfind(f"{section}/*")]

    def flat(self, parent: Element, section: str) -> dict[str, np.ndarray]:
        return {name: values.ravel() for name, values in self.named(parent, section)}

    def _values(self, element: Element) -> np.ndarray:
        plain = Element("DataArray", type=element.attrib["type"], format=element.get("format", "ascii"))
        plain.text = element.text or ""
        if plain.get("type") == "String":
            plain.set("type", "UInt8")
        if plain.get("type") not in _vtu.vtu_to_numpy_type:
            raise Unsupported(f"it has an array of the type {plain.get('type')}")
        if plain.get("format") == "appended":
            start = int(element.attrib["offset"])
            plain.text = self._in_base64(self.appended[start : self.ends[start]])
            plain.set("format", "binary")
        if self._is_empty(plain):
            values = np.empty(0, _vtu.vtu_to_numpy_type[plain.attrib["type"]])
        else:
            values = self.read_data(plain)
        if element.get("type") == "String":
            return np.array([[values.tobytes()]])
        return values.reshape(-1, int(element.get("NumberOfComponents") or 1))

    def _in_base64(self, stored: bytes) -> str:
        """meshio's own way with raw data can mix up arrays, so it is given what it would find inline."""
        if not self.is_raw:
            return stored.decode().strip()
        header = 0
        if self.compression:  # its header is encoded apart: three numbers, and then each block's size
            width = _vtu.vtu_to_numpy_type[self.header_type].itemsize
            blocks = int.from_bytes(stored[:width], "big" if self.byte_order == "BigEndian" else "little")
            header = (3 + blocks) * width
        return (base64.b64encode(stored[:header]) + base64.b64encode(stored[header:])).decode()

    def _is_empty(self, element: Element) -> bool:
        """meshio fails on a compressed array of no blocks, whose header begins with a zero."""
        if not self.compression or element.get("format") != "binary":
            return False
        header = base64.b64decode((element.text or "").lstrip()[:12])
        return not any(header[: _vtu.vtu_to_numpy_type[self.header_type].itemsize])


def _piece(element: Element, grid: Element, decoder: _Decoder) -> Piece:
    piece = Piece(
        point_data=decoder.named(element, "PointData"),
        cell_data=decoder.named(element, "CellData"),
        field_data=decoder.named(element, "FieldData"),
        cells=decoder.flat(element, "Cells"),
    )
    for _, points in decoder.named(element, "Points"):
        piece.points = points
    if grid.tag == "PolyData":
        sections = {name: decoder.flat(element, name.capitalize()) for name in POLY_TYPES}
        piece.set_polygons(
            {name: (one["connectivity"], one["offsets"]) for name, one in sections.items() if one}
        )
    if "Extent" in element.attrib:
        extent = np.array(element.attrib["Extent"].split(), int)
        piece.dimensions = tuple((extent[1::2] - extent[::2] + 1).tolist())
        if extent[::2].any():
            piece.geometry["extent"] = extent
    if grid.tag == "ImageData":
        for key, default in _IMAGE_DEFAULTS.items():
            piece.geometry[key.lower()] = np.array(grid.get(key, default).split(), float)
    for axis, (_, values) in zip("xyz", decoder.named(element, "Coordinates"), strict=False):
        piece.geometry[f"{axis} coordinates"] = values.ravel()
    return piece
