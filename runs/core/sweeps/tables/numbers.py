"""Numbers written for people, with decimal commas or thousands marks, as programs read them."""

import re

from runs.core.sweeps.tables.rows import Row, TableError

DECIMALS = ("point", "comma", "as-written")
_GAPS = " '’\xa0\u202f\u2009"


def _spelling(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"[1-9]\d{{0,2}}(?:[{thousands}{_GAPS}]\d{{3}})+|\d+"
    return re.compile(
        rf"[-+−]?(?:(?:{whole})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+−]?\d+)?\Z", re.ASCII
    )


_SPELLINGS = {"point": _spelling(".", ","), "comma": _spelling(",", ".")}
_TO_PLAIN = {"point": str.maketrans("−", "-", "," + _GAPS), "comma": str.maketrans("−,", "-.", "." + _GAPS)}
_BOOKKEEPING = re.compile(r"(\(\d[\d.]*\)|\d[\d.]*-)\Z")
_DIGIT = re.compile(r"\d")
_MARKED = re.compile(f"[,−{_GAPS}]")


def plain_numbers(body: list[Row], separator: str, decimal: str) -> None:
    """Rewrite the columns of numbers, which may have gaps such as "n/a". Other text stays as written."""
    if decimal == "as-written":
        return
    _refuse_bookkeeping(body)
    if not (decimal or any(_MARKED.search("".join(row.cells)) for row in body)):
        return
    width = len(body[0].cells) if body else 0
    columns = [
        i for i in range(width) if all(_readings(r.cells[i]) or not _DIGIT.search(r.cells[i]) for r in body)
    ]
    cells = [(row, i) for row in body for i in columns if _DIGIT.search(row.cells[i])]
    mark = decimal or _decimal_mark(cells, separator)
    for row, i in cells:
        if not _SPELLINGS[mark].match(row.cells[i]):
            advice = 'write every number the same way, or give "decimal: as-written"'
            raise TableError(f'"{row.cells[i]}" is not a number with a decimal {mark}; {advice}', row.line)
        row.cells[i] = row.cells[i].translate(_TO_PLAIN[mark])


def _refuse_bookkeeping(body: list[Row]) -> None:
    """Accountants' formats write -2.5 as (2.5) or 2.5-."""
    for column in zip(*(row.cells for row in body), strict=True):
        odd = [i for i, text in enumerate(column) if _BOOKKEEPING.match(text)]
        if 0 < len(odd) < len(column) and all(_BOOKKEEPING.match(t) or _readings(t) for t in column if t):
            advice = 'write a minus sign before it, or give "decimal: as-written" to keep the text'
            raise TableError(f'"{column[odd[0]]}" may be a negative number; {advice}', body[odd[0]].line)


def _readings(text: str) -> list[str]:
    return [mark for mark, spelling in _SPELLINGS.items() if spelling.match(text)]


def _decimal_mark(cells: list[tuple[Row, int]], separator: str) -> str:
    doubtful = [(row.line, row.cells[i]) for row, i in cells if "," in row.cells[i] or " " in row.cells[i]]
    if not doubtful:
        return "point"
    proven = {marks[0] for row, i in cells if len(marks := _readings(row.cells[i])) == 1}
    # Between commas or in a workbook, "1,2" is as likely a list as a number, and so is "100 200" anywhere.
    listlike = separator in (",", "") and not any("," in text and "." in text for _, text in doubtful)
    if len(proven) == 1 and not listlike and not all(re.fullmatch(r"[\d ]+", text) for _, text in doubtful):
        return proven.pop()
    line, text = doubtful[0]
    choices = [f'"decimal: {mark}" for {text.translate(_TO_PLAIN[mark])}' for mark in _readings(text)]
    advice = f'beside the table, give {", ".join(choices)}, or "decimal: as-written" to keep the text'
    raise TableError(f'"{text}" can be read in more than one way; {advice}', line)
