"""Tables: columns pair by name, and rows by position. Text that is no table is compared as text."""

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice, zip_longest

from simweb_formats import child
from simweb_formats.comparers import cells, text
from simweb_formats.comparers.meter import Locate, Meter
from simweb_formats.comparers.source import Source
from simweb_formats.errors import excerpt
from simweb_formats.findings import ADDED, DIFFERENT, REMOVED, Field, Tally
from simweb_formats.tables import Row, Table
from simweb_formats.tolerances import FieldTolerances

_BATCH_CELLS = 200_000
_FURTHER = "cells beyond the header"
_COMMENTS = "comments"


def compare(old: Source, new: Source, tolerances: FieldTolerances) -> Tally:
    with old.open_text() as before, new.open_text() as after, suppress(csv.Error):
        tables = Table(before, old.name), Table(after, new.name)
        if all(table.is_regular for table in tables):
            tally = _compare_rows(*tables, tolerances, lambda: old.fraction_read(before))
            _compare_comments(*tables, old.name, tolerances, tally)
            return tally
    return text.compare(old, new, tolerances)


def _compare_rows(
    old: Table, new: Table, tolerances: FieldTolerances, progress: Callable[[], float]
) -> Tally:
    tally = Tally(format="table")
    meters = _meters(old, new, tolerances, tally)
    first_rows: dict[str, int] = {}
    old_count = 0
    new_count = 0
    for before, after in _batches(old, new):
        shared = min(len(before), len(after))
        if shared:
            old_columns = _columns(before[:shared], old.names)
            new_columns = _columns(after[:shared], new.names)
            for name, meter in meters.items():
                if name == _FURTHER and not any(old_columns[name]) and not any(new_columns[name]):
                    continue
                first = cells.add(meter, old_columns[name], new_columns[name], _rows_from(old_count + 1))
                if first is not None:
                    first_rows.setdefault(name, old_count + 1 + first)
        old_count += len(before)
        new_count += len(after)
        child.report_progress(progress())
    if old_count != new_count:
        tally.differences.append(f"{new_count:,} row{'s' * (new_count != 1)}, not {old_count:,}")
        if old.has_units != new.has_units:
            tally.notes.append("only one has a row of units or other words below its header")
    if first_rows and (doubt := old.marks.doubt or new.marks.doubt):
        tally.notes.append(f"{doubt}, so numbers with a comma are compared as text")
    for name, meter in meters.items():
        field = meter.field()
        field.first_row = first_rows.get(name)
        if field.count or name != _FURTHER:
            tally.fields.append(field)
    return tally


def _meters(old: Table, new: Table, tolerances: FieldTolerances, tally: Tally) -> dict[str, Meter]:
    """One for each column to compare. The others are noted in the tally."""
    old_names = dict.fromkeys([*old.names, _FURTHER])
    new_names = dict.fromkeys([*new.names, _FURTHER])
    meters = {}
    for name in old_names | new_names:
        allowance = tolerances.of(name)
        if allowance is None:
            if name != _FURTHER:
                tally.ignored.append(name)
        elif name not in new_names:
            tally.fields.append(Field(name, REMOVED))
        elif name not in old_names:
            tally.fields.append(Field(name, ADDED))
        else:
            meters[name] = Meter(name, allowance)
    return meters


def _batches(old: Table, new: Table) -> Iterator[tuple[list[Row], list[Row]]]:
    size = max(_BATCH_CELLS // max(len(old.names), len(new.names), 1), 20)
    while any(both := (list(islice(old.rows, size)), list(islice(new.rows, size)))):
        yield both


def _columns(rows: list[Row], names: list[str]) -> dict[str, Sequence[str]]:
    width = len(names)
    further = [" | ".join(row[width:]).rstrip(" |") for row in rows]
    filled = (row if len(row) == width else (row + [""] * width)[:width] for row in rows)
    return {**dict(zip(names, zip(*filled, strict=True), strict=True)), _FURTHER: further}


def _rows_from(first: int) -> Locate:
    return lambda position: f"row {first + position:,}"


def _compare_comments(old: Table, new: Table, name: str, tolerances: FieldTolerances, tally: Tally) -> None:
    before, after = old.comments, new.comments
    if name.lower().endswith(".xvg"):  # after a #, GROMACS says when and where it wrote the file
        before, after = ([line for line in lines if line.startswith("@")] for lines in (before, after))
    if before == after:
        return
    allowance = tolerances.of(_COMMENTS)
    if allowance is None:
        tally.ignored.append(_COMMENTS)
        return
    meter = Meter(_COMMENTS, allowance)
    if len(before) == len(after):
        cells.add(meter, before, after, lambda position: f"comment {position + 1}")
    if len(before) != len(after) or meter.field().status == DIFFERENT:
        first = next(pair for pair in zip_longest(before, after) if pair[0] != pair[1])
        tally.differences.append(
            f"the comments or titles differ, first in {excerpt(first[1] or first[0] or '')}"
        )
    else:
        tally.fields.append(meter.field())
