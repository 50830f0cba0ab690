"""Two tables of numbers, such as CSV outputs, compared column by column within a tolerance."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, zip_longest
from typing import Any

from runs.core.comparison import display, values
from runs.core.comparison.values import ADDED, CLOSE, DIFFERENT, IDENTICAL, REMOVED, Tolerance
from runs.core.sweeps.points import as_number
from runs.core.wording import counted, listed

SUFFIXES = (".csv", ".tsv", ".dat")
_NON_FINITE = {"nan", "inf", "infinity"}


@dataclass
class Column:
    name: str
    status: str = IDENTICAL
    moved: int = 0  # cells beyond the tolerance
    first_row: int | None = None  # of those, counted from 1 below the header
    absolute: float = 0  # the largest differences
    relative: float = 0

    def add(self, row: int, before: Any, after: Any, tolerance: Tolerance) -> None:
        status = values.status(before, after, tolerance)
        if moved := values.delta(before, after):
            self.absolute = max(self.absolute, abs(moved["absolute"] or 0))
            self.relative = max(self.relative, abs(moved["relative"] or 0))
        if status == DIFFERENT:
            self.moved, self.first_row, self.status = self.moved + 1, self.first_row or row, DIFFERENT
        elif self.status == IDENTICAL:
            self.status = status


@dataclass
class Columns:
    columns: list[Column]
    rows: list[int] = field(default_factory=lambda: [0, 0])
    ragged: bool = False  # cells beyond the header's differ
    commented: bool = False  # the comments differ

    @property
    def status(self) -> str:
        """Of files whose bytes differ, so at best within tolerance."""
        if self.rows[0] != self.rows[1] or self.ragged or self.commented:
            return DIFFERENT
        return values.worst({CLOSE, *(column.status for column in self.columns)})

    @property
    def detail(self) -> str:
        parts = [f"{counted(self.rows[1], 'row')}, not {self.rows[0]:,}"] if len(set(self.rows)) > 1 else []
        for status in (DIFFERENT, ADDED, REMOVED, CLOSE):
            if found := [column for column in self.columns if column.status == status]:
                largest = max(column.absolute for column in found)
                words = {DIFFERENT: "moved", CLOSE: "moved slightly"}.get(status, status)
                by = f", by up to {display.rounded(largest)}" if largest else ""
                parts.append(f"{listed((column.name for column in found), most=4)} {words}{by}")
        parts += ["some rows differ"] * self.ragged + ["the comments differ"] * self.commented
        return "; ".join(parts) or "the same values, written differently"


def compare(before: Iterable[str], after: Iterable[str], tolerance: Tolerance) -> Columns:
    """From their lines. Columns pair by name and rows by position. Raises csv.Error."""
    old_comments: list[str] = []
    new_comments: list[str] = []
    (old_names, old_rows), (new_names, new_rows) = _read(before, old_comments), _read(after, new_comments)
    table = Columns([Column(name) for name, _ in old_names | new_names])
    shared = []
    for column, name in zip(table.columns, old_names | new_names, strict=True):
        if name in old_names and name in new_names:
            shared.append((column, old_names[name], new_names[name]))
        else:
            column.status = REMOVED if name in old_names else ADDED
    for number, (old, new) in enumerate(zip_longest(old_rows, new_rows), 1):
        table.rows = [table.rows[0] + (old is not None), table.rows[1] + (new is not None)]
        if old is None or new is None:
            continue
        table.ragged |= old[len(old_names) :] != new[len(new_names) :]
        for column, i, j in shared:
            if (a := old[i] if i < len(old) else None) != (b := new[j] if j < len(new) else None):
                column.add(number, _value(a), _value(b), tolerance)
    table.commented = old_comments != new_comments
    return table


def _read(
    lines: Iterable[str], comments: list[str]
) -> tuple[dict[tuple[str, int], int], Iterator[list[str]]]:
    """The place of each column, by its name and which of that name it is; and the rows."""
    lines = _data(lines, comments)
    first = next(lines, "")
    separator = max("\t;,", key=first.count)

    def split(texts: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(texts, delimiter=separator) if separator in first else map(str.split, texts)

    rows = split(chain([first], lines))
    header = next(rows)
    is_text = {isinstance(_value(cell), str) for cell in header}
    # NumPy, gnuplot and many solvers name the columns in the last comment above them.
    if False in is_text and comments and len(names := next(split(comments[-1:]))) == len(header):
        rows, header = chain([header], rows), names
        comments.pop()
    elif is_text == {False}:
        rows, header = chain([header], rows), [f"column {n + 1}" for n in range(len(header))]
    seen: dict[str, int] = {}
    places = {}
    for place, name in enumerate(cell.strip() for cell in header):
        seen[name] = seen.get(name, 0) + 1
        places[name, seen[name]] = place
    return places, rows


def _data(lines: Iterable[str], comments: list[str]) -> Iterator[str]:
    for line in lines:
        if (bare := line.strip()).startswith("#"):
            comments.append(bare.lstrip("#").strip())
        elif bare:
            yield line


def _value(cell: str | None) -> Any:
    if cell is None:
        return None
    bare = cell.strip().lower()
    if bare[bare.startswith(("+", "-")) :] in _NON_FINITE:
        return float(bare)
    number = as_number(bare.replace("d", "e"))  # Fortran writes 1.5D+03
    return cell if number is None else number
