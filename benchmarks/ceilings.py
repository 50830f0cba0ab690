"""The most that one server takes, on SQLite and on PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from benchmarks.bench import run, timed
from benchmarks.growth import SimulatedHost
from benchmarks.speed import chained, sweep
from tests.postgres import Postgres

CALLERS = 4


def _together(calls):
    """Seconds until every call has returned, with a thread for each."""
    start = time.perf_counter()
    with ThreadPoolExecutor(len(calls)) as pool:
        for future in [pool.submit(call) for call in calls]:
            future.result()
    return time.perf_counter() - start


def _submissions(stack):
    def submit():
        runs.extend(stack.submit("tasks: [{id: a, run: 'true'}]")["id"] for _ in range(200 // CALLERS))

    runs = []
    seconds = _together([submit] * CALLERS) + timed(lambda: stack.wait(max(runs)))
    assert [stack.wait(job)["state"] for job in runs] == ["succeeded"] * 200
    return seconds


def _reports(hosts):
    def report(host):
        for _ in range(1000 // CALLERS):
            host.report(capabilities={"cpus": 0})  # so that each one is a write

    return _together([partial(report, host) for host in hosts])


def ceilings(bench):
    """the same work on PostgreSQL and on SQLite"""
    postgres = bench.cleanup.enter_context(Postgres())
    stacks = {
        "PostgreSQL": bench.new_stack(env={"SIMWEB_DATABASE_URL": postgres.url}),
        "SQLite": bench.new_stack(),
    }
    hosts = {
        stack: [SimulatedHost(stack.http_as(stack.token_for(f"h{n}", host=True)), 0) for n in range(CALLERS)]
        for stack in stacks.values()
    }
    works = {
        "a sweep of 10,000 units": lambda stack: run(stack, sweep(10_000, run="true")),
        "500 tasks side by side": lambda stack: run(
            stack, [{"id": f"t{n}", "run": "true"} for n in range(500)]
        ),
        "a chain of 100 tasks": lambda stack: run(stack, chained(100)),
        "200 runs of one task": _submissions,
        "1,000 reports that write": lambda stack: _reports(hosts[stack]),
    }
    for title, work in works.items():
        print(f" {title}", flush=True)
        bench.compare({name: partial(work, stack) for name, stack in stacks.items()}, 3)


WORKLOADS = [ceilings]
