"""Sweep tables: CSV, TSV and xlsx files as people save them."""

from typing import NamedTuple

from runs.core.notes import Note, assumed_encoding, first_few
from runs.core.problems import Invalid, Problem
from runs.core.spec import Table
from runs.core.sweeps.tables.delimited import decode_table, read_delimited
from runs.core.sweeps.tables.layout import header_and_body
from runs.core.sweeps.tables.numbers import plain_numbers
from runs.core.sweeps.tables.own_tables import is_table_of_units, only_parameters
from runs.core.sweeps.tables.rows import TableError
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
        return _read(data, table, file, max_rows + _SPARE_ROWS)
    except TableError as error:
        raise Invalid([Problem(message, file, error.line) for message in error.messages]) from None


def _read(data: bytes, table: Table, file: str, max_rows: int) -> ReadTable:
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise TableError("this is an old .xls file, or has a password; save it as plain .xlsx or CSV")
    notes = []
    separator = ""
    if data.startswith(b"PK\x03\x04"):
        rows = read_workbook(data, table.options, max_rows)
    else:
        decoded = decode_table(data, table.options.get("encoding", ""))
        if decoded.assumed:
            advice = 'if that is wrong, name its "encoding" beside the table, such as cp1251 or shift_jis'
            notes.append(Note("assumed_encoding", f"this table {assumed_encoding(decoded)}; {advice}", file))
        is_bare = bool(table.names) and "header_row" not in table.options
        rows, separator = read_delimited(decoded.text, table.options, max_rows, is_bare)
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
    names, body = header_and_body(rows, table, ragged=not separator)
    plain_numbers(body, separator, decimal)
    return ReadTable(names, [row.cells for row in body], notes)
