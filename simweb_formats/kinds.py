"""Which format a file has. Its first bytes decide, since stored files have no names and names can mislead."""

import codecs
import re

HEAD_BYTES = 8192
_HDF5 = b"\x89HDF\r\n\x1a\n"
_SIGNATURES = {
    "netcdf": rb"CDF[\x01\x02\x05]",
    "npy": rb"\x93NUMPY",
    "vtk": rb"# vtk DataFile|(?:<\?xml[^>]*>|\s|<!--.*?-->)*+<VTKFile",
    "image": rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II[*+]\0|MM\0[*+]|RIFF....WEBP|BM....\0\0\0\0|P[56]\s+[\d#]",
    "pdf": rb"%PDF-",
    "zip": rb"PK(?:\x03\x04|\x05\x06)",
    "compressed": rb"\x1f\x8b\x08|BZh\d1AY|\xfd7zXZ\0",
    "tar": rb".{257}ustar[\0 ]",
    "openfoam": rb"(?:/\*.*?\*/|//[^\n]*|\s)*+FoamFile\s*\{",
}
OF_ARRAYS = {"hdf5", "netcdf", "npy", "npz", "vtk", "image", "openfoam"}
# What a name promises. A file that breaks the promise is damaged.
PROMISED = {
    ".h5": "HDF5",
    ".hdf5": "HDF5",
    ".nc": "NetCDF",
    ".nc4": "NetCDF",
    ".npy": "NumPy",
    ".npz": "NumPy",
    ".vtk": "VTK",
    ".vtu": "VTK",
    ".png": "PNG",
    ".pdf": "PDF",
}
_WIDE_TEXT = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)


def kind_of(head: bytes, name: str) -> str:
    """From the first HEAD_BYTES. `name` only tells apart formats that begin alike."""
    name = name.lower()
    # HDF5 may follow a block of the user's, as in MATLAB's files.
    if any(head.startswith(_HDF5, start) for start in (0, 512, 1024, 2048, 4096)):
        return "netcdf" if name.endswith((".nc", ".nc4", ".cdf")) else "hdf5"
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return "npz" if kind == "zip" and name.endswith(".npz") else kind
    if b"\0" in head and not head.startswith(_WIDE_TEXT) and not name.endswith((".csv", ".tsv")):
        return "binary"
    return "json" if name.endswith(".json") else "text"


def kind_of_file(path: str, name: str) -> str:
    with open(path, "rb") as file:
        return kind_of(file.read(HEAD_BYTES), name)
