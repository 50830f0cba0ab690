"""Slurm."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from workers.clusters.schedulers.adapter import NoAnswer, Reply, Request, Seen
from workers.protocol.reports import Outcome

# Only the state tells these apart: a cancelled or timed-out job can have the exit code 0:0.
_OVER: dict[str, Outcome | None] = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": "cancelled",
    "TIMEOUT": "timed_out",
    "DEADLINE": "timed_out",
    "OUT_OF_MEMORY": "out_of_memory",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "lost",
    "BOOT_FAIL": "lost",
}
_QUEUED = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD", "SPECIAL_EXIT")
# An accounting database that hangs must leave time for squeue.
_SACCT_SECONDS = 20
_ID = re.compile(r"^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )([\w.-]+))?\s*$", re.MULTILINE)
_ROW = re.compile(r"(\d+)(?:_\[?([\d,-]+)(?:%\d+)?\]?)?\|([A-Z_]+)(?: by \d+)?\|([^|]*)(?:\|(.*))?")


class Slurm:
    """A job on another cluster of a federation (`--clusters`) has the id `12;cluster`."""

    title = "Slurm"
    commands: tuple[str, ...] = ("sbatch", "squeue", "scancel")
    element = "SLURM_ARRAY_TASK_ID"

    def submit(self, request: Request) -> str:
        # A task for each CPU suits both threads and MPI, whose launchers count tasks as slots.
        words = ["sbatch", "--no-requeue", f"--nodes={request.nodes}"]
        words += [f"--ntasks-per-node={request.cpus}"] * request.leaves("^(-[cn]|--cpus-per-task|--ntasks)")
        words += [f"--mem={request.megabytes}M"] * bool(request.memory) * request.leaves("^--mem-per-")
        words += [f"--gres=gpu:{request.gpus}"] * bool(request.gpus) * request.leaves("^(-G|--gpus)")
        words += [f"--time={request.minutes}"] * bool(request.time)
        words += [*request.options, "--parsable", f"--job-name={request.name}", "--output=log.%j"]
        words += [f"--array=0-{request.count - 1}"] * (request.count > 1)
        return shlex.join([*words, f"--chdir={request.folder}", "script"])

    def accepted(self, reply: Reply, count: int) -> list[str]:
        if reply.code or not (found := _ID.findall(reply.out)):
            return []
        number, cluster = found[-1]
        ids = [number] if count == 1 else [f"{number}_{element}" for element in range(count)]
        return [f"{job};{cluster}" if cluster else job for job in ids]

    def query(self, ids: Sequence[str], missing: Sequence[str], names: Sequence[str]) -> str:
        # By user, because one forgotten id makes `squeue -j` fail. Many sites have no sacct.
        lines = []
        for cluster in _by_cluster(ids) or [""]:
            where = f" --clusters={shlex.quote(cluster)}" if cluster else ""
            lines.append(f"echo {shlex.quote(f'@{cluster}')}")
            if gone := _by_cluster(missing).get(cluster):
                # An array's tasks that never started are found only by the array's id, folded into one row.
                jobs = shlex.quote(",".join(dict.fromkeys(job.partition("_")[0] for job in gone)))
                sacct = f"sacct{where} -n -P -X -o JobID,State,JobName -j {jobs}"
                lines.append(f"SLURM_BITSTR_LEN=0 timeout {_SACCT_SECONDS} {sacct} 2>/dev/null")
            lines.append(f"squeue{where} -h -a -r -t all -u \"$(id -un)\" -o '%i|%T|%j|%r' || exit")
        return "\n".join(lines)

    def parse(self, reply: Reply) -> list[Seen]:
        if reply.code:
            raise NoAnswer(reply.err)
        seen, suffix = [], ""
        for line in reply.out.splitlines():
            if re.fullmatch(r"@[\w.-]*", line):
                suffix = f";{line[1:]}" if line[1:] else ""
            elif row := _ROW.fullmatch(line.strip()):
                number, tasks, state, name, reason = row.groups()
                # Only squeue gives a reason. The database can show as running a job that is long gone.
                if reason is None and state not in _OVER:
                    continue
                reason = "" if reason in (None, "None") else reason
                for task in _unfold(tasks) if tasks else [None]:
                    job = (number if task is None else f"{number}_{task}") + suffix
                    seen.append(Seen(job, state, _phase(state), reason, _OVER.get(state), name, task or 0))
        return seen

    def cancel(self, ids: Sequence[str]) -> str:
        return "\n".join(
            shlex.join(["scancel", *([f"--clusters={cluster}"] if cluster else []), *jobs])
            for cluster, jobs in _by_cluster(ids).items()
        )


def _phase(state: str) -> Literal["queued", "active", "over"]:
    return "over" if state in _OVER else "queued" if state in _QUEUED else "active"


def _unfold(tasks: str) -> list[int]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", tasks)
    return [task for first, last in spans for task in range(int(first), int(last or first) + 1)]


def _by_cluster(ids: Sequence[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for job in ids:
        number, _, cluster = job.partition(";")
        groups[cluster].append(number)
    return groups
