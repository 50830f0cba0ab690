"""When two values are the same, and how far apart they are if not."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from runs.core.states import FAILED
from runs.core.summaries import as_float

IDENTICAL = "identical"
CLOSE = "within_tolerance"
DIFFERENT = "different"
ADDED = "added"
REMOVED = "removed"
STATUSES = (IDENTICAL, CLOSE, DIFFERENT, ADDED, REMOVED)
AGREEING = (IDENTICAL, CLOSE)
# The statuses of points, and of their values, that couldn't be compared.
UNFINISHED = "unfinished"
UNREADABLE = "unreadable"
UNCHECKED = (FAILED, UNFINISHED, UNREADABLE)

MISSING: Any = object()
_NUMBERS = (int, float)
_FARTHEST = 3  # finite numbers are at most 2 apart, when their signs differ
_KINDS = {int: "number", float: "number", str: "text", bool: "boolean", list: "array", dict: "object"}


@dataclass(frozen=True)
class Tolerance:
    rtol: float = 0
    atol: float = 0

    def __bool__(self) -> bool:
        return bool(self.rtol or self.atol)

    def allows(self, baseline: float, other: float) -> bool:
        if not ((self.rtol or self.atol) and is_finite(baseline) and is_finite(other)):
            return False
        if type(baseline) is type(other) is float and math.isfinite(other - baseline):
            return abs(other - baseline) <= self.atol + self.rtol * abs(baseline)
        # As doubles, large integers would lose the digits in which they differ.
        allowed = Fraction(self.atol) + Fraction(self.rtol) * abs(Fraction(baseline))
        return abs(Fraction(other) - Fraction(baseline)) <= allowed


EXACT = Tolerance()


def kind(value: Any) -> str:
    return "missing" if value is MISSING else _KINDS.get(type(value), "null")


def is_finite(value: Any) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def status(baseline: Any, other: Any, tolerance: Tolerance = EXACT) -> str:
    """NaN equals NaN and 1 equals 1.0, but true is not 1, nor null the same as missing."""
    if type(baseline) in _NUMBERS and type(other) in _NUMBERS:
        if baseline == other or (baseline != baseline and other != other):
            return IDENTICAL
        return CLOSE if tolerance.allows(baseline, other) else DIFFERENT
    if type(baseline) is not type(other):
        if baseline is MISSING:
            return ADDED
        return REMOVED if other is MISSING else DIFFERENT
    if not isinstance(baseline, list | dict):
        return IDENTICAL if baseline == other else DIFFERENT
    if (pairs := _paired(baseline, other)) is None:
        return DIFFERENT
    return worst({status(*pair, tolerance) for pair in pairs})


def worst(statuses: set[str]) -> str:
    """The status of a whole, from those of its parts."""
    if statuses.difference(AGREEING):
        return DIFFERENT
    return CLOSE if CLOSE in statuses else IDENTICAL


def _paired(baseline: Any, other: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(baseline, list) and isinstance(other, list) and len(baseline) == len(other):
        return list(zip(baseline, other, strict=True))
    if isinstance(baseline, dict) and isinstance(other, dict) and baseline.keys() == other.keys():
        return [(value, other[key]) for key, value in baseline.items()]
    return None


def delta(baseline: Any, other: Any) -> dict[str, float | None] | None:
    """Between finite numbers. `relative` is a fraction of the baseline's size, and None if that is 0."""
    if not (is_finite(baseline) and is_finite(other)):
        return None
    if type(baseline) is type(other) is float:
        change = other - baseline
        return {"absolute": change, "relative": change / abs(baseline) if baseline else None}
    exact: Any = Fraction(other) - Fraction(baseline)
    return {
        "absolute": other - baseline if type(baseline) is type(other) else as_float(exact),
        "relative": as_float(exact / abs(Fraction(baseline))) if baseline else None,
    }


def distance(baseline: Any, other: Any) -> float:
    """For ranking changes. It is the same both ways, and a number that stopped being finite ranks first."""
    if type(baseline) is type(other) is float and 0 < abs(other - baseline) < math.inf:  # the usual case
        return abs(other - baseline) / max(abs(baseline), abs(other))
    if type(baseline) in _NUMBERS and type(other) in _NUMBERS:
        if not (is_finite(baseline) and is_finite(other)):
            return 0 if status(baseline, other) == IDENTICAL else _FARTHEST
        if baseline == other:
            return 0
        low, high = sorted((baseline, other), key=abs)
        if type(low) is type(high):
            return 1 - low / high
        return 1 - float(Fraction(low) / Fraction(high))  # an integer may be too large for a double
    return max((distance(*pair) for pair in _paired(baseline, other) or ()), default=0)
