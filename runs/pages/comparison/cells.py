"""Values as the page's tables show them."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from django.utils.html import format_html, format_html_join
from django.utils.safestring import SafeString

from runs.core.comparison import display, values
from runs.core.comparison.run_table import Record, Table
from runs.core.comparison.tallies import Move
from runs.core.comparison.values import AGREEING, IDENTICAL, MISSING, UNCHECKED


class Cell(NamedTuple):
    text: str
    exact: str
    status: str = IDENTICAL
    change: str = ""
    absolute: str = ""

    @property
    def html(self) -> SafeString:
        """Built here because a template takes ten times as long over thousands of cells."""
        moved = (
            format_html("<small><b>{}</b> {}</small>", self.change, self.absolute) if self.absolute else ""
        )
        unseen = (
            "" if self.status in AGREEING else format_html('<span class="unseen"> ({})</span>', self.status)
        )
        return format_html(
            '<td data-status="{}"><span class="value" title="{}">{}</span>{}{}</td>',
            *(self.status, self.exact, self.text, moved, unseen),
        )


class Line(NamedTuple):
    section: str
    key: str
    cells: list[Cell]
    point: str = ""

    @property
    def name(self) -> SafeString:
        """It may wrap after each of its parts."""
        parts = re.split(r"(?<=[.:_])", self.key.removeprefix(f"{self.section}:"))
        return format_html_join(SafeString("<wbr>"), "{}", zip(parts))

    @property
    def descending(self) -> str:
        return f"-{self.key}"


def _cell(text: str, value: Any, status: str, numbers: Sequence[Any], key: str = "") -> Cell:
    exact = "No value" if value is MISSING else value if isinstance(value, str) else display.exact(value)
    moved = (values.delta(*numbers) or {}).get("absolute") if numbers and status != IDENTICAL else None
    if not moved:
        return Cell(text, exact[:2000], status)
    absolute = display.signed(moved)
    if key.startswith("cost:"):
        absolute = absolute[0] + display.fact(key, abs(moved))
    return Cell(text, exact[:2000], status, display.change(*numbers), absolute)


def line(table: Table, key: str, records: Sequence[Record]) -> Line:
    section, found = table.section_of[key], [table.value(record, key) for record in records]
    has_deltas = section not in ("provenance", "environment")
    cells = []
    for record, value, text in zip(records, found, display.cells(section, key, found), strict=True):
        numbers = (table.number(table.baseline, key), table.number(record, key)) if has_deltas else ()
        cells.append(_cell(text, value, table.status(record, key), numbers, key))
    return Line(section, key, cells)


def of_move(move: Move) -> Line:
    value = move.value
    return Line("summaries", value.key, pair(value.baseline, value.other, value.status), move.point)


def texts(baseline: str | None, other: str | None, status: str) -> list[Cell]:
    """Two values of a parameter, as they are written."""
    return [_cell(baseline or "", baseline, IDENTICAL, ()), _cell(other or "", other, status, ())]


def pair(baseline: Any, other: Any, status: str) -> list[Cell]:
    texts = display.cells("summaries", "", [baseline, other])
    if status in UNCHECKED:  # no change is worked out between values that aren't results
        return [_cell(texts[0], baseline, status, ()), _cell(texts[1], other, status, ())]
    return [_cell(texts[0], baseline, IDENTICAL, ()), _cell(texts[1], other, status, (baseline, other))]
