"""Rows from CSV and its kin.

The `csv` module can't tell the spaces that pad a cell from those inside its quotes, so cells are split here.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import NamedTuple

from runs.core.names import NAME
from runs.core.sweeps.tables.rows import Row, TableError
from simweb_formats.decoding import Decoded, decode_text

# In order of preference: a comma is the likeliest to stand inside values.
SEPARATORS = {"tab": "\t", "semicolon": ";", "comma": ",", "bar": "|", "space": " "}
_ONE_COLUMN = "\0"
_PADDING = " \t\xa0\u200b\ufeff"
_SAMPLE_ROWS = 200
_SPREADSHEET_ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"}
_OPEN_QUOTE = re.compile(r'^[^"\n]*+(?:"[^"\n]*+"[^"\n]*+)*+"', re.MULTILINE)
# As NumPy's savetxt and gnuplot's files have it: the last of the comments above the numbers.
_HEADER_IN_COMMENT = re.compile(r"((?:#.*\n)*)#[ \t]*(?=.+\n[ \t]*[-+.]*\d[-+\d.,;eE \t]*(?:\n|\Z))")


class Delimited(NamedTuple):
    text: str  # with one kind of line end
    separator: str


def as_delimited(text: str, options: Mapping[str, str], bare: bool) -> Delimited:
    """A `bare` table has no header."""
    text = _checked(text)
    separator = SEPARATORS.get(options.get("separator", ""), "")
    if hint := re.match(r'"?sep=(.)"?[,;\t]*(?=\n)', text):
        text, separator = text[hint.end() :], separator or hint[1]
    if not bare and (comments := _HEADER_IN_COMMENT.match(text)):
        text = "\n" * comments[1].count("\n") + text[comments.end() :]
    if bare:  # its comments would hide what separates its cells
        text = re.sub(r"(?m)^#(?: .*)?$", "", text)
    return Delimited(text, separator or _separator(text))


def first_rows(table: Delimited, count: int) -> list[Row]:
    return list(islice(_rows(*table), count))


def fewest_rows(table: Delimited, header: Row | None) -> int:
    """How many rows below the header are sure to be units. It is quick, as it splits no line into cells."""
    text = table.text
    if '"' in text and _OPEN_QUOTE.search(text):  # a row may span many lines
        return 0
    # Blank lines, comments, and whatever might be the header again.
    openings = ["$", "#"]
    start = 0
    if header:
        openings.append(re.escape(next(filter(None, header.cells))))
        start = sum(len(line) + 1 for line in text.split("\n", header.line)[: header.line]) - 1
    doubtful = re.compile(rf"\n[^\w\n]*?(?:{'|'.join(openings)})", re.MULTILINE)
    return text.count("\n", start) - sum(1 for _ in doubtful.finditer(text, start))


def read_delimited(table: Delimited, max_rows: int) -> list[Row]:
    text = table.text
    rows = first_rows(table, max_rows + 1)
    if len(rows) > max_rows:
        raise TableError("the table has more rows than the limit on a sweep's units")
    for row in rows if "#" in text else ():
        if errors := _SPREADSHEET_ERRORS.intersection(row.cells):
            raise TableError(f"a cell holds the spreadsheet's error {min(errors)}", row.line)
    return rows


def decode_table(data: bytes, encoding: str) -> Decoded:
    try:
        if encoding:
            return Decoded(data.decode(encoding))
        return decode_text(data)
    except LookupError:
        raise TableError(f'unknown encoding "{encoding}"') from None
    except ValueError:
        raise TableError(
            'this is not text in a known encoding; save it as UTF-8, or give "encoding"'
        ) from None


def _checked(text: str) -> str:
    # Ctrl-Z ends the files of some DOS programs.
    text = text.lstrip("\ufeff").removesuffix("\x1a")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise TableError("this is not text, as it holds a NUL character; a table is CSV, TSV or xlsx", line)
    if text.startswith("```"):
        raise TableError("this line is a Markdown code fence; remove it, and the closing one", 1)
    return re.sub(r"\r+\n|\r", "\n", text) if "\r" in text else text


def _separator(text: str) -> str:
    """The one that gives the most rows the same number of cells."""
    lines = [row.cells[0] for row in _sample(text, _ONE_COLUMN)]
    if (
        len(lines) > 1
        and all(re.fullmatch(r"[-+\d,.eE]+", line) for line in lines[1:])
        and NAME.match(lines[0])
    ):
        # Where commas are quoted they separate cells, so "64,32" is as likely a list as a number.
        quoted = re.search(r'(?m)^"[^"\n]*,', text)
        return "," if quoted else _ONE_COLUMN
    best, most = _ONE_COLUMN, 0
    for separator in SEPARATORS.values():
        if separator == " " and (most or not lines or NAME.match(lines[0])):
            break
        rows = _sample(text, separator)
        widths = Counter(len(row.cells) for row in rows)
        agreeing = max((count for width, count in widths.items() if width > 1), default=0)
        enough = len(rows) if separator == " " else 1 if rows and len(rows[0].cells) > 1 else 2
        if agreeing > most and agreeing >= enough:
            best, most = separator, agreeing
    return best


def _sample(text: str, separator: str) -> list[Row]:
    return list(islice(_rows(text, separator, strict=False), _SAMPLE_ROWS))


def _rows(text: str, separator: str, strict: bool = True) -> Iterator[Row]:
    mark = re.escape(separator)
    cell = re.compile(rf'[ ]*+(?:"((?:[^"]++|"")*+)"[ ]*?(?=[{mark}\n]|\Z)|([^{mark}\n]*))')
    start, line, after_blank = 0, 1, False
    while start < len(text):
        end = text.find("\n", start)
        written = text[start : end if end >= 0 else None]
        if '"' in written:
            cells, end = _quoted_cells(text, start, cell, line if strict else None)
        else:
            parts = written.split() if separator == " " else written.split(separator)
            cells, end = [part.strip(_PADDING) for part in parts], start + len(written)
        if any(cells):
            yield Row(line, cells, after_blank)
        after_blank = not any(cells)
        line += 1 + text.count("\n", start, end)
        start = end + 1


def _quoted_cells(text: str, start: int, cell: re.Pattern[str], line: int | None) -> tuple[list[str], int]:
    cells = []
    while match := cell.match(text, start):
        if match[1] is not None:
            cells.append(match[1].replace('""', '"'))
        elif line and match[2].startswith('"'):
            advice = 'write a quote inside a quoted value as ""'
            raise TableError(f"a quoted value doesn't end where its cell does; {advice}", line)
        else:
            cells.append(match[2].strip(_PADDING))
        start = match.end() + 1
        if text[match.end() : start] in ("\n", ""):
            break
    return cells, start - 1
