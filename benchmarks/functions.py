"""Python functions through the client's `executor` and `map`."""

import random

import simweb
from benchmarks import optimiser
from benchmarks.bench import timed
from benchmarks.peers import Dask

POINTS = 200


def connect(bench):
    return bench.cleanup.enter_context(simweb.Client(bench.stack.url, bench.stack.token, progress=False))


def executor(bench):
    """an optimiser's loop through `executor`: 100 calls, two at a time"""
    client = connect(bench)
    dask = Dask(bench)

    def ours():
        with client.executor(sources={}) as calls:
            return optimiser.loop(calls)

    bench.compare({"simweb": ours, "Dask": dask.loop})


def mapping(bench):
    """`map` over 200 points, against a `call` sweep of the same function, each until its results are back"""
    client = connect(bench)
    folder = bench.folder()
    (folder / "work.py").write_text("def square(x): return x * x")

    def new_points():
        return [random.random() for _ in range(POINTS)]

    def mapped():
        points = new_points()
        assert client.map(lambda x: x * x, points, sources=folder) == [x * x for x in points]

    def swept():
        points = new_points()
        task = {"id": "a", "call": "work.py:square", "sweep": {"zip": {"x": points}}}
        run = client.wait(client.submit({"tasks": [task]}, sources=folder), check=True)
        assert [unit["summary"]["result"] for unit in client.units(run, "a")] == [x * x for x in points]

    bench.compare({"map": lambda: timed(mapped), "call sweep": lambda: timed(swept)})


WORKLOADS = [executor, mapping]
