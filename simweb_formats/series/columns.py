"""A column of the last table that has it, in a file that may hold much else."""

import difflib
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from simweb_formats import numbers
from simweb_formats.errors import Unreadable, excerpt
from simweb_formats.marks import Marks, is_marked_number, may_be_thousands
from simweb_formats.series import cells
from simweb_formats.series.cells import SPACES, Header
from simweb_formats.series.lines import GAP
from simweb_formats.series.values import Bad, Series

_TOTAL = re.compile(r"(?i)(?:grand )?totals?:?")
_ROWS_FOR_MARKS = 200
_MARKS_ADVICE = "have it written with a decimal point, and no marks for thousands"


def read(lines: Iterable[str], column: str | int) -> Series:
    """`column` is a name, or a number from 1. Raises Unreadable."""
    search = _Search(column)
    for number, line in enumerate(lines, 1):
        search.see(number, line)
    return search.result()


@dataclass
class _Table:
    header: Header  # its names are empty where the column was asked for by number
    position: int
    numeric: list[int]  # the positions at which its first row has numbers
    series: Series = field(default_factory=Series)
    rises: bool = True  # its first column, as steps and times do
    is_open: bool = True
    problem: str = ""
    marks: Marks = field(default_factory=Marks)
    like_thousands: str = ""  # a value such as 1.000, which beside decimal commas is a thousand

    def row(self, line: str) -> list[str] | None:
        """The line's cells, if it has the shape of this table's rows."""
        row = cells.split(line, self.header.separator)
        if len(row) != len(self.header.names):
            return None
        if self.numeric[:1] == [0] and not cells.is_value(row[0]):
            return None
        lacking = 0
        for seen, position in enumerate(self.numeric, 1):
            lacking += not cells.is_value(row[position])
            if 2 * (seen - lacking) >= len(self.numeric):
                return row
        return None

    def wordy_row(self, line: str) -> list[str] | None:
        """For a line straight after a row, which may have words for numbers: `3,failed,failed`."""
        row = cells.split(line, self.header.separator)
        if len(row) != len(self.header.names) or row == self.header.names or not any(row):
            return None
        if self.numeric[:1] == [0]:
            return row if cells.is_value(row[0]) else None
        is_remark = cells.is_comment(line) or cells.is_rule(line)
        return None if self.header.separator == SPACES or is_remark else row

    def add(self, number: int, row: list[str]) -> None:
        cell = row[self.position]
        value = numbers.parse(cell)
        if _TOTAL.fullmatch(row[0]):
            self.series.values.append(Bad(f"line {number} is a total, not a row"))
        elif value is None and is_marked_number(cell):
            self.series.values.append(Bad(f"line {number} has {excerpt(cell)}; {_MARKS_ADVICE}"))
        elif value is None:
            self.series.values.append(Bad(f"line {number} has {excerpt(cell)} in place of a number"))
        else:
            self.series.values.append(value)
        if len(self.series.values) <= _ROWS_FOR_MARKS:
            self.marks.see(row)
        if self.header.separator != SPACES and value is not None and may_be_thousands(cell):
            self.like_thousands = cell
        if self.rises:
            x = numbers.parse(row[0])
            self.rises = x is not None and (not self.series.x or x >= self.series.x[-1])
            if x is not None:
                self.series.x.append(x)

    def is_continued_by(self, row: list[str]) -> bool:
        x = numbers.parse(row[0])
        return self.rises and x is not None and x > self.series.x[-1]


