"""What OpenPBS and Torque have in common.

The plain output of `qstat -f` is read, because that of OpenPBS's `-F json` is often not valid JSON.
"""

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
# 256 + SIGTERM or SIGKILL. `qdel` sends them, and on some versions so does the end of the walltime.
_SIGNALLED = (271, 265)


class QsubFamily:
    commands: tuple[str, ...] = ("qsub", "qstat", "qdel", "qselect")
    causes: Mapping[int, Outcome] = {}  # by the negative exit status that the scheduler gives
    listing = ""  # describes the jobs in "$@"

    def accepted(self, reply: Reply, count: int) -> list[str]:
        if reply.code or not (found := _ID.findall(reply.out)):
            return []
        number, _, server = found[-1]
        if count == 1:
            return [number + server]
        return [f"{number}[{n}]{server}" for n in range(count)]

    def query(self, ids: Sequence[str], missing: Sequence[str], names: Sequence[str]) -> str:
        # By user and not by name, as Torque gives each job of an array a name of its own.
        others = "others="
        if names or not ids:
            others = 'others=$(qselect -u "$(id -un)") || exit'
        whole = dict.fromkeys(re.sub(r"\[\d+\]", "[]", job) for job in ids)
        # With no id at all, qstat would describe everybody's jobs.
        return f"{others}\nset -f\nset -- {shlex.join(whole)} $others\n(($#)) || exit 0\n{self.listing}"

    def parse(self, reply: Reply) -> list[Seen]:
        # One purged id fails the command, though the others are still listed.
        if reply.code and not re.search("Unknown Job Id|Job has finished", reply.err, re.IGNORECASE):
            raise NoAnswer(reply.err)
        # A long value goes on after a line end and a tab.
        records = re.split(r"^Job Id: *(\S+)$", reply.out.replace("\n\t", ""), flags=re.MULTILINE)[1:]
        return [
            self._seen(job, dict(re.findall(r"^ +([\w.]+) = (.*)$", text, re.MULTILINE)))
            for job, text in zip(records[::2], records[1::2], strict=True)
            if "[]" not in job
        ]

    def cancel(self, ids: Sequence[str]) -> str:
        return shlex.join(["qdel", *ids])

    def _submit(self, request: Request, resources: list[str], array_flag: str) -> str:
        words = ["qsub", "-S", "/bin/bash", "-m", "n", *resources]
        if request.time:
            words += ["-l", f"walltime={request.clock:0>8}"]
        if request.count > 1:
            words += [array_flag, f"0-{request.count - 1}"]
        else:
            # Not for an array: OpenPBS refuses one that can't be rerun.
            words += ["-r", "n"]
        words += [*request.options, "-N", request.name, "-j", "oe", "-o", f"{request.folder}/log", "script"]
        return shlex.join(words)

    def _seen(self, job: str, fields: dict[str, str]) -> Seen:
        letter = fields.get("job_state", "")
        name = fields.get("Job_Name", "")
        comment = fields.get("comment", "")
        state = f"{letter} ({_STATES[letter]})" if letter in _STATES else letter
        element = 0
        if in_array := re.search(r"\[(\d+)\]", job):
            element = int(in_array[1])
            name = name.removesuffix(f"-{element}")
        if letter in ("Q", "H", "W"):
            return Seen(job, state, "queued", comment, None, name, element)
        if letter not in ("F", "X", "C"):
            return Seen(job, state, "active", comment, None, name, element)
        status = fields.get("Exit_status") or fields.get("exit_status")
        reason = f"exit status {status}" if status else comment
        return Seen(job, state, "over", reason, self._outcome(int(status or 0), fields), name, element)

    def _outcome(self, status: int, fields: dict[str, str]) -> Outcome | None:
        if status in self.causes:
            return self.causes[status]
        used = _seconds(fields.get("resources_used.walltime", ""))
        limit = _seconds(fields.get("Resource_List.walltime", ""))
        if status and 0 < limit <= used:
            return "timed_out"
        # A job that was deleted while it waited has no exit status.
        if status in _SIGNALLED or " terminated" in fields.get("comment", ""):
            return "cancelled"
        return None


def _seconds(clock: str) -> int:
    return sum(int(part) * 60**place for place, part in enumerate(reversed(re.findall(r"\d+", clock))))
