"""Sweep tables: CSV, TSV and xlsx files as people save them."""

from typing import NamedTuple

from runs.core.notes import Note, assumed_encoding, first_few
from runs.core.problems import Invalid, Problem
from runs.core.spec import Table
from runs.core.sweeps.tables.delimited import (
    Delimited,
    as_delimited,
    decode_table,
    fewest_rows,
    first_rows,
    read_delimited,
)
from runs.core.sweeps.tables.layout import MOST_TITLE_ROWS, header_and_body, header_index
from runs.core.sweeps.tables.numbers import plain_numbers
from runs.core.sweeps.tables.own_tables import is_table_of_units, only_parameters
from runs.core.sweeps.tables.rows import TableError, too_long
from runs.core.sweeps.tables.workbook import read_workbook

# Room for titles, notes and blank rows, beyond the rows that become units.
_SPARE_ROWS = 10_000


class ReadTable(NamedTuple):
    names: list[str]  # of the parameters
    rows: list[list[str]]
    notes: list[Note]


def read_table(data: bytes, table: Table, *, max_rows: int) -> ReadTable:
    """Raises Invalid."""
    file = f"{table.task}/{table.path}" if table.task else table.path
    try:
        return _read(data, table, file, max_rows)
    except TableError as error:
        raise Invalid([Problem(message, file, error.line) for message in error.messages]) from None


def _refuse_too_long(delimited: Delimited, table: Table, max_rows: int, *, is_bare: bool) -> None:
    """Where that can be told without reading the rows, which would take minutes and gigabytes."""
    if "last_row" in table.options or delimited.text.count("\n") <= max_rows:
        return
    top = first_rows(delimited, MOST_TITLE_ROWS + int(table.options.get("header_row", 0)))
    header = top[header_index(top, table)] if top and not is_bare else None
    if fewest_rows(delimited, header) > max_rows:
        raise too_long(max_rows)


def _read(data: bytes, table: Table, file: str, max_rows: int) -> ReadTable:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise TableError("this is an old .xls file, or has a password; save it as plain .xlsx or CSV")
    notes = []
    separator = ""
    if data.startswith(b"PK\x03\x04"):
        rows = read_workbook(data, table.options, max_rows + _SPARE_ROWS)
    else:
        decoded = decode_table(data, table.options.get("encoding", ""))
        if decoded.assumed:
            advice = 'if that is wrong, name its "encoding" beside the table, such as cp1251 or shift_jis'
            notes.append(Note("assumed_encoding", f"this table {assumed_encoding(decoded)}; {advice}", file))
        is_bare = bool(table.names) and "header_row" not in table.options
        delimited = as_delimited(decoded.text, table.options, is_bare)
        _refuse_too_long(delimited, table, max_rows, is_bare=is_bare)
        rows = read_delimited(delimited, max_rows + _SPARE_ROWS)
        separator = delimited.separator
    if last_row := table.options.get("last_row"):
        rows = [row for row in rows if row.line <= int(last_row)]
    decimal = table.options.get("decimal", "")
    if is_table_of_units(rows) and not table.names:
        rows = only_parameters(rows, table)
        # simweb wrote it, so no row is a title or a total, and each value is as a unit had it.
        table = table.model_copy(
            update={"options": {"header_row": str(rows[0].line), "last_row": str(rows[-1].line)}}
        )
        if separator == ",":
            decimal = decimal or "as-written"
        taken = f"its parameters are taken, even over the workflow's own: {first_few(rows[0].cells)}"
        notes.append(Note("table_of_units", f"this is a table of simweb's units, so only {taken}", file))
    names, body = header_and_body(rows, table, ragged=not separator, max_rows=max_rows)
    plain_numbers(body, separator, decimal)
    return ReadTable(names, [row.cells for row in body], notes)
