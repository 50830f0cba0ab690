"""Writes every CSV table that simweb gives out: downloads, the command line's, and `units.csv`."""

import csv
import io
import json
import math
import re
from collections.abc import Iterable, Iterator

_FORMULA_START = re.compile(r" *[-+=@\t\r]")
_SIGNED_NUMBER = re.compile(r" *[-+]([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)? *")


def lines(
    rows: Iterable[Iterable[object]], *, end: str = "\n", for_spreadsheets: bool = True
) -> Iterator[str]:
    """A line for each row. Text is written as it is, None as an empty cell, and other values as JSON.

    Text that a spreadsheet would run as a formula gets a `'` in front. A table that a program reads needs
    each value exactly, and is written with `for_spreadsheets=False`.
    """
    buffer = io.StringIO()
    # The csv module quotes a carriage return only if the line's end has one, so `end` is put in afterwards.
    writer = csv.writer(buffer, lineterminator="\r\n")
    for row in rows:
        buffer.seek(0)
        buffer.truncate()
        writer.writerow([_cell(value, for_spreadsheets) for value in row])
        yield buffer.getvalue().removesuffix("\r\n") + end


def encoded(texts: Iterable[str], size: int = 1 << 16) -> Iterator[bytes]:
    """The lines as UTF-8, in pieces of about `size` bytes. Half a surrogate pair is written as its escape."""
    piece = bytearray()
    for text in texts:
        piece += text.encode(errors="backslashreplace")
        if len(piece) >= size:
            yield bytes(piece)
            piece.clear()
    yield bytes(piece)


def _cell(value: object, for_spreadsheets: bool) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value)
    if for_spreadsheets and _FORMULA_START.match(value) and not _is_signed_number(value):
        return f"'{value}"
    return value


def _is_signed_number(text: str) -> bool:
    if text.strip(" ") in ("-Infinity", "+Infinity"):  # as the API spells an infinite result
        return True
    return bool(_SIGNED_NUMBER.fullmatch(text)) and math.isfinite(float(text))
