"""OpenPBS and PBS Professional, from their documentation."""

import json
import re
from collections.abc import Sequence
from typing import Any

from workers.clusters.schedulers.adapter import NoAnswer, Reply, Request, Seen
from workers.clusters.schedulers.qsub import QsubFamily


class Pbs(QsubFamily):
    title = "PBS"
    element = "PBS_ARRAY_INDEX"
    causes = {
        -3: "lost",
        -11: "preempted",
        -14: "lost",
        -26: "out_of_memory",
        -27: "out_of_memory",
        -28: "timed_out",
        -29: "timed_out",
    }

    def submit(self, request: Request) -> str:
        chunk = f"select={request.nodes}:ncpus={request.cpus}:mpiprocs={request.cpus}"
        chunk += f":mem={request.megabytes}mb" * bool(request.memory)
        chunk += f":ngpus={request.gpus}" * bool(request.gpus)
        resources = ["-l", chunk] * (not any("select=" in option for option in request.options))
        return self._submit(request, resources + ["-l", "place=scatter"] * (request.nodes > 1), "-J")

    def query(self, ids: Sequence[str], missing: Sequence[str], names: Sequence[str]) -> str:
        # -x shows finished jobs, and fails with 36 where the server keeps no history.
        return (
            f"set -f -- {self._selection(ids, names)}\n"
            'qstat -x -t -f -F json "$@"\n'
            "code=$?\n"
            '((code == 36)) || exit "$code"\n'
            'qstat -t -f -F json "$@"'
        )

    def parse(self, reply: Reply) -> list[Seen]:
        self._check(reply)
        # Some versions leave backslashes and control characters in values unescaped.
        text = re.sub(r'\\(["\\/bfnrtu])|\\', lambda found: found[0] if found[1] else r"\\", reply.out)
        jobs: dict[str, dict[str, Any]] = {}
        for start in re.finditer(r"^\{", text, re.MULTILINE):
            try:
                jobs |= json.JSONDecoder(strict=False).raw_decode(text, start.start())[0].get("Jobs", {})
            except ValueError:
                raise NoAnswer("qstat's reply is not valid JSON") from None
        return [
            self._seen(
                job,
                str(fields.get("job_state", "?")),
                str(fields.get("Job_Name", "")),
                int(fields["Exit_status"]) if "Exit_status" in fields else None,
                str(fields.get("comment", "")),
            )
            for job, fields in jobs.items()
            if "[]" not in job
        ]
