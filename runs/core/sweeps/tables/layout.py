"""Which row is the header, and which rows are units."""

import re
from collections import Counter

from runs.core.names import NAME, name_problem
from runs.core.spec import Table
from runs.core.sweeps.tables.rows import Row, TableError, too_long
from runs.core.wording import counted, quoted, suggestion

_NUMERIC = re.compile(r"[-+]?[.,]?\d[-+\d.,eE]*\Z")
_TOTAL = re.compile(r"(?i)(grand )?(totals?|sum|average|mean):?\Z")
# Words that are as likely a parameter's value, or that stand in for a number.
_STATISTICS = ("sum", "average", "mean")
_STAND_INS = ("", "inf", "-inf", "nan", "none", "auto")
MOST_TITLE_ROWS = 50


def header_and_body(
    rows: list[Row], table: Table, ragged: bool, max_rows: int
) -> tuple[list[str], list[Row]]:
    """`ragged` rows may leave out their last cells, as a workbook's do."""
    if not rows:
        raise TableError("the table is empty; it needs a header, then a row for each unit")
    if table.names and "header_row" not in table.options:
        return table.names, _bare_body(rows, table, ragged, max_rows)
    first = header_index(rows, table)
    header, body = rows[first], rows[first + 1 :]
    width = max(i for i, cell in enumerate(header.cells) if cell) + 1
    body = [row for row in body if row.cells != header.cells and not _is_comment(row, width)]
    _check_length(body, max_rows)
    for row in body:
        _fit(row, header, width, ragged)
    kept = _named_columns(header, body, width)
    if len(kept) < width:
        for row in body:
            row.cells[:] = [row.cells[i] for i in kept]
    names = _names([header.cells[i] for i in kept], table, header.line)
    # An earlier task may well find that there is nothing to do.
    if not body and not table.task:
        raise TableError("the table has a header but no rows", header.line)
    _check_body(body, table)
    return names, body


def _check_length(body: list[Row], max_rows: int) -> None:
    """Before anything else is done for each row."""
    if len(body) > max_rows:
        raise too_long(max_rows)


def _bare_body(rows: list[Row], table: Table, ragged: bool, max_rows: int) -> list[Row]:
    width = len(table.names)
    body = [row for row in rows if not _is_comment(row, width)]
    if not body:
        raise TableError("the table has only comments")
    _check_length(body, max_rows)
    for row in body:
        if any(row.cells[width:]) or (len(row.cells) < width and not ragged):
            found = counted(len(row.cells), "cell")
            raise TableError(f'this row has {found}, but "columns" names {width}', row.line)
        row.cells[:] = row.cells[:width] + [""] * (width - len(row.cells))
    if body[0].cells == table.names or _is_header_of(body[0], body[1:]):
        advice = f'give "header_row: {body[0].line}", and the names in "columns" replace it'
        raise TableError(f"this row looks like a header, not a unit; {advice}", body[0].line)
    _check_body(body, table)
    return body


def _check_body(body: list[Row], table: Table) -> None:
    if "header_row" not in table.options:
        _refuse_strays(body)
    if "last_row" not in table.options:
        _refuse_legend(body)


def _is_header_of(row: Row, others: list[Row]) -> bool:
    """Whether it has words in the columns in which the others have only numbers."""
    numeric = [
        i for i in range(len(row.cells)) if others and all(_NUMERIC.match(o.cells[i]) for o in others[:50])
    ]
    cells = [row.cells[i] for i in numeric]
    return not any(map(_NUMERIC.match, cells)) and any(cell.lower() not in _STAND_INS for cell in cells)


def _refuse_legend(body: list[Row]) -> None:
    for index, row in enumerate(body):
        if row.after_blank and _is_header_of(row, body[: min(index, 50)]):
            advice = f'remove it, or give "last_row: {body[index - 1].line}" to end the table above it'
            raise TableError(
                f"this row looks like the start of a legend or another table; {advice}", row.line
            )


def header_index(rows: list[Row], table: Table) -> int:
    if line := table.options.get("header_row"):
        for index, row in enumerate(rows):
            if str(row.line) == line:
                return index
        raise TableError(f'"header_row" is {line}, but that row is blank or past the end')
    top = rows[:MOST_TITLE_ROWS]
    widest = max(row.filled for row in top if not _is_comment(row, 2)) if top[-1].cells[0][:1] != "#" else 1
    for index, row in enumerate(top[:-1]):
        names = all(NAME.match(table.columns.get(cell, cell)) for cell in row.cells if cell)
        if any(map(_NUMERIC.match, row.cells)) and row.filled == widest:
            break
        if _is_comment(row, 2) and not names:
            continue
        indexed = row.cells[0] == "" and row.filled == widest - 1 and top[index + 1].cells[0] == "0"
        if indexed:
            return index
        if row.filled < widest and any(_opens_table(later, widest) for later in top[index + 1 : -1]):
            continue
        if names and (row.filled > 1 or widest == 1):
            return _header_among_words(top, index, widest)
        if row.filled == widest and not top[index + 1].after_blank and widest > 1:
            return index
    return 0


