"""OAR 2 and 3. Plain output is read, because OAR 2's JSON needs a Perl module that a site may lack."""

import json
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
# OAR 3 lists no events with its jobs. They are asked for only if one has ended, and follow this line.
_EVENTS_FOLLOW = "simweb: events"
_NEEDS_EVENTS = (
    "grep -q '^id: ' <<<\"$listing\" && ! grep -q '^ *events =' <<<\"$listing\""
    " && grep -Eq '^ *state = (Error|Terminated)' <<<\"$listing\""
)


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
        words += ["--name", request.name, "-O", "log.%jobid%", "-E", "log.%jobid%"]
        return shlex.join([*words, "./script"])

    def accepted(self, reply: Reply, count: int) -> list[str]:
        # A refusal prints a negative id.
        ids = re.findall(r"^OAR_JOB_ID=(\d+)\s*$", reply.out, re.MULTILINE)
        return ids if len(ids) == count else []

    def query(self, ids: Sequence[str], missing: Sequence[str], names: Sequence[str]) -> str:
        lines = []
        if names or not ids:
            lines.append('oarstat -f -u "$(id -un)" || exit')
        if ids:
            jobs = shlex.join(word for job in ids for word in ("-j", job))
            lines += [
                f'listing=$(oarstat -f {jobs}); code=$?; echo "$listing"; ((code == 0)) || exit $code',
                f"if {_NEEDS_EVENTS}; then echo '{_EVENTS_FOLLOW}'; oarstat -e -J {jobs}; fi",
            ]
        return "\n".join(lines)

    def parse(self, reply: Reply) -> list[Seen]:
        if reply.code:
            raise NoAnswer(reply.err or reply.out)
        listing, _, after = reply.out.partition(f"\n{_EVENTS_FOLLOW}\n")
        events = _events_by_job(after)
        records = re.split(r"^(?:Job_Id|id): *(\d+)\s*$", listing, flags=re.MULTILINE)[1:]
        return [
            _seen(job, text, events.get(job, set()))
            for job, text in zip(records[::2], records[1::2], strict=True)
        ]

    def cancel(self, ids: Sequence[str]) -> str:
        return shlex.join(["oardel", *ids])


def _events_by_job(text: str) -> dict[str, set[str]]:
    if not text:
        return {}
    try:
        found = json.loads(text.strip().rpartition("\n")[2])  # a site's notices may come first
        return {job: {event["type"] for event in events} for job, events in found.items()}
    except (ValueError, AttributeError, KeyError, TypeError):
        raise NoAnswer(f"oarstat's events can't be read: {text[-200:]}") from None


def _seen(job: str, text: str, events: set[str]) -> Seen:
    fields = dict(re.findall(r"^ +(\w+) = ?(.*)$", text, re.MULTILINE))
    state = fields.get("state", "Unknown").strip()
    name = fields.get("name", "").strip()
    index = fields.get("job_array_index") or fields.get("array_index") or ""
    element = int(index.strip() or 1) - 1
    reason = fields.get("message", "").strip()
    # The usual message only repeats the request.
    if re.match(r"R=\d+,", reason) and "no_matching_slot" not in reason:
        reason = ""
    events = events | set(re.findall(r"\b([A-Z_]{6,}):", text.partition("events =")[2]))
    if state == "Error":
        cause = next((event for event in _CAUSES if event in events), "")
        return Seen(job, state, "over", cause or reason, _CAUSES.get(cause), name, element)
    if state == "Terminated" and "CHECKPOINT" in events:
        return Seen(job, state, "over", "CHECKPOINT", "timed_out", name, element)
    # A command that failed is Terminated too.
    if state == "Terminated":
        return Seen(job, state, "over", "", None, name, element)
    return Seen(job, state, "queued" if state in _QUEUED else "active", reason, None, name, element)
