"""What a keeper's result means for the unit: its outcome, exit code and the cause in words."""

import signal
from typing import Any, NamedTuple

from workers.protocol.orders import Lease
from workers.protocol.quantities import format_size, format_time
from workers.protocol.reports import Outcome


class Ending(NamedTuple):
    outcome: Outcome
    exit_code: int | None = None
    message: str = ""


def ending_of(result: dict[str, Any], lease: Lease, program: str) -> Ending:
    code, grant = result["exit_code"], lease.grant
    exit_code = 128 - code if code is not None and code < 0 else code
    match result["stopped"]:
        case "cancelled" | "preempted":
            return Ending(result["stopped"], exit_code)
        case "time":
            return Ending(
                "timed_out", exit_code, f"It passed its time limit of {format_time(grant.time or 0)}."
            )
        case "idle":
            silence = format_time(grant.idle_time or 0)
            return Ending("timed_out", exit_code, f"It wrote no log or progress for {silence} (idle_time).")
        case "memory":
            used, limit = format_size(result["peak_memory"]), format_size(grant.memory)
            return Ending("out_of_memory", exit_code, f"It used {used} of memory, and its limit is {limit}.")
        case "kernel":
            limit = f", with a limit of {format_size(grant.memory)}" if grant.enforce_memory else ""
            return Ending("out_of_memory", exit_code, f"The kernel killed it for lack of memory{limit}.")
    if result["error"]:
        return Ending("failed", exit_code, _why_not_started(program, result["error"], code))
    if code == 0:
        return Ending("succeeded", 0)
    killed = f"It was killed by signal {-code} ({signal.strsignal(-code)})." if code < 0 else ""
    return Ending("failed", exit_code, result["message"] or killed)


def _why_not_started(program: str, error: str, code: int) -> str:
    if code == 127 and "/" not in program:
        return (
            f"The command {program!r} is not on this host's PATH (a file of the source needs ./ before it)."
        )
    hints = {
        "Permission denied": "; does it have its run bit (chmod +x)?",
        "Exec format error": "; does it lack a #! line, or is it built for another machine?",
        "No such file or directory": "; is it or its #! interpreter missing, or has it Windows line ends?",
    }
    return f"The command {program!r} could not start: {error}{hints.get(error, '.')}"
