"""Decimal commas and thousands marks in a table's cells. This needs only the standard library."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

_FRACTION = re.compile(r"[-+−]?[0-9]*([.,])[0-9]+(?:[eEdD][-+]?[0-9]+)?")
_GROUPED = re.compile(
    r"(?P<whole>[-+−]?[1-9][0-9]{0,2}(?P<group>[,. \xa0\u202f'])[0-9]{3}(?:(?P=group)[0-9]{3})*)"
    r"(?:(?!(?P=group))(?P<decimal>[,.])(?P<fraction>[0-9]+))?"
)
_EITHER = re.compile(r"[-+−]?[1-9][0-9]{0,2}([.,])[0-9]{3}")


def is_marked_number(cell: str) -> bool:
    return bool(_FRACTION.fullmatch(cell) or _GROUPED.fullmatch(cell))


def may_be_thousands(cell: str) -> bool:
    """As 1.234 and 1,234 may."""
    return bool(_EITHER.fullmatch(cell))


@dataclass
class Marks:
    """What a table's cells show of its decimal mark. Each field is a cell that shows it."""

    separator: str = ""
    comma: str = ""  # such as 0,25
    point: str = ""
    either: str = ""  # such as 1,234

    def see(self, cells: Iterable[str]) -> None:
        for cell in cells:
            if found := _EITHER.fullmatch(cell):
                if found[1] == ",":
                    self.either = self.either or cell
            elif found := _FRACTION.fullmatch(cell):
                self._prove(found[1], cell)
            elif found := _GROUPED.fullmatch(cell):
                self._prove(found["decimal"], cell)

    def _prove(self, mark: str | None, cell: str) -> None:
        if mark == ",":
            self.comma = self.comma or cell
        elif mark == ".":
            self.point = self.point or cell

    @property
    def decimal(self) -> str:
        """The mark, or nothing where the cells leave it open."""
        if self.comma and self.point:
            return ""
        if self.comma:
            return ","
        if self.point or not self.either:
            return "."
        return "," if self.separator == ";" else ""

    @property
    def doubt(self) -> str:
        if self.decimal:
            return ""
        if self.comma:
            return f'it has both decimal commas and points ("{self.comma}", "{self.point}")'
        return f'the comma in "{self.either}" may mark thousands or decimals'

    def plain(self, cell: str) -> str:
        """As C would write the number. One that stays in doubt, and any other cell, is left as it is."""
        if either := _EITHER.fullmatch(cell):
            if self.decimal == either[1]:
                return cell.replace(",", ".")
            if self.decimal and (self.comma or self.point):
                return cell.replace(either[1], "")
        elif grouped := _GROUPED.fullmatch(cell):
            whole = grouped["whole"].replace(grouped["group"], "")
            if grouped["fraction"]:
                return f"{whole}.{grouped['fraction']}"
            # Without a fraction it might be a list or an address, as in 192.168.100.200.
            if grouped["group"] != self.decimal and self.decimal and (self.comma or self.point):
                return whole
        elif self.decimal == "," and _FRACTION.fullmatch(cell):
            return cell.replace(",", ".")
        return cell
