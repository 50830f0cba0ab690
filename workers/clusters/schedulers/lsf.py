"""IBM Spectrum LSF 10.1, from its documentation."""

import json
import re
import shlex
from collections.abc import Sequence

from workers.clusters.schedulers.adapter import JobPhase, NoAnswer, Reply, Request, Seen
from workers.protocol.reports import Outcome

# By the keyword or by its description, as versions differ in which they print.
_CAUSES: dict[str, Outcome] = {
    "TERM_(RUNLIMIT|CPULIMIT|DEADLINE)|run time limit|CPU usage limit": "timed_out",
    "TERM_(MEMLIMIT|SWAP)|(memory|swap) usage limit": "out_of_memory",
    "TERM_(PREEMPT|REQUEUE|WINDOW|LOAD)|preemption|requeued|run window|load exceeds": "preempted",
    "TERM_(ZOMBIE|REMOVE_HUNG_JOB)|LSF is not available": "lost",
    "TERM_(FORCE_)?(OWNER|ADMIN)|killed by (owner|root|an? |LSF admin)": "cancelled",
}


class Lsf:
    title = "LSF"
    commands: tuple[str, ...] = ("bsub", "bjobs", "bkill")
    element = "LSB_JOBINDEX - 1"

    def submit(self, request: Request) -> str:
        words = ["bsub", "-rn", "-n", str(request.cpus * request.nodes)]
        if requirements := _requirements(request):
            words += ["-R", " ".join(requirements)]
        if request.memory:
            words += ["-M", f"{request.megabytes}MB"]
        if request.gpus and request.leaves("^-gpu$"):
            words += ["-gpu", f"num={request.gpus}"]
        if request.time:
            words += ["-W", request.clock.removesuffix(":00")]
        name = request.name
        if request.count > 1:
            name += f"[1-{request.count}]"
        words += [*request.options, "-J", name, "-o", f"{request.folder}/log.%I"]
        return f"{shlex.join(words)} <script"

    def accepted(self, reply: Reply, count: int) -> list[str]:
        # To `bkill`, the id 0 means all of the user's jobs.
        if not (found := re.search(r"Job <([1-9]\d*)> is submitted", reply.out + reply.err)):
            return []
        if count == 1:
            return [found[1]]
        return [f"{found[1]}[{n + 1}]" for n in range(count)]

    def query(self, ids: Sequence[str], missing: Sequence[str], names: Sequence[str]) -> str:
        return "bjobs -a -o 'jobid jobindex stat job_name exit_reason pend_reason' -json"

    def parse(self, reply: Reply) -> list[Seen]:
        if not (start := re.search(r"^\{", reply.out, re.MULTILINE)):
            if re.search("No (unfinished )?job found", reply.out + reply.err):
                return []
            raise NoAnswer(reply.err or reply.out)
        try:
            records = json.JSONDecoder(strict=False).raw_decode(reply.out, start.start())[0]["RECORDS"]
        except (ValueError, KeyError):
            raise NoAnswer("the reply of bjobs is not the JSON that was asked for") from None
        return [_seen(record) for record in records if "STAT" in record]

    def cancel(self, ids: Sequence[str]) -> str:
        return shlex.join(["bkill", *ids])


def _requirements(request: Request) -> list[str]:
    """The terms of `bsub -R`."""
    terms = []
    if request.leaves(r"span\["):
        terms.append(f"span[ptile={request.cpus}]" if request.nodes > 1 else "span[hosts=1]")
    # A bare number would be in the site's own unit.
    if request.memory and request.leaves(r"rusage\[.*\bmem="):
        terms.append(f"rusage[mem={request.megabytes}MB]")
    return terms


def _seen(record: dict[str, str]) -> Seen:
    job = record["JOBID"]
    state = record["STAT"]
    name = record.get("JOB_NAME", "").partition("[")[0]
    element = 0
    # LSF counts an array's jobs from 1, and gives any other job the index 0.
    if index := int(record.get("JOBINDEX") or 0):
        job += f"[{index}]"
        element = index - 1
    if state in ("DONE", "EXIT"):
        reason = record.get("EXIT_REASON", "")
        outcome = next((outcome for sign, outcome in _CAUSES.items() if re.search(sign, reason)), None)
        return Seen(job, state, "over", reason, outcome, name, element)
    phase: JobPhase = "queued" if state in ("PEND", "PSUSP", "WAIT") else "active"
    return Seen(job, state, phase, record.get("PEND_REASON", ""), None, name, element)
