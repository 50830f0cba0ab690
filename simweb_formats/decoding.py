"""A file's text as a stream, however an editor or a spreadsheet saved it."""

import codecs
import io
from typing import IO

_SAMPLE_BYTES = 1 << 16
# UTF-32's marks begin with UTF-16's, so they come first.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def unicode_encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    head = data[:200]
    if head.count(0) > len(head) // 4:
        return "utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"
    return "utf-8"


def as_text(file: IO[bytes]) -> io.TextIOWrapper:
    """Bytes that the encoding lacks are spelled out, so two different ones never read alike."""
    sample = file.read(_SAMPLE_BYTES)
    file.seek(0)
    encoding = unicode_encoding(sample)
    if encoding == "utf-8":
        try:
            codecs.getincrementaldecoder("utf-8")().decode(sample)
            encoding = "utf-8-sig"
        except UnicodeDecodeError:
            encoding = "cp1252"
    return io.TextIOWrapper(file, encoding, errors="backslashreplace")
