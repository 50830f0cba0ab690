"""Starting the product, timing it, and printing what was measured."""

import os
import statistics
import sys
import tempfile
import time
from functools import cached_property
from pathlib import Path

import psutil

from tests.stack import FINAL, Stack

ROOT = Path(__file__).parent.parent
TOOLS = ROOT / ".tools/bench"
MIB = 2**20
# To try a workload on a small or busy machine. The manual's figures are taken without it.
SCALE = float(os.environ.get("BENCH_SCALE", "1"))


def scaled(size):
    return max(round(size * SCALE), 1)


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


class Bench:
    def __init__(self, cleanup, repeats, *, installed):
        self.cleanup, self.repeats = cleanup, repeats
        self.python = TOOLS / "simweb/bin/python" if installed else Path(sys.executable)

    def new_stack(self, *flags, env=None):
        command = [str(self.python.with_name("simweb"))]
        stack = self.cleanup.enter_context(Stack(*flags, env=env, command=command))
        self.cleanup.callback(lambda: stack.log_file.write_text(""))  # or it is printed
        return stack

    @cached_property
    def stack(self):
        """One worker of 2 CPUs, on SQLite, after one run."""
        stack = self.new_stack()
        run(stack, [{"id": "warm", "run": "true", "sweep": {"count": 4}}])
        return stack

    def folder(self):
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory(prefix="simweb-bench-")))

    def compare(self, ways, repeats=None):
        """The ways take turns, and each gives its seconds. Ratios are the first's to each other's."""
        samples = {name: [] for name in ways}
        for _ in range(repeats or self.repeats):
            for name, way in ways.items():
                samples[name].append(way())
        first = next(iter(ways))
        for name, seconds in samples.items():
            median = statistics.median(seconds)
            ratio = (
                ""
                if name == first
                else f"   {first} / {name} = {statistics.median(samples[first]) / median:.3g}"
            )
            scale, unit = (1000, "ms") if median < 1 else (1, "s")
            spread = f"{min(seconds) * scale:.4g} to {max(seconds) * scale:.4g}, n={len(seconds)}"
            print(f"  {name:24} {median * scale:8.4g} {unit:2} ({spread}){ratio}", flush=True)


def run(stack, tasks, meanwhile=None, **fields):
    """Seconds from the submission until the API shows that every unit succeeded."""
    # A new name, so that nothing has been learned about these tasks.
    workflow = {"name": f"bench-{time.time_ns()}", "tasks": tasks}
    start = time.perf_counter()
    state = stack.submit(workflow, **fields)
    while state["state"] not in FINAL:
        state = stack.get(f"runs/{state['id']}/wait/", timeout=1 if meanwhile else 30)
        if meanwhile:
            meanwhile(state)
    seconds = time.perf_counter() - start
    assert [task["counts"] for task in state["tasks"]] == [{"succeeded": _size(task)} for task in tasks], (
        state
    )
    stack.last_run = state
    return seconds


def _size(task):
    sweep = task.get("sweep", {})
    return len(next(iter(sweep["zip"].values()))) if "zip" in sweep else sweep.get("count", 1)


def parts(stack):
    return {part: psutil.Process(stack.pid(part)) for part in ("up", "redis", "web", "scheduler", "worker")}


def cpu_seconds(process):
    """Finer than `cpu_times`, which counts in ticks of 10 ms."""
    threads = Path(f"/proc/{process.pid}/task").iterdir()
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def peak_memory(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