def _opens_table(row: Row, widest: int) -> bool:
    return row.after_blank and sum(1 for cell in row.cells if NAME.match(cell)) == widest


def _header_among_words(top: list[Row], index: int, widest: int) -> int:
    """A row of names with only words below it may be a unit, under a header that needs renaming."""
    row, below = top[index : index + 2]
    if not index or any(map(_NUMERIC.match, below.cells)):
        return index
    above = top[index - 1]
    if widest == 1:
        title = row.after_blank and not below.after_blank
    else:
        title = above.filled == 1 or (above.filled < widest and row.after_blank)
    return index if title or _is_comment(above, 2) else index - 1


def _is_comment(row: Row, width: int) -> bool:
    first = row.cells[0]
    alone = row.filled == 1 < width and (len(row.cells) == 1 or " " in first)
    return first.startswith("# ") or (first.startswith("#") and alone)


def _fit(row: Row, header: Row, width: int, ragged: bool) -> None:
    if any(row.cells[width:]):
        raise TableError(
            f"this row has more cells than the {width} of the header on line {header.line}; name every "
            'column, put a value that holds the separator in quotes, or give "header_row"',
            row.line,
        )
    if len(row.cells) < width and not ragged:
        found = counted(len(row.cells), "cell")
        raise TableError(f"this row has {found}, but the header has {width}; fill it or remove it", row.line)
    row.cells[:] = row.cells[:width] + [""] * (width - len(row.cells))


def _named_columns(header: Row, body: list[Row], width: int) -> list[int]:
    """Leave out empty columns, and the row numbers that pandas and R write."""
    for column in range(width):
        if not header.cells[column] and any(values := [row.cells[column] for row in body]):
            numbering = ([str(start + i) for i in range(len(body))] for start in (0, 1))
            if column or values not in numbering:
                raise TableError(f"column {column + 1} has values but no header; name it", header.line)
    return [column for column in range(width) if header.cells[column]]


def _names(headers: list[str], table: Table, line: int) -> list[str]:
    if table.names:
        if len(table.names) != len(headers):
            raise TableError(f'"columns" names {len(table.names)}, but this header has {len(headers)}', line)
        return table.names
    problems = [
        f'"columns" renames "{header}", which is no header{suggestion(header, headers)}'
        for header in table.columns
        if header not in headers
    ]
    names = [table.columns.get(header, header) for header in headers]
    if number := next(filter(_NUMERIC.match, names), None):
        advice = "if the table has no header, name its columns in order with columns: [NAME, NAME]"
        problems.append(f"the first row must name the columns, but holds the number {number}; {advice}")
        raise TableError(problems, line)
    for header, name in zip(headers, names, strict=True):
        if problem := name_problem(name):
            advice = f'rename it with columns: {{{quoted(header)}: NAME}}, or give "header_row"'
            problems.append(f"the header {problem}; {advice}")
    problems += [f'two columns are named "{name}"; rename one' for name, n in Counter(names).items() if n > 1]
    if problems:
        raise TableError(problems, line)
    return names


def _refuse_strays(body: list[Row]) -> None:
    """A row of units, a total or a note would run as a unit, and nobody would notice."""
    if len(body) < 2:
        return
    first, last = body[0], body[-1]
    advice = 'remove it, or give "header_row" to take every row below the header as it is'
    label = next(filter(None, last.cells), "")
    if _TOTAL.match(label) and (last.after_blank or all(not c or _NUMERIC.match(c) for c in last.cells[1:])):
        statistics = any(_TOTAL.match(row.cells[0]) or row.cells[0] in ("min", "max") for row in body[:-1])
        a_value = label in _STATISTICS and not last.after_blank and NAME.match(first.cells[0])
        if not statistics and not a_value and len(last.cells) > 1:
            raise TableError(f"this row looks like a total, not a unit; {advice}", last.line)
    if 0 < len(marked := [row for row in body if row.cells[0][:1] == "#"]) < len(body):
        raise TableError(f"this row looks commented out; {advice}", marked[0].line)
    if all(row.filled > 1 for row in body[: len(body) // 2 + 1]):
        for row in body:
            if row.filled == 1 and row.cells[0] and " " in row.cells[0]:
                raise TableError(f"this row looks like a note, not a unit; {advice}", row.line)
    numeric = [i for i in range(len(first.cells)) if all(_NUMERIC.match(row.cells[i]) for row in body[1:50])]
    texts = [first.cells[i] for i in numeric if not _NUMERIC.match(first.cells[i])]
    values = all(text.lower() in _STAND_INS for text in texts)
    if len(texts) == len(numeric) and not values and (len(texts) > 1 or texts[0][0] in "[("):
        raise TableError(f"this row looks like a second header, not a unit; {advice}", first.line)
