"""OAR. Its plain output is read, because its JSON needs a Perl module that a site may lack."""

import math
import re
import shlex
from collections.abc import Sequence

from workers.clusters.schedulers.adapter import NoAnswer, Reply, Request, Seen
from workers.protocol.reports import Outcome

# In order: the first two cause a FRAG_JOB_REQUEST too, which otherwise means `oardel`.
_CAUSES: dict[str, Outcome | None] = {
    "WALLTIME": "timed_out",
    "BESTEFFORT_KILL": "preempted",
    "WORKING_DIRECTORY": None,
    "OUTPUT_FILES": None,
    "PING_CHECKER_NODE_SUSPECTED": "lost",
    "SSH_TRANSFER_TIMEOUT": "lost",
    "EXIT_VALUE_OAREXEC": "lost",
    "FRAG_JOB_REQUEST": "cancelled",
}
_QUEUED = ("Waiting", "Hold", "toAckReservation")


class Oar:
    title = "OAR"
    commands: tuple[str, ...] = ("oarsub", "oarstat", "oardel")
    element = "OAR_ARRAY_INDEX - 1"

    def submit(self, request: Request) -> str:
        """OAR has no memory resource, and a GPU comes with its own cores."""
        words = ["oarsub", *request.options]
        # A second -l would be an alternative to the first, not an override.
        if request.leaves("^(-l|--resource)"):
            each_node = f"gpu={request.gpus}" if request.gpus else f"core={request.cpus}"
            resources = f"/nodes={request.nodes}/{each_node}"
            if request.time:
                resources += f",walltime={request.clock}"
            words += ["-l", resources]
            # At the walltime OAR kills with no warning, unless one is asked for.
            if warning := math.ceil(min(request.grace, (request.time or 0) / 20)):
                words += ["--checkpoint", str(warning)]
        if request.count > 1:
            words += ["--array", str(request.count)]
        return shlex.join([*words, "-n", request.name, "-O", "log.%jobid%", "-E", "log.%jobid%", "./script"])

    def accepted(self, reply: Reply, count: int) -> list[str]:
        # A refusal prints a negative id.
        ids = re.findall(r"^OAR_JOB_ID=(\d+)\s*$", reply.out, re.MULTILINE)
        return ids if len(ids) == count else []

    def query(self, ids: Sequence[str], missing: Sequence[str], names: Sequence[str]) -> str:
        commands = []
        if ids:
            commands.append(shlex.join(["oarstat", "-f", *(word for job in ids for word in ("-j", job))]))
        if names or not ids:
            commands.append('oarstat -f -u "$(id -un)"')
        return " && ".join(commands)

    def parse(self, reply: Reply) -> list[Seen]:
        if reply.code:
            raise NoAnswer(reply.err or reply.out)
        records = re.split(r"^(?:Job_Id|id): *(\d+)\s*$", reply.out, flags=re.MULTILINE)[1:]
        return [_seen(job, text) for job, text in zip(records[::2], records[1::2], strict=True)]

    def cancel(self, ids: Sequence[str]) -> str:
        return shlex.join(["oardel", *ids])


def _seen(job: str, text: str) -> Seen:
    fields = dict(re.findall(r"^ +(\w+) = ?(.*)$", text, re.MULTILINE))
    state = fields.get("state", "Unknown").strip()
    name = fields.get("name", "").strip()
    element = int(fields.get("job_array_index", "").strip() or 1) - 1
    reason = fields.get("message", "").strip()
    # The usual message only repeats the request.
    if re.match(r"R=\d+,", reason) and "no_matching_slot" not in reason:
        reason = ""
    events = set(re.findall(r"\b([A-Z_]{6,}):", text.partition("events =")[2]))
    if state == "Error":
        cause = next((event for event in _CAUSES if event in events), "")
        return Seen(job, state, "over", cause or reason, _CAUSES.get(cause), name, element)
    if state == "Terminated" and "CHECKPOINT" in events:
        return Seen(job, state, "over", "CHECKPOINT", "timed_out", name, element)
    # A command that failed is Terminated too.
    if state == "Terminated":
        return Seen(job, state, "over", "", None, name, element)
    return Seen(job, state, "queued" if state in _QUEUED else "active", reason, None, name, element)
