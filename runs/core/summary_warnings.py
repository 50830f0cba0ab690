"""Which of a unit's warnings mean that its summary, or a part of it, could not be read.

A comparison vouches for no such unit. Attempts store these texts, so a beginning is never dropped.
"""

from collections.abc import Iterable

PARTLY_UNREADABLE = "summary.json is partly unreadable"
MISSING_RESULT = "a result is missing"  # one of those that the task names under `results`
_UNREADABLE = (
    "summary.json is not valid JSON",
    "summary.json is nested more than",
    "summary.json is over",
    PARTLY_UNREADABLE,
    MISSING_RESULT,
)


def mean_unreadable(warnings: Iterable[str]) -> bool:
    return any(warning.startswith(_UNREADABLE) for warning in warnings)
