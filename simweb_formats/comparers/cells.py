"""Numbers that are written as text: in a table's cells, or among words."""

import math
import re
from collections.abc import Sequence

import numpy as np

from simweb_formats import numbers
from simweb_formats.comparers.meter import Locate, Meter
from simweb_formats.marks import is_marked_number

# A number stands apart from words, so the digits of a name, a hash or a version are not one. But columns
# of fixed width run together at a sign, and a unit may follow a fraction, as in 1.5s.
_START = r"(?:(?<![\w.])|(?<=[0-9])(?=[-+]))(?=[-+−.0-9nNiI])"
# Around a comma that may mark thousands or decimals, these digits don't have the size that they seem to.
_NOT_BY_COMMA = r"(?![-+]?[0-9]{1,3},[0-9]{3}(?![0-9]))(?!(?<=[0-9],)0[0-9])"
_BEFORE_UNIT = r"[-+]?[0-9]++\.[0-9]++(?:[eE][-+]?[0-9]++)?+(?=[^\W\d_]+\b)"
_NUMBER = re.compile(rf"{_START}{_NOT_BY_COMMA}((?>{numbers.PATTERN})(?!\w|\.[0-9])|{_BEFORE_UNIT})")
# What NumPy would read, but not as `_value` does.
_NEEDS_CARE = re.compile(r"_|[eE]-0*[3-9][0-9][0-9]|[eE]-[0-9]{4}")
_EXACT_INTEGERS = 2**53


def split(text: str) -> tuple[list[list[str]], list[str]]:
    """The words before, between and after its numbers; and the numbers."""
    pieces = _NUMBER.split(text)
    return [piece.split() for piece in pieces[::2]], pieces[1::2]


def add(meter: Meter, old: Sequence[str], new: Sequence[str], locate: Locate) -> int | None:
    """Cells, of which any may hold words. Returns the position of the first that doesn't agree."""
    before = _plain_numbers(old)
    after = before if old == new else _plain_numbers(new)
    if before is not None and after is not None:
        return meter.add(before, after, locate)
    positions: list[int] = []
    pairs: list[tuple[float, float]] = []
    firsts = []
    for position, (old_cell, new_cell) in enumerate(zip(old, new, strict=True)):
        found = _paired_numbers(old_cell, new_cell)
        if found is None:
            meter.add_unlike(old_cell, new_cell, locate, position)
            firsts.append(position)
        elif found:
            pairs += found
            positions += [position] * len(found)
        else:
            meter.add_same(1)
    if pairs:
        first = add_pairs(meter, pairs, lambda at: locate(positions[at]))
        if first is not None:
            firsts.append(positions[first])
    return min(firsts, default=None)


def add_pairs(meter: Meter, pairs: Sequence[tuple[float, float]], locate: Locate) -> int | None:
    is_long = any(type(one) is int and abs(one) > _EXACT_INTEGERS for pair in pairs for one in pair)
    both = np.array(pairs, np.longdouble if is_long else float)
    return meter.add(both[:, 0], both[:, 1], locate)


def _plain_numbers(cells: Sequence[str]) -> np.ndarray | None:
    """The quick way, for the usual column."""
    try:
        values = np.fromiter(map(float, cells), float, len(cells))
    except ValueError:
        return None
    if not (np.abs(values) < _EXACT_INTEGERS).all() or _NEEDS_CARE.search(" ".join(cells)):
        return None
    return values


def _paired_numbers(old: str, new: str) -> list[tuple[float, float]] | None:
    """None if their words differ."""
    if "," in old and is_marked_number(old):  # its table left the comma's meaning open
        return [] if old == new else None
    old_words, old_numbers = split(old)
    new_words, new_numbers = split(new)
    if old_words != new_words:
        return None
    pairs = []
    for old_text, new_text in zip(old_numbers, new_numbers, strict=True):
        before, after = value(old_text), value(new_text)
        if before is not None and after is not None:
            pairs.append((before, after))
        elif old_text != new_text:
            return None
    return pairs


def value(text: str) -> float | None:
    """None for a number that can't be held without losing its size or, if it is whole, its digits."""
    number = numbers.parse(text)
    if number is None or (isinstance(number, int) and abs(number) >= 2**64):
        return None
    overflows = math.isinf(number) and "inf" not in text.lower()
    underflows = number == 0 and re.match(r"[-+−]?[0.]*[1-9]", text)
    return None if overflows or underflows else number
