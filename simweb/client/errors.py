"""What can go wrong for a client. Each kind carries the command line's exit code."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pathlib import Path


class SimwebError(Exception):
    """`errors` holds the single problems, each with a `message` and perhaps a `file` and `line`."""

    exit_code = 2

    def __init__(self, detail: str, errors: Iterable[Mapping[str, Any]] = (), status: int = 0) -> None:
        super().__init__(detail)
        self.detail = detail
        self.errors = [dict(error) for error in errors]
        self.status = status

    def __str__(self) -> str:
        problems = [_located(error) for error in self.errors]
        # The detail of a single problem is often that problem over again.
        repeated = any(error["message"] in self.detail for error in self.errors)
        return "\n".join(problems if repeated else [self.detail, *problems])


class Invalid(SimwebError):
    """Bad input: a workflow, a parameter, a path."""


class Refused(SimwebError):
    """No valid token, not yours to change, too large, or not possible in this state."""


class NotFound(Refused):
    """No such run, task, unit or file."""


class Damaged(Refused):
    """Stored content is missing, or is not what was stored. `written` has the files that were delivered."""

    written: "Sequence[Path]" = ()


class Unreachable(SimwebError):
    """The server gave no usable answer in time."""

    exit_code = 3


class TimedOut(SimwebError, TimeoutError):
    """The wait ended before the run did. The run goes on."""

    exit_code = 4
    run: dict[str, Any]


class RunFailed(SimwebError):
    """The run failed or was cancelled."""

    exit_code = 1
    run: dict[str, Any]


def _located(error: Mapping[str, Any]) -> str:
    place = ":".join(str(part) for part in (error.get("file"), error.get("line")) if part)
    return f"{place}: {error['message']}" if place else error["message"]
