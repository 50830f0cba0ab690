"""A sweep's units: their points, and what identifies them across runs."""

import hashlib
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import overload

from runs.core.notes import Note
from runs.core.problems import Invalid
from runs.core.spec import Sweep, Table
from runs.core.sweeps.sampling import Sampler
from runs.core.sweeps.tables import read_table
from runs.core.wording import listed

Point = dict[str, str]
_NUMBER = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?(?:[eE]([+-]?[0-9]{1,9}))?")
# Python refuses to convert much longer ones.
_MOST_DIGITS = 4000
_EXAMPLES = 500


def as_number(text: str) -> int | float | None:
    """The finite number that a value spells in decimal, if it does."""
    match = _NUMBER.fullmatch(text.strip())
    if not match or len(text) > _MOST_DIGITS:
        return None
    if match[3] is None and match[4] is None:
        return int(match[0])
    return number if math.isfinite(number := float(match[0])) else None


def canonical(text: str) -> str:
    """One exact spelling for all the ways to write a number; other text as it is."""
    match = _NUMBER.fullmatch(text)
    if not match:
        return text
    sign, whole, fraction, exponent = match.groups("")
    digits = (whole + fraction).lstrip("0")
    if not (significant := digits.rstrip("0")):
        return "0"
    power = int(exponent or 0) - len(fraction) + len(digits) - len(significant)
    return f"{sign.strip('+')}{significant}e{power}"


def point_key(point: Mapping[str, str]) -> str:
    """Equal for points whose values are the same text or the same number."""
    return json.dumps([(name, canonical(point[name])) for name in sorted(point)]) if point else "[]"


def unit_seed(seed: str, task: str, point: Mapping[str, str], replicate: int) -> int:
    text = f"{canonical(seed)}\0{task}\0{point_key(point)}\0{replicate}"
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:4]) >> 1


@dataclass
class _Factor:
    """One part of the product."""

    names: Sequence[str]
    size: int
    row: Callable[[int], Sequence[str]]
    may_repeat: bool = True

    @cached_property
    def repeats(self) -> dict[int, tuple[int, int]]:
        """For each row that has a twin: which of them it is, and how many they are."""
        if not self.may_repeat:
            return {}
        keys = ["\0".join(map(canonical, self.row(index))) for index in range(self.size)]
        totals = Counter(keys)
        seen: Counter[str] = Counter()
        found = {}
        for index, key in enumerate(keys):
            if totals[key] > 1:
                found[index] = (seen[key], totals[key])
                seen[key] += 1
        return found


class Points(Sequence[tuple[Point, int]]):
    """Each unit's point and replicate, worked out when asked for."""

    def __init__(self, factors: list[_Factor], replicates: int, notes: Sequence[Note] = ()) -> None:
        self.notes = notes  # of what had to be assumed in reading its tables
        self._factors = factors
        self._replicates = replicates
        self._distinct = math.prod(factor.size for factor in factors)
        self.names = [name for factor in factors for name in factor.names]
        self.total = self._distinct * replicates

    def __len__(self) -> int:
        return self.total

    @overload
    def __getitem__(self, index: int) -> tuple[Point, int]: ...
    @overload
    def __getitem__(self, index: slice) -> list[tuple[Point, int]]: ...
    def __getitem__(self, index: int | slice) -> tuple[Point, int] | list[tuple[Point, int]]:
        if isinstance(index, slice):
            return [self[each] for each in range(self.total)[index]]
        rest, replicate = divmod(range(self.total)[index], self._replicates)
        point: Point = {}
        stride, occurrence = self._distinct, 0
        for factor in self._factors:
            stride //= factor.size
            row, rest = divmod(rest, stride)
            point.update(zip(factor.names, factor.row(row), strict=True))
            which, twins = factor.repeats.get(row, (0, 1))
            occurrence = occurrence * twins + which
        return point, occurrence * self._replicates + replicate

    def find_repeats(self) -> int:
        """How many rows have a twin. It reads every row, as asking for the first unit otherwise would."""
        return sum(len(factor.repeats) for factor in self._factors)

    def replicates_at(self, index: int) -> int:
        """How many units have the same point as this one."""
        rest = index // self._replicates
        replicates = self._replicates
        for factor in reversed(self._factors):
            rest, row = divmod(rest, factor.size)
            _, twins = factor.repeats.get(row, (0, 1))
            replicates *= twins
        return replicates

    def examples(self) -> list[Point]:
        """All of a small sweep's points, or some that hold each value of every part that is small."""
        if self._distinct <= _EXAMPLES:
            return [point for point, _ in self[:: self._replicates]]
        return [
            {
                name: value
                for factor in self._factors
                for name, value in zip(factor.names, factor.row(step * factor.size // _EXAMPLES), strict=True)
            }
            for step in range(_EXAMPLES)
        ]


def points_of(sweep: Sweep | None, read: Callable[[Table], bytes], *, max_units: int) -> Points:
    """A point that is listed more than once gets further replicate numbers. With `each`, give its `axes`."""
    if sweep is None:
        return Points([], 1)
    if sweep.each:
        raise ValueError("the points of `each` are those of the task that it follows")
    factors = []
    notes = []
    for table in filter(None, [sweep.table, sweep.from_task]):
        names, rows, table_notes = read_table(read(table), table, max_rows=max_units)
        notes += table_notes
        factors.append(_Factor(names, len(rows), rows.__getitem__))
    if sweep.zip:
        factors.append(_paired(sweep.zip))
    if sweep.sample:
        sampler = Sampler(sweep.sample)
        factors.append(_Factor(list(sweep.sample.ranges), sweep.sample.n, sampler.row, sampler.may_repeat))
    factors += [_paired({name: values}) for name, values in sweep.grid.items()]
    found = Points(factors, sweep.count, notes)
    if twice := [f'"{name}"' for name, count in Counter(found.names).items() if count > 1]:
        raise Invalid(f"{listed(twice)} is swept by two parts of the sweep; keep one")
    check_size(found.total, max_units)
    return found


def check_size(total: int, max_units: int, what: str = "the sweep") -> None:
    if total > max_units:
        size = f"{total:,}" if total < 10**18 else "more than 10^18"
        raise Invalid(f"{what} has {size} units, over the limit of {max_units:,}")


def _paired(columns: Mapping[str, Sequence[str]]) -> _Factor:
    rows = list(zip(*columns.values(), strict=True))
    return _Factor(list(columns), len(rows), rows.__getitem__)
