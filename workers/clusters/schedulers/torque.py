"""Torque, from its documentation."""

import html
import re
from collections.abc import Sequence

from workers.clusters.schedulers.adapter import Reply, Request, Seen
from workers.clusters.schedulers.qsub import QsubFamily


class Torque(QsubFamily):
    title = "Torque"
    element = "PBS_ARRAYID"
    # Not OpenPBS's numbers.
    causes = {-3: "lost", -4: "lost", -10: "out_of_memory", -11: "timed_out", -12: "timed_out"}

    def submit(self, request: Request) -> str:
        nodes = f"nodes={request.nodes}:ppn={request.cpus}" + f":gpus={request.gpus}" * bool(request.gpus)
        resources = ["-l", nodes] * (not any("nodes=" in option for option in request.options))
        # `mem` is for the whole job.
        resources += ["-l", f"mem={request.megabytes * request.nodes}mb"] * bool(request.memory)
        return self._submit(request, resources, "-t")

    def query(self, ids: Sequence[str], missing: Sequence[str], names: Sequence[str]) -> str:
        # Here -x means XML.
        return f"set -f\nqstat -x -t {self._selection(ids, names)}"

    def parse(self, reply: Reply) -> list[Seen]:
        """Each id may get a document of its own, so the reply as a whole isn't XML."""
        self._check(reply)
        seen = []
        for record in re.findall(r"<Job>(.*?)</Job>", reply.out, re.DOTALL):
            fields = {tag: html.unescape(text) for tag, text in re.findall(r"<(\w+)>([^<]*)</\1>", record)}
            status = int(fields["exit_status"]) if fields.get("exit_status") else None
            job, state, name = (fields.get(tag, "") for tag in ("Job_Id", "job_state", "Job_Name"))
            if "[]" not in job:
                seen.append(self._seen(job, state, name, status, fields.get("comment", "")))
        return seen
