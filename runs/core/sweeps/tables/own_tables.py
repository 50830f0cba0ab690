"""The tables of units that simweb itself writes, read as a sweep's table."""

import re

from runs.core.spec import Table
from runs.core.sweeps.tables.rows import Row

_PARAMS = "params."
_GUARDED_FORMULA = re.compile(r"'(?= *[-+=@\t\r])")


def is_table_of_units(rows: list[Row]) -> bool:
    header = rows[0].cells if rows else []
    return header[:1] == ["index"] and "replicate" in header and any(h.startswith(_PARAMS) for h in header)


def only_parameters(rows: list[Row], table: Table) -> list[Row]:
    """Its `params.NAME` columns as NAME, and any others that `columns` renames."""
    header = rows[0]
    kept = [i for i, name in enumerate(header.cells) if name.startswith(_PARAMS) or name in table.columns]
    names = [header.cells[i] for i in kept]
    names = [name if name in table.columns else name.removeprefix(_PARAMS) for name in names]
    found = [header._replace(cells=names)]
    for row in rows[1:]:
        cells = [row.cells[i] for i in kept if i < len(row.cells)]
        if "state" in header.cells:  # a download, which is written to be safe in spreadsheets
            cells = [cell[1:] if _GUARDED_FORMULA.match(cell) else cell for cell in cells]
        found.append(row._replace(cells=cells))
    return found
