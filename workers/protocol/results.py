"""A task's `results`: where each value stands in what a program writes, and what was found there."""

from fnmatch import fnmatchcase
from typing import Any, Literal

from workers.protocol.message import Message

Take = Literal["last", "first", "min", "max", "mean", "sum", "count", "all"]


class Rule(Message):
    """It has one of `pattern`, `column` and `field`."""

    file: str = ""  # a glob; empty is the unit's log
    pattern: str = ""
    column: str | int = ""  # a number counts from 1
    field: str = ""
    take: Take = "last"
    skip: int = 0
    skip_percent: float = 0
    required: bool = False


class Taken(Message):
    """It has a `value` or a `problem`."""

    value: str = ""  # JSON, as text so that it can hold NaN
    problem: str = ""


class Curve(Message):
    """The values that a pattern or a column has given so far, thinned out if they are many."""

    against: str = ""  # the name of the table's first column, if `x` holds that and no mere count
    x: list[float]
    y: list[float | None]
    skipped_until: float | None = None  # the first `x` that `skip` leaves in
    sampled: bool = False


class Kept(Message):
    """The files of a cached attempt, from which some results must be taken anew before it is reused."""

    attempt: int
    names: list[str]  # of those results
    files: dict[str, Any] = {}  # an entry for each of their globs
    log: Any = None  # an entry, if they read a log that isn't empty
    log_lacks_end: bool = False


def failure(rules: dict[str, Rule], taken: dict[str, Taken]) -> str:
    """Why the unit fails, if a required result is missing."""
    for name, found in taken.items():
        if found.problem and rules[name].required:
            return f'The required result "{name}" is missing: {found.problem}.'
    return ""


def lacks_end(warnings: list[str]) -> bool:
    """Whether a unit's warnings say that its log is cut short, which nothing in the log itself shows."""
    return any(warning.startswith("The end of the log") for warning in warnings)


def is_match(glob: str, path: str) -> bool:
    """As a shell with `**` would have it."""
    return _is_match(glob.split("/"), path.split("/"))


def _is_match(parts: list[str], names: list[str]) -> bool:
    if not parts or not names:
        return not parts and not names
    if parts[0] == "**" and _is_match(parts[1:], names):
        return True
    if names[0].startswith(".") and not parts[0].startswith("."):
        return False
    if parts[0] == "**":
        return _is_match(parts, names[1:]) or len(parts) == len(names) == 1
    return (names[0] == parts[0] or fnmatchcase(names[0], parts[0])) and _is_match(parts[1:], names[1:])


def no_match(glob: str) -> str:
    return f'no file matches "{glob}"'


def several_match(glob: str, paths: list[str]) -> str:
    return f'{len(paths)} files match "{glob}", such as {paths[0]} and {paths[1]}, and it must be one'


def came_with_the_code(path: str) -> str:
    return f"{path} came with the code, and the unit did not write it"
