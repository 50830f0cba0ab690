"""Text from bytes, however an editor or a spreadsheet saved it: Unicode, or else Windows-1252.

No encoding is guessed from letter frequencies, which misread short files, even those in UTF-8.
"""

import io
import json
import logging
from typing import IO, TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from bs4.dammit import UnicodeDammit

_ASSUMED = "windows-1252"
_ANY_BYTES = "iso-8859-1"  # it never fails, so the library never goes on to guess
_SAMPLE_BYTES = 1 << 16
_WIDEST_CHARACTER = 4

# It takes an empty file for one that it couldn't decode, and says so.
logging.getLogger("bs4.dammit").setLevel(logging.ERROR)


class Decoded(NamedTuple):
    text: str
    assumed: str = ""  # the encoding, if nothing in the bytes proves it


def decode_text(data: bytes) -> Decoded:
    """Raises UnicodeError."""
    found = _decoded(data)
    if found.original_encoding == _ANY_BYTES:
        raise UnicodeError("it is not text in UTF-8 or another usual encoding")
    return Decoded(found.unicode_markup or "", _ASSUMED if found.original_encoding == _ASSUMED else "")


def as_text(file: IO[bytes]) -> io.TextIOWrapper:
    """For a file of any size. Bytes that its encoding lacks are spelled out, so no two read alike."""
    sample = file.read(_SAMPLE_BYTES)
    if len(sample) == _SAMPLE_BYTES:
        while not sample[-1:].isascii():  # it may end within a character
            sample = sample[:-_WIDEST_CHARACTER]
    found = _decoded(sample)
    file.seek(len(sample) - len(found.detector.markup))  # past a byte order mark
    return io.TextIOWrapper(file, found.original_encoding or "utf-8", errors="backslashreplace")


def _decoded(data: bytes) -> "UnicodeDammit":
    from bs4.dammit import UnicodeDammit  # slow to import

    return UnicodeDammit(data, user_encodings=[json.detect_encoding(data), _ASSUMED, _ANY_BYTES])
