"""A series of values as they were read from a text, and what can be taken from it."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from simweb_formats.errors import Unreadable, excerpt

MOST_LISTED = 100_000


class Bad(NamedTuple):
    """What stood in a value's place. It spoils only the results that would have used it."""

    problem: str


Value = int | float | str | Bad


@dataclass
class Series:
    values: list[Value] = field(default_factory=list)
    against: str = ""  # the name of `x`
    x: list[float] = field(default_factory=list)  # a table's first column, if it never falls
    gap_at: int | None = None  # an unknown number of values is missing before this position


def how_many_skipped(count: int, skip: int, percent: float) -> int:
    return skip + math.floor(count * percent / 100)


def check_count(count: int, skipped: int, take: str) -> None:
    if skipped >= count:
        raise Unreadable(f"skip leaves none of its {count:,} values")
    if take == "all" and count - skipped > MOST_LISTED:
        raise Unreadable(f'it has {count - skipped:,} values, and "take: all" lists at most {MOST_LISTED:,}')


def take_from(series: Series, take: str, skip: int = 0, percent: float = 0) -> Any:
    """Raises Unreadable."""
    skipped = how_many_skipped(len(series.values), skip, percent)
    if series.gap_at is not None:
        is_after_gap = take == "last" and series.gap_at < len(series.values)
        is_before_gap = take == "first" and not percent and skipped < series.gap_at
        if not (is_after_gap or is_before_gap):
            raise Unreadable("its middle was left out, so values may be missing; have them written to a file")
    if take == "count":
        return max(len(series.values) - skipped, 0)
    check_count(len(series.values), skipped, take)
    used = series.values[skipped:]
    if take == "first":
        used = used[:1]
    elif take == "last":
        used = used[-1:]
    for value in used:
        if isinstance(value, Bad):
            raise Unreadable(value.problem)
    if take == "all":
        return used
    if take in ("first", "last"):
        return used[0]
    return _reduce(used, take)


def _reduce(values: list[Any], take: str) -> float:
    for value in values:
        if isinstance(value, str):
            raise Unreadable(f"{excerpt(value)} is no number, so there is no {take}")
    if any(value != value for value in values):
        return math.nan
    if take == "min":
        return min(values)
    if take == "max":
        return max(values)
    if take == "sum":
        return total(values)
    return total(values) / len(values)


def total(values: list[Any]) -> float:
    """Exact for whole numbers, and rounded once for others."""
    if all(isinstance(value, int) for value in values):
        return sum(values)
    try:
        return math.fsum(values)
    except (OverflowError, ValueError):  # it passes the largest double, or has both infinities
        return sum(values)