class _Search:
    def __init__(self, column: str | int) -> None:
        self._column = column
        self._table: _Table | None = None
        # Since the last row:
        self._offered: list[Header] = []  # the readings of a line that names the column
        self._offered_at = 0
        self._texts = 0  # lines that are no comment, rule or warning
        self._texts_before_offer = 0
        self._last_words = ""  # the last text or comment
        self._adjacent = False  # there has been nothing at all
        # For all of the file:
        self._xvg_names: dict[int, str] = {}
        self._other_names: list[str] = []
        self._misfit = ""  # why the last header that names the column gave no table
        self._is_cut = False

    def see(self, number: int, line: str) -> None:
        if line == GAP:
            self._table = None
            self._offered = []
            self._is_cut = True
        elif self._take_row(number, line):
            self._offered = []
            self._texts = 0
            self._last_words = ""
            self._adjacent = True
        else:
            self._take_other(number, line)
            self._adjacent = False

    def result(self) -> Series:
        table = self._table
        if self._misfit:
            raise Unreadable(self._misfit)
        if not table:
            raise Unreadable(self._why_not_found())
        if table.problem:
            raise Unreadable(table.problem)
        if table.like_thousands and table.marks.comma:
            both = f"{excerpt(table.like_thousands)} stands beside {excerpt(table.marks.comma)}"
            raise Unreadable(f"{both}, so its point may mark thousands; {_MARKS_ADVICE}")
        if table.header in self._offered and self._texts_before_offer:
            raise Unreadable(f"its last table, at line {self._offered_at}, has no rows")
        series = table.series
        if self._is_cut and isinstance(self._column, int):
            series.gap_at = 0  # with no header, nothing shows that this table began after the gap
        if table.rises and table.position:
            series.against = table.header.names[0] or "column 1"
        else:
            series.x = []
        return series

    # Rows

    def _take_row(self, number: int, line: str) -> bool:
        table = self._table
        row = table.row(line) if table and table.is_open else None
        if table and self._adjacent and (row := row or table.wordy_row(line)):
            table.add(number, row)
            return True
        if cells.is_comment(line) or cells.is_rule(line):
            return False
        if table and row and self._goes_on(table, number, row):
            table.add(number, row)
            return True
        is_within_table = not self._texts and not self._offered
        if table and table.is_open and is_within_table and not row and self._is_damaged_row(table, line):
            table.problem = table.problem or f"line {number} is a cut or damaged row: {excerpt(line)}"
            return True
        if isinstance(self._column, int):
            return self._begin_unnamed(number, line, self._column - 1)
        return self._begin_named(number, line, self._column)

    def _goes_on(self, table: _Table, number: int, row: list[str]) -> bool:
        """Whether a row after an interruption belongs to the table. If not, the table is closed."""
        if self._offered and any(len(header.names) == len(row) for header in self._offered):
            is_new_page = table.header in self._offered and not self._texts_before_offer
            table.is_open = is_new_page and table.is_continued_by(row)
        elif any(len(header.names) == len(row) for header in self._last_headers()):
            table.is_open = False
            # One line of words between rising rows may be a header or a remark. After more, it is a header.
            is_torn = self._last_words.lstrip()[:1].isdigit()
            if is_torn or (table.is_continued_by(row) and self._texts <= 1):
                table.problem = table.problem or self._doubt(number)
        elif self._texts and table.rises:
            table.is_open = table.is_continued_by(row)
            if not table.is_open and self._last_words.lstrip()[:1].isdigit():  # a remark tore a row apart
                table.problem = table.problem or self._doubt(number)
        elif self._texts:
            table.problem = table.problem or self._doubt(number)
        return table.is_open

    def _doubt(self, number: int) -> str:
        return f"it is unclear whether line {number}, after {excerpt(self._last_words)}, is of the same table"

    def _last_headers(self) -> list[Header]:
        headers = cells.headers(self._last_words) if self._last_words else []
        return [header for header in headers if not any(map(cells.is_value, header.names))]

    def _is_damaged_row(self, table: _Table, line: str) -> bool:
        start = cells.split(line, table.header.separator)[:2]
        if table.header.separator != SPACES and len(start) > 1:
            return any(map(cells.is_value, start))
        # Such as "12 3.4-5.6", where Fortran left no room, but not "12 atoms were lost".
        return (
            bool(start) and all(cell[:1] in "0123456789+-.*" for cell in start) and start[0][-1:] not in "-*"
        )

    def _begin_unnamed(self, number: int, line: str, position: int) -> bool:
        for separator in cells.separators_of(line):
            row = cells.split(line, separator)
            if position < len(row) and cells.is_value(row[position]) and _is_first_row(row, separator):
                self._begin(number, Header([""] * len(row), separator), position, row)
                return True
        return False

    def _begin_named(self, number: int, line: str, name: str) -> bool:
        if self._xvg_names and _is_first_row(row := line.split(), SPACES):
            names = [self._xvg_names.get(position, "") for position in range(len(row))]
            self._xvg_names = {}
            self._other_names = names
            self._offered = [Header(names, SPACES)] if name in names else []
            self._texts_before_offer = self._texts
        is_near = self._texts - self._texts_before_offer <= 2  # the header, and perhaps a line of units
        misfit = ""
        for header in self._offered if is_near else ():
            row = cells.split(line, header.separator)
            if not _is_first_row(row, header.separator):
                continue
            if header.names.count(name) > 1:
                misfit = f'line {self._offered_at} names two columns "{name}"; give the number of one'
            elif len(row) == len(header.names):
                self._begin(number, header, header.names.index(name), row)
                return True
            elif not misfit:
                counts = f"{len(header.names)} names, but line {number} has {len(row)} values"
                misfit = f"line {self._offered_at} has {counts}; give the column's number"
        if misfit:
            self._misfit = misfit
            self._offered = []
        follows_words = self._last_words and not self._last_words.lstrip()[:1].isdigit()
        if follows_words and not self._table and line.lstrip()[:1] in "0123456789+-.":
            self._note_other_names(line)
        return False

    def _note_other_names(self, line: str) -> None:
        for header in self._last_headers():
            row = cells.split(line, header.separator)
            if len(row) == len(header.names) > 1 and _is_first_row(row, header.separator):
                self._other_names = header.names

    def _begin(self, number: int, header: Header, position: int, row: list[str]) -> None:
        numeric = [place for place, cell in enumerate(row) if cells.is_value(cell)]
        self._table = _Table(header, position, numeric)
        self._table.add(number, row)
        self._misfit = ""

    # All else

    def _take_other(self, number: int, line: str) -> None:
        if line.startswith("@"):
            if named := cells.xvg_name(line):
                self._xvg_names[named[0]] = named[1]
            return
        if cells.is_rule(line):
            return
        name = self._column
        offered = []
        if isinstance(name, str) and name in line:
            offered = [header for header in cells.headers(line) if name in header.names]
        if cells.is_warning(line) and not any(header.separator in ",;\t" for header in offered):
            return
        if offered:
            self._offered = offered
            self._offered_at = number
            self._texts_before_offer = self._texts
        self._last_words = line
        if not cells.is_comment(line):
            self._texts += 1

    def _why_not_found(self) -> str:
        if self._is_cut:
            return "its middle was left out, and no such table begins after that; have it written to a file"
        if isinstance(self._column, int):
            return f"no table has numbers in column {self._column}"
        problem = f'no table has a column "{self._column}"'
        names = [name for name in self._other_names if name]
        near = [name for name in names if name.lower() == self._column.lower()]
        near = near or difflib.get_close_matches(self._column, names, 1)
        if self._offered_at and self._column.lower() not in map(str.lower, near):
            named = f'line {self._offered_at} names "{self._column}"'
            return f"{problem}: {named}, but no rows that are mostly numbers follow it; try a pattern"
        if near:
            return f'{problem}, but one has "{near[0]}"'
        if names:
            return f"{problem}; the last has {', '.join(names[:12])}"
        return problem


def _is_first_row(row: list[str], separator: str) -> bool:
    """Between spaces, a sentence with a number in it must not pass for a row."""
    count = sum(map(cells.is_value, row))
    if separator != SPACES:
        return count > 0 and len(row) > 1
    return count > 0 and (2 * count > len(row) or (count > 1 and cells.is_value(row[0])))
