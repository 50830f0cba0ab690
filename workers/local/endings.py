"""What a keeper's result means for the unit: its outcome, exit code and the cause in words."""

from workers.local.keeper.messages import Result
from workers.protocol.orders import Grant
from workers.protocol.quantities import format_size
from workers.units.endings import Ending, killed_by_signal, passed_idle_time, passed_time_limit

_NOT_FOUND = 127
_HINTS = {
    "Permission denied": "; does it have its run bit (chmod +x)?",
    "Exec format error": "; does it lack a #! line, or is it built for another machine?",
    "No such file or directory": "; is it or its #! interpreter missing, or has it Windows line ends?",
}


def exit_code_of(result: Result) -> int | None:
    """As a shell would give it: 128 + N after signal N."""
    if result.exit_code is not None and result.exit_code < 0:
        return 128 - result.exit_code
    return result.exit_code


def ending_of(result: Result, grant: Grant, program: str) -> Ending:
    match result.stopped:
        case "cancelled" | "preempted":
            return Ending(result.stopped)
        case "time":
            return passed_time_limit(grant)
        case "idle":
            return passed_idle_time(grant)
        case "memory":
            used = format_size(result.peak_memory)
            limit = format_size(grant.memory)
            return Ending("out_of_memory", f"It used {used} of memory, and its limit is {limit}.")
        case "kernel":
            limit = f", with a limit of {format_size(grant.memory)}" if grant.enforce_memory else ""
            return Ending("out_of_memory", f"The kernel killed it for lack of memory{limit}.")
    if result.error:
        return Ending("failed", _why_not_started(program, result))
    if result.exit_code == 0:
        return Ending("succeeded")
    if not result.message and result.exit_code is not None and result.exit_code < 0:
        return killed_by_signal(-result.exit_code)
    return Ending("failed", result.message)


def _why_not_started(program: str, result: Result) -> str:
    if result.exit_code == _NOT_FOUND and "/" not in program:
        return (
            f"The command {program!r} is not on this host's PATH (a file of the source needs ./ before it)."
        )
    return f"The command {program!r} could not start: {result.error}{_HINTS.get(result.error, '.')}"
