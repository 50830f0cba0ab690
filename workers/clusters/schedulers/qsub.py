"""What OpenPBS and Torque have in common."""

import re
import shlex
from collections.abc import Mapping, Sequence

from workers.clusters.schedulers.adapter import NoAnswer, Reply, Request, Seen
from workers.protocol.reports import Outcome

_ID = re.compile(r"^(\d+)(\[\])?(\.[\w.-]+)?\s*$", re.MULTILINE)
_STATES = {
    "Q": "queued",
    "H": "held",
    "W": "waiting",
    "T": "in transit",
    "R": "running",
    "S": "suspended",
    "U": "suspended",
    "E": "exiting",
    "B": "begun",
    "M": "moved",
    "F": "finished",
    "X": "finished",
    "C": "completed",
}
# 256 + SIGTERM or SIGKILL, as `qdel` sends them.
_DELETED = (271, 265)


class QsubFamily:
    commands: tuple[str, ...] = ("qsub", "qstat", "qdel")
    causes: Mapping[int, Outcome] = {}  # by the negative exit status that the scheduler gives

    def accepted(self, reply: Reply, count: int) -> list[str]:
        if reply.code or not (found := _ID.findall(reply.out)):
            return []
        number, _, server = found[-1]
        return [number + server] if count == 1 else [f"{number}[{n}]{server}" for n in range(count)]

    def cancel(self, ids: Sequence[str]) -> str:
        return shlex.join(["qdel", *ids])

    def _submit(self, request: Request, resources: list[str], array_flag: str) -> str:
        words = ["qsub", "-S", "/bin/bash", "-m", "n", *resources]
        words += ["-l", f"walltime={request.clock:0>8}"] * bool(request.time)
        # OpenPBS refuses an array that can't be rerun.
        words += [array_flag, f"0-{request.count - 1}"] if request.count > 1 else ["-r", "n"]
        words += [*request.options, "-N", request.name, "-j", "oe", "-o", f"{request.folder}/log", "script"]
        return shlex.join(words)

    def _selection(self, ids: Sequence[str], names: Sequence[str]) -> str:
        whole = dict.fromkeys(re.sub(r"\[\d+\]", "[]", job) for job in ids)
        named = [f"$(qselect -N {shlex.quote(name)})" for name in names]
        return " ".join([shlex.join(whole), *named])

    def _check(self, reply: Reply) -> None:
        """One purged id fails the command, though the others are still listed."""
        if reply.code and not re.search("Unknown Job Id|Job has finished", reply.err, re.IGNORECASE):
            raise NoAnswer(reply.err)

    def _seen(self, job: str, letter: str, name: str, status: int | None, comment: str) -> Seen:
        state = f"{letter} ({_STATES[letter]})" if letter in _STATES else letter
        element = int(found[1]) if (found := re.search(r"\[(\d+)\]", job)) else 0
        name = name.removesuffix(f"-{element}") if found else name
        if letter not in ("F", "X", "C"):
            return Seen(
                job, state, "queued" if letter in ("Q", "H", "W") else "active", comment, None, name, element
            )
        outcome = "cancelled" if status in _DELETED else self.causes.get(status or 0)
        reason = comment if status is None else f"exit status {status}"
        return Seen(job, state, "over", reason, outcome, name, element)
