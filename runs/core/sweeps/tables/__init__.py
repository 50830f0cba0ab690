"""Sweep tables: CSV, TSV and xlsx files as people save them."""

from runs.core.problems import Invalid, Problem
from runs.core.spec import Table
from runs.core.sweeps.tables.delimited import read_delimited
from runs.core.sweeps.tables.layout import header_and_body
from runs.core.sweeps.tables.numbers import plain_numbers
from runs.core.sweeps.tables.rows import TableError
from runs.core.sweeps.tables.workbook import read_workbook

# Room for titles, notes and blank rows, beyond the rows that become units.
_SPARE_ROWS = 10_000


def read_table(data: bytes, table: Table, *, max_rows: int) -> tuple[list[str], list[list[str]]]:
    """The parameters' names, and their values row by row. Raises Invalid."""
    try:
        if data.startswith(b"\xd0\xcf\x11\xe0"):
            raise TableError("this is an old .xls file, or has a password; save it as plain .xlsx or CSV")
        if data.startswith(b"PK\x03\x04"):
            rows, separator = read_workbook(data, table.options, max_rows + _SPARE_ROWS), ""
        else:
            rows, separator = read_delimited(data, table.options, max_rows + _SPARE_ROWS)
        names, body = header_and_body(rows, table, ragged=not separator)
        plain_numbers(body, separator, table.options.get("decimal", ""))
    except TableError as error:
        file = f"{table.task}/{table.path}" if table.task else table.path
        raise Invalid([Problem(error.message, file, error.line)]) from None
    return names, [row.cells for row in body]
