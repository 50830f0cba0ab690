"""Rows from an xlsx workbook."""

import datetime
import io
import re
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any

from runs.core.sweeps.tables.rows import Row, TableError
from runs.core.wording import listed, suggestion

# Reading takes about a second for every 3 MB of a sheet's XML, so larger tables belong in CSV files.
MAX_UNPACKED = 50_000_000
MAX_CELLS = 5_000_000
_LAST_ROW = 1_048_576
_MERGED = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d{1,7}):[A-Z]+(\d{1,7})"')


def read_workbook(data: bytes, options: Mapping[str, str], max_rows: int) -> list[Row]:
    try:
        formulas = _inspect(data)
        sheet = _sheet(_open(data, values=True), options.get("sheet", ""))
        if formulas:
            _check_formulas(sheet, _open(data, values=False)[sheet.title])
        return list(_rows(sheet, max_rows))
    except TableError:
        raise
    except Exception as error:  # openpyxl lets out whatever its parsers raise
        raise TableError(f"this is not a readable xlsx file ({error}); save it as xlsx or CSV") from None


def _inspect(data: bytes) -> bool:
    """Refuse a bomb before it is parsed. Returns whether there may be formulas."""
    formulas = False
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED:
            raise TableError(
                f"the workbook unpacks to over the limit of {MAX_UNPACKED:,} bytes; save it as CSV"
            )
        for member in archive.infolist():
            with archive.open(member) as stream:
                content = stream.read(member.file_size).replace(b"\0", b"")
            if b"<!ENTITY" in content:
                raise TableError(
                    "the workbook declares XML entities, which no spreadsheet does; save it again"
                )
            formulas = formulas or b"</f>" in content or b":f>" in content
    return formulas


def _open(data: bytes, values: bool) -> Any:
    import openpyxl  # slow to import, and seldom needed

    return openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=values, keep_links=False)


def _sheet(book: Any, name: str) -> Any:
    if name:
        if name not in book.sheetnames:
            raise TableError(f'there is no sheet "{name}"{suggestion(name, book.sheetnames)}')
        return book[name]
    shown = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    used = [sheet for sheet in shown if any(cell.value is not None for row in _cells(sheet) for cell in row)]
    if len(used) > 1:
        titles = listed(f'"{sheet.title}"' for sheet in used)
        raise TableError(f'the workbook has the sheets {titles}; choose one with "sheet"')
    return (used or book.worksheets)[0]


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # many programs write wrong ones
    count = 0
    for line, row in enumerate(sheet.iter_rows(), 1):
        count += len(row)
        if count > MAX_CELLS or line > _LAST_ROW:
            raise TableError(f"the sheet spans over the limit of {MAX_CELLS:,} cells; save it as CSV")
        yield row


def _check_formulas(values: Any, formulas: Any) -> None:
    for value_row, formula_row in zip(_cells(values), _cells(formulas), strict=True):
        for value, formula in zip(value_row, formula_row, strict=True):
            if formula.data_type == "f" and value.value is None and value.data_type == "n":
                advice = "open the workbook in a spreadsheet and save it"
                raise TableError(
                    f"the formula in {formula.coordinate} has no saved value; {advice}", formula.row
                )


def _merges(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By their first line, the column and last line of cells that are merged downwards."""
    from openpyxl.utils import column_index_from_string

    found: dict[int, list[tuple[int, int]]] = {}
    with sheet._get_source() as source:  # a sheet that is read as a stream doesn't tell of them
        for column, first, last in _MERGED.findall(source.read()):
            if first != last:
                found.setdefault(int(first), []).append(
                    (column_index_from_string(column.decode()) - 1, int(last))
                )
    return found


def _rows(sheet: Any, max_rows: int) -> Iterator[Row]:
    last, merges = 0, _merges(sheet)
    carried: dict[int, tuple[str, int]] = {}  # a column's merged value, and the last line that it covers
    for line, row in enumerate(_cells(sheet), 1):
        if any(cells := [_text(cell) for cell in row]):
            carried = {column: pair for column, pair in carried.items() if pair[1] >= line}
            carried |= {at: (cells[at], end) for at, end in merges.get(line, ()) if at < len(cells)}
            for column, (text, _) in carried.items():
                cells += [""] * (column + 1 - len(cells))
                cells[column] = text
            if line > max_rows:
                raise TableError("the table has more rows than the limit on a sweep's units")
            yield Row(line, cells, line > last + 1)
            last = line


def _text(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e":
        raise TableError(f"cell {cell.coordinate} holds the error {value}", cell.row)
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int) and set(cell.number_format) == {"0"}:
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime.datetime):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return "" if value is None else str(value).strip()
