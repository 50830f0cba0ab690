"""What it costs to record the programs, libraries and packages that units use."""

import statistics
import sys

from benchmarks.bench import parts, run
from benchmarks.speed import sweep

PYTHON_SECOND = {"run": [sys.executable, "-c", "import json, ssl, time; time.sleep(1)"]}


def cpu_seconds(stack):
    """Of simweb's own processes, and of the units that their keepers have reaped."""
    own = parts(stack)
    processes = [*own.values(), *own["worker"].children()]
    return sum(sum(process.cpu_times()[:4]) for process in processes)


def environment_of_last_run(stack):
    unit = stack.get(f"runs/{stack.last_run['id']}/tasks/a/units/0/")
    return unit["attempts"][0]["environment"]


def in_turns(bench, stacks, title, tasks, repeats):
    cpu = {name: [] for name in stacks}

    def turn(name):
        stack = stacks[name]
        before = cpu_seconds(stack)
        seconds = run(stack, tasks)
        cpu[name].append(cpu_seconds(stack) - before)
        assert bool(environment_of_last_run(stack).get("libraries")) == (name == "on")
        return seconds

    print(f"  {title}")
    bench.compare({"on": lambda: turn("on"), "off": lambda: turn("off")}, repeats)
    on = statistics.median(cpu["on"])
    off = statistics.median(cpu["off"])
    print(f"  CPU time: {on:.2f} s on, {off:.2f} s off", flush=True)


def recording(bench):
    """recording on against off; the aims are 1.10 for `true`, and 1.02 for units of a second"""
    stacks = {"on": bench.stack, "off": bench.new_stack(env={"SIMWEB_RECORDING": "off"})}
    run(stacks["off"], sweep(4, run="true"))
    in_turns(bench, stacks, "1,000 × true", sweep(1000, run="true"), 3 * bench.repeats)
    in_turns(bench, stacks, "10 × sleep 1, from a script", sweep(10, shell="sleep 1; date"), bench.repeats)
    in_turns(bench, stacks, "10 × a second of Python", sweep(10, **PYTHON_SECOND), bench.repeats)


WORKLOADS = [recording]
