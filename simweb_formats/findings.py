"""What comparing two files found, and how to say it. This needs only the standard library."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Self

IDENTICAL, CLOSE, DIFFERENT = "identical", "within_tolerance", "different"
ADDED, REMOVED = "added", "removed"
AGREEING = (IDENTICAL, CLOSE)

# What a status rests on. With any but the first, "different" only means that the bytes differ.
COMPARED, BY_HASH, UNREADABLE, PENDING = "compared", "hash", "unreadable", "pending"

MOST_FIELDS = 1000
_NAMED = 4


@dataclass
class Field:
    """One array, column or kind of line. A NaN or an infinity that came or went is an infinite difference."""

    name: str
    status: str = IDENTICAL
    count: int = 0  # the values compared
    moved: int = 0  # those beyond the tolerance
    first_row: int | None = None  # of those, in a table, counted from 1 below the header
    absolute: float = 0  # the largest differences
    relative: float = 0  # as a fraction of the baseline's value
    l2: float = 0  # the norm of the difference over the baseline's norm
    place: str = ""  # of the largest difference that is beyond the tolerance, or else of the largest
    index: list[int] = field(default_factory=list)  # of that place, in an array
    values: list[str] = field(default_factory=list)  # the baseline's and the other's, at that place
    at_place: float = 0  # how far apart those are
    relative_place: str = ""  # of the largest relative difference
    atol_needed: float = 0  # if only values near zero are beyond an `rtol`, the `atol` that would cover them
    change: str = ""  # of shape or type, or why it couldn't be compared
    checked: bool = True  # not so if it couldn't be read, or lies in another file


@dataclass
class Finding:
    status: str
    detail: str = ""
    basis: str = COMPARED
    format: str = ""
    fields: list[Field] = field(default_factory=list)  # the worst first, and at most MOST_FIELDS
    field_count: int = 0
    ignored: list[str] = field(default_factory=list)  # fields that a tolerance left out
    atol_needed: float = 0  # as a field's, if the files differ in nothing else

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        finding = cls(**data)
        finding.fields = [Field(**one) for one in data["fields"]]
        return finding


@dataclass
class Tally:
    """What a comparer gathers about two files whose bytes differ."""

    fields: list[Field] = field(default_factory=list)
    ignored: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)  # in words, those that belong to no field
    notes: list[str] = field(default_factory=list)  # what is no difference, but worth knowing
    format: str = ""

    def finding(self) -> Finding:
        fields = sorted(self.fields, key=_rank)
        differs = bool(self.differences) or any(one.checked and one.status not in AGREEING for one in fields)
        unchecked = [one for one in fields if not one.checked]
        parts = self.differences + _movements([one for one in fields if one.checked])
        atol_needed = self._atol_needed()
        if atol_needed:
            parts.append(
                f"only values near zero are beyond the tolerance, and atol {atol_needed:g} would cover them"
            )
        if not (parts or unchecked):
            parts.append("the rest is the same" if self.ignored else "the same values, written differently")
        if unchecked:
            parts.append(f"{_listed(one.name for one in unchecked)} can't be checked: {unchecked[0].change}")
        if self.ignored:
            parts.append(f"{_listed(self.ignored)} ignored")
        basis = COMPARED
        if unchecked and not differs:
            basis = UNREADABLE
            parts.append("so it is compared only by hash")
        return Finding(
            DIFFERENT if differs or unchecked else CLOSE,
            "; ".join(parts + self.notes),
            basis,
            self.format,
            fields[:MOST_FIELDS],
            len(fields),
            self.ignored[:MOST_FIELDS],
            atol_needed,
        )

    def _atol_needed(self) -> float:
        needs = [one.atol_needed for one in self.fields if one.status not in AGREEING]
        if self.differences or not all(needs):
            return 0
        return max(needs, default=0)


def by_hash(why: str, basis: str = BY_HASH) -> Finding:
    return Finding(DIFFERENT, f"compared only by hash, as {why}", basis)


def _rank(one: Field) -> tuple[bool, bool, float]:
    return one.status in AGREEING, one.status == IDENTICAL, -one.l2


def _movements(fields: list[Field]) -> list[str]:
    parts = [f"{one.name}: {one.change}" for one in fields if one.change][:_NAMED]
    if moved := [one for one in fields if one.moved]:
        parts.append(_moved(moved))
    for status in (ADDED, REMOVED):
        if names := [one.name for one in fields if one.status == status]:
            parts.append(f"{_listed(names)} {status}")
    if close := [one for one in fields if one.status == CLOSE and one.absolute]:
        largest = max(one.absolute for one in close)
        parts.append(f"{_listed(one.name for one in close)} moved slightly, by up to {largest:.3g}")
    return parts


def _moved(fields: list[Field]) -> str:
    """The size and place are those of the first, as the others may have other units."""
    worst = fields[0]
    text = f"{_listed(one.name for one in fields)} moved,"
    if len(fields) > 1:
        text = f"{text[:-1]}: {worst.name}"
    if 0 < worst.at_place < math.inf:
        text += f" by up to {worst.at_place:.3g}"
    else:
        text += " from {} to {}".format(*worst.values)
    return f"{text} at {worst.place}" if worst.place else text


def _listed(names: Iterable[str]) -> str:
    shown = list(names)
    if len(shown) > _NAMED + 1:
        shown[_NAMED:] = [f"{len(shown) - _NAMED:,} more"]
    if len(shown) == 1:
        return shown[0]
    return f"{', '.join(shown[:-1])} and {shown[-1]}"
