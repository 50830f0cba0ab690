"""What it costs to record the programs, libraries and packages that units use."""

import statistics
import sys

import psutil

from benchmarks.bench import run
from benchmarks.speed import sweep

WAYS = ("on", "off")
SECOND_OF_PYTHON = [sys.executable, "-c", "import json, ssl, time; time.sleep(1)"]


def cpu_seconds(stack, way):
    """Of the server, one worker and its keepers, and the processes that those have reaped."""
    worker = psutil.Process(stack.workers[way].pid)
    server = [psutil.Process(stack.pid(part)) for part in ("web", "scheduler")]
    return sum(sum(process.cpu_times()[:4]) for process in [*server, worker, *worker.children()])


def in_turns(bench, stack, title, repeats, count, **work):
    cpu = {way: [] for way in WAYS}

    def turn(way):
        before = cpu_seconds(stack, way)
        seconds = run(stack, sweep(count, requires={"tags": [f"recording-{way}"]}, **work))
        cpu[way].append(cpu_seconds(stack, way) - before)
        [attempt] = stack.get(f"runs/{stack.last_run['id']}/tasks/a/units/0/")["attempts"]
        assert bool(attempt["environment"].get("libraries")) == (way == "on"), attempt
        return seconds

    print(f"  {title}")
    bench.compare({"on": lambda: turn("on"), "off": lambda: turn("off")}, repeats)
    medians = [f"{statistics.median(cpu[way]):.2f} s {way}" for way in WAYS]
    print(f"  CPU time: {', '.join(medians)}", flush=True)


def recording(bench):
    """recording on against off; the aims are 1.10 for `true`, and 1.02 for units of a second"""
    stack = bench.new_stack("--no-worker")
    for way in WAYS:
        stack.add_worker(way, "--cpus", "2", "--tag", f"recording-{way}", "--recording", way)
        run(stack, sweep(4, run="true", requires={"tags": [f"recording-{way}"]}))
    in_turns(bench, stack, "1,000 × true", 3 * bench.repeats, 1000, run="true")
    in_turns(bench, stack, "10 × sleep 1, from a script", bench.repeats, 10, shell="sleep 1; date")
    in_turns(bench, stack, "10 × a second of Python", bench.repeats, 10, run=SECOND_OF_PYTHON)


WORKLOADS = [recording]
