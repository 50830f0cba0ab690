"""The one reader of tables that programs write, for previews and comparisons. Only the standard library.

The first lines settle the layout: the separator, decimal commas, and where the columns' names stand.
"""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from simweb_formats import numbers
from simweb_formats.marks import Marks, is_marked_number

SUFFIXES = (".csv", ".tsv")
SAMPLE_LINES = 200
_SPACES = " "
# In order of preference: a comma is the likeliest to stand inside values.
_SEPARATORS = ("\t", ";", "|", ",", _SPACES)
_ONE_COLUMN = "\0"
_MOST_TITLE_LINES = 3
_MAY_BE_MARKED = re.compile(r"[0-9][ \xa0\u202f'][0-9]|,")
# Excel's hint at the separator, and the fence around a table that was pasted from Markdown.
_NO_DATA = re.compile(r'"?sep=."?[,;\t]*|```\w*')
_GRACE_LEGEND = re.compile(r'@\s*s(\d+)\s+legend\s+"(.*)"')

Row = list[str]


class Table:
    """`rows` can be read once. `comments` holds titles too, and is whole once the rows have been read."""

    def __init__(self, lines: Iterable[str], name: str) -> None:
        """Raises csv.Error, and so may reading the rows."""
        self._comment_marks = ("#", "@") if name.lower().endswith(".xvg") else ("#",)
        self.comments: list[str] = []
        data = self._without_comments(lines)
        sample = list(islice(data, 1))
        above = len(self.comments)
        sample += islice(data, SAMPLE_LINES)
        self.separator = _separator(sample)
        rows = self._split(chain(sample, data))
        head = list(islice(rows, SAMPLE_LINES))
        self.marks = Marks(self.separator)
        self.marks.see(chain.from_iterable(head))
        head = list(map(self._with_plain_numbers, head))
        rows = map(self._with_plain_numbers, rows)
        titles = _title_count(head)
        self.comments += [" ".join(row) for row in head[:titles]]
        del head[:titles]
        self.names = _distinct(self._take_names(head, above))
        self.has_units = (
            len(head) > 1 and not _share_of_numbers(head[:1]) and _share_of_numbers(head[1:]) > 0.5
        )
        self.rows: Iterator[Row] = chain(head, rows)
        self.is_regular = name.lower().endswith(SUFFIXES) or (
            titles <= _MOST_TITLE_LINES
            and all(_filled_width(row) <= len(self.names) <= len(row) for row in head)
            and _share_of_numbers(head) > 0.5
        )

    def _without_comments(self, lines: Iterable[str]) -> Iterator[str]:
        is_quoted = False  # a cell may span lines
        for line in lines:
            line = unicodedata.normalize("NFC", line)
            bare = line.strip(" \t\r\n\x1a\ufeff")
            if (
                not is_quoted
                and bare.startswith(self._comment_marks)
                and not numbers.SPREADSHEET_ERROR.match(bare)
            ):
                self.comments.append(bare.lstrip("#").strip())
            elif is_quoted or (bare and not _NO_DATA.fullmatch(bare)):
                is_quoted ^= line.count('"') % 2 == 1
                yield line

    def _with_plain_numbers(self, row: Row) -> Row:
        if self.marks.decimal == "," or _MAY_BE_MARKED.search("\t".join(row)):
            return list(map(self.marks.plain, row))
        return row

    def _split(self, lines: Iterable[str]) -> Iterator[Row]:
        return _rows(lines, self.separator)

    def _take_names(self, head: list[Row], above: int) -> list[str]:
        """From the first row, or else from the last of the `above` comments that precede it."""
        if head and _is_header(head):
            header = head.pop(0)
            return header[: max(map(_filled_width, [header, *head]))]  # a separator may end each line
        width = len(head[0]) if head else 0
        if above:
            named = next(self._split([self.comments[above - 1]]), [])
            if not any(map(_is_number, named)) and (len(named) == width or not head):
                del self.comments[above - 1]
                return named
        names = [""] * width
        for legend in filter(None, map(_GRACE_LEGEND.fullmatch, self.comments)):
            if int(legend[1]) + 1 < width:
                names[int(legend[1]) + 1] = legend[2]
        return names


def _rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    if separator == _SPACES:
        split: Iterable[Row] = map(_words, lines)
    else:
        split = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in split:
        cells = list(map(str.strip, row))
        if any(cells):
            yield cells


def _words(line: str) -> Row:
    if '"' not in line:
        return line.split()
    return next(csv.reader([" ".join(line.split())], delimiter=" "))


def _separator(sample: list[str]) -> str:
    """The one that gives the most rows of one width, and among those the most numbers."""
    lines = [line.strip() for line in sample]
    is_named_column = len(lines) > 1 and "," not in lines[0] and not _is_number(lines[0])
    if is_named_column and all(map(_is_number, lines[1:])):
        return _ONE_COLUMN
    best = _ONE_COLUMN
    most = 0.0
    for separator in _SEPARATORS:
        rows = [row for row in _rows(sample, separator) if len(row) > 1]
        for width, count in Counter(map(len, rows)).most_common(1):
            score = count * (1 + _share_of_numbers([row for row in rows if len(row) == width]))
            if score > most and 2 * count >= len(sample) - _MOST_TITLE_LINES:
                best = separator
                most = score
    return best


def _title_count(rows: list[Row]) -> int:
    """The rows above the table proper, which fill fewer cells than most rows do."""
    if not rows:
        return 0
    usual = Counter(map(_filled_width, rows)).most_common(1)[0][0]
    for count, row in enumerate(rows):
        if _filled_width(row) >= usual or all(_is_number(cell) for cell in row if cell):
            return count
    return 0


def _filled_width(row: Row) -> int:
    return max(place for place, cell in enumerate(row, 1) if cell)


def _is_header(rows: list[Row]) -> bool:
    """A first row that holds numbers is a header only where it has a word above a number."""
    if not any(map(_is_number, rows[0])):
        return True
    below = rows[1] if len(rows) > 1 else []
    pairs = zip(rows[0], below, strict=False)
    return any(name and not _is_number(name) and _is_number(cell) for name, cell in pairs)


def _distinct(names: list[str]) -> list[str]:
    found: dict[str, None] = {}
    for place, name in enumerate(names, 1):
        name = name or f"column {place}"
        while name in found:
            name = f"{name} (column {place})"
        found[name] = None
    return list(found)


def _is_number(cell: str) -> bool:
    return numbers.parse(cell) is not None or is_marked_number(cell)


def _share_of_numbers(rows: list[Row]) -> float:
    cells = [cell for row in rows[-20:] for cell in row[:100] if cell]
    return sum(map(_is_number, cells)) / max(len(cells), 1)
