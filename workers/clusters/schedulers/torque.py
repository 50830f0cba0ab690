"""Torque, from its documentation and source."""

from workers.clusters.schedulers.adapter import Request
from workers.clusters.schedulers.qsub import QsubFamily


class Torque(QsubFamily):
    title = "Torque"
    element = "PBS_ARRAYID"
    # Not OpenPBS's numbers.
    causes = {-3: "lost", -4: "lost", -10: "out_of_memory", -11: "timed_out", -12: "timed_out"}
    listing = 'qstat -f -t "$@"'

    def submit(self, request: Request) -> str:
        nodes = f"nodes={request.nodes}:ppn={request.cpus}"
        if request.gpus:
            nodes += f":gpus={request.gpus}"
        resources = []
        if request.leaves("nodes="):
            resources += ["-l", nodes]
        if request.memory:
            # `mem` is for the whole job.
            resources += ["-l", f"mem={request.megabytes * request.nodes}mb"]
        return self._submit(request, resources, "-t")
