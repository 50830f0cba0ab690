"""OpenPBS and PBS Professional, from their documentation and source."""

from workers.clusters.schedulers.adapter import Request
from workers.clusters.schedulers.qsub import QsubFamily


class Pbs(QsubFamily):
    title = "PBS"
    element = "PBS_ARRAY_INDEX"
    causes = {
        -3: "lost",
        -4: "lost",
        -11: "preempted",
        -14: "lost",
        -20: "lost",
        -26: "out_of_memory",
        -27: "out_of_memory",
        -28: "timed_out",
        -29: "timed_out",
    }
    # -x adds finished jobs. But where the server keeps no history, it lists nothing and still succeeds.
    listing = """listed=$(qstat -x -f -t "$@")
code=$?
[[ $listed == *'Job Id:'* ]] || exec qstat -f -t "$@"
printf '%s\\n' "$listed"
exit $code"""

    def submit(self, request: Request) -> str:
        chunk = f"select={request.nodes}:ncpus={request.cpus}:mpiprocs={request.cpus}"
        if request.memory:
            chunk += f":mem={request.megabytes}mb"
        if request.gpus:
            chunk += f":ngpus={request.gpus}"
        resources = []
        if request.leaves("select="):
            resources += ["-l", chunk]
        if request.nodes > 1:
            resources += ["-l", "place=scatter"]
        return self._submit(request, resources, "-J")
