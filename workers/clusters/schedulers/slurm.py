"""Slurm."""

import re
import shlex
from collections import defaultdict
from collections.abc import Sequence

from workers.clusters.schedulers.adapter import JobPhase, NoAnswer, Reply, Request, Seen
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
# A federation puts its cluster's number into a job's id, above these bits.
_FIRST_FEDERATED_ID = 2**26
_LISTING = "-h -a -r -t all -u \"$(id -un)\" -o '%i|%T|%j|%r'"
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
        if request.leaves("^(-[cn]|--cpus-per-task|--ntasks)"):
            words.append(f"--ntasks-per-node={request.cpus}")
        if request.memory and request.leaves("^--mem-per-"):
            words.append(f"--mem={request.megabytes}M")
        if request.gpus and request.leaves("^(-G|--gpus)"):
            words.append(f"--gres=gpu:{request.gpus}")
        if request.time:
            words.append(f"--time={request.minutes}")
        words += [*request.options, "--parsable", f"--job-name={request.name}", "--output=log.%j"]
        if request.count > 1:
            words.append(f"--array=0-{request.count - 1}")
        return shlex.join([*words, f"--chdir={request.folder}", "script"])

    def accepted(self, reply: Reply, count: int) -> list[str]:
        if reply.code or not (found := _ID.findall(reply.out)):
            return []
        number, cluster = found[-1]
        if count == 1:
            return [_job_id(number, None, cluster)]
        return [_job_id(number, element, cluster) for element in range(count)]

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
            lines.append(f"squeue{where} {_LISTING} || exit")
            # Where another cluster has taken a job, its first one lists it as REVOKED whatever happens.
            if federated := [job for job in _by_cluster(ids).get(cluster, []) if _is_federated(job)]:
                lines.append(f"squeue --sibling {_LISTING} -j {','.join(federated)} 2>/dev/null || :")
        return "\n".join(lines)

    def parse(self, reply: Reply) -> list[Seen]:
        if reply.code:
            raise NoAnswer(reply.err)
        seen: list[Seen] = []
        cluster = ""
        for line in reply.out.splitlines():
            if re.fullmatch(r"@[\w.-]*", line):
                cluster = line.removeprefix("@")
            elif row := _ROW.fullmatch(line.strip()):
                seen += _jobs_in(row, cluster)
        # The last row of a job counts, and that of the cluster which runs it says more.
        return sorted(seen, key=lambda job: job.state != "REVOKED")

    def cancel(self, ids: Sequence[str]) -> str:
        lines = []
        for cluster, jobs in _by_cluster(ids).items():
            words = ["scancel"]
            if cluster:
                words.append(f"--clusters={cluster}")
            lines.append(shlex.join([*words, *jobs]))
        return "\n".join(lines)


def _jobs_in(row: re.Match[str], cluster: str) -> list[Seen]:
    """One row can stand for many tasks of an array, as in 12_[0-9]."""
    number, tasks, state, name, reason = row.groups()
    # Only squeue gives a reason. The database can show as running a job that is long gone.
    if reason is None and state not in _OVER:
        return []
    if reason in (None, "None"):
        reason = ""
    elements: Sequence[int | None] = _unfold(tasks) if tasks else [None]
    return [
        Seen(
            _job_id(number, element, cluster),
            state,
            _phase(state),
            reason,
            _OVER.get(state),
            name,
            element or 0,
        )
        for element in elements
    ]


def _job_id(number: str, element: int | None, cluster: str) -> str:
    job = number
    if element is not None:
        job += f"_{element}"
    if cluster:
        job += f";{cluster}"
    return job


def _is_federated(job: str) -> bool:
    """An array's tasks never leave their cluster."""
    return job.isdigit() and int(job) >= _FIRST_FEDERATED_ID


def _phase(state: str) -> JobPhase:
    if state in _OVER:
        return "over"
    if state in _QUEUED:
        return "queued"
    return "active"


def _unfold(tasks: str) -> list[int]:
    spans = re.findall(r"(\d+)(?:-(\d+))?", tasks)
    return [task for first, last in spans for task in range(int(first), int(last or first) + 1)]


def _by_cluster(ids: Sequence[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for job in ids:
        number, _, cluster = job.partition(";")
        groups[cluster].append(number)
    return groups
