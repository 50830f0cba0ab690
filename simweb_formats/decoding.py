"""A file's text as a stream, however an editor or a spreadsheet saved it."""

import codecs
import io
import json
from typing import IO

_SAMPLE_BYTES = 1 << 16


def as_text(file: IO[bytes]) -> io.TextIOWrapper:
    """Bytes that the encoding lacks are spelled out, so two different ones never read alike."""
    sample = file.read(_SAMPLE_BYTES)
    file.seek(0)
    encoding: str = json.detect_encoding(sample)
    if encoding == "utf-8":
        try:
            codecs.getincrementaldecoder("utf-8")().decode(sample)
        except UnicodeDecodeError:
            encoding = "cp1252"
    return io.TextIOWrapper(file, encoding, errors="backslashreplace")
