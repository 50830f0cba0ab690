"""A plain machine. A job is a process in a session of its own, with its job's name as an argument."""

import re
import shlex
from collections.abc import Sequence

from workers.clusters.schedulers.adapter import NoAnswer, Reply, Request, Seen

# The name rules out a process id that has been used again.
_NAME_OF = r"""name_of() { [[ $(tr '\0' ' ' <"/proc/$1/cmdline") =~ simweb-[0-9a-f]{8}' ' ]]; } 2>/dev/null"""
# A process has no name for a moment while it starts, so one without is only left out.
_STATE = """if name_of "$pid"; then echo "$pid running $BASH_REMATCH"
elif ! read -r stat 2>/dev/null <"/proc/$pid/stat" || [[ $stat == *') Z '* ]]; then echo "$pid ended"; fi"""


class NoScheduler:
    title = "The machine"
    commands: tuple[str, ...] = ("setsid",)
    element = ""

    def submit(self, request: Request) -> str:
        return f"setsid bash script {request.name} </dev/null >log 2>&1 &\necho $! | tee pid"

    def accepted(self, reply: Reply, count: int) -> list[str]:
        return re.findall(r"^\d+$", reply.out, re.MULTILINE)[-1:]

    def query(self, ids: Sequence[str], missing: Sequence[str], names: Sequence[str]) -> str:
        unknown = " ".join(f"$(cat jobs/{name}/pid 2>/dev/null)" for name in names)
        return f"{_NAME_OF}\nfor pid in {shlex.join(ids)} {unknown}; do\n{_STATE}\ndone"

    def parse(self, reply: Reply) -> list[Seen]:
        if reply.code:
            raise NoAnswer(reply.err)
        rows = re.findall(r"^(\d+) (running|ended) ?(\S*)", reply.out, re.MULTILINE)
        return [
            Seen(job, state, "over" if state == "ended" else "active", name=name) for job, state, name in rows
        ]

    def cancel(self, ids: Sequence[str]) -> str:
        return f'{_NAME_OF}\nfor pid in {shlex.join(ids)}; do name_of "$pid" && kill "$pid"; done'
