"""Runs where simweb is installed. Each line read names a way to call a function, whose seconds it prints."""

import random
import runpy
import sys
import time
from pathlib import Path

import simweb

POINTS = 200


def mapped(client, points):
    return client.map(lambda x: x * x, points, sources=Path.cwd())


def swept(client, points):
    task = {"id": "a", "call": "work.py:square", "sweep": {"zip": {"x": points}}}
    run = client.wait(client.submit({"tasks": [task]}, sources=Path.cwd()), check=True)
    return [unit["summary"]["result"] for unit in client.units(run, "a")]


def squaring(client, way):
    points = [random.random() for _ in range(POINTS)]
    start = time.perf_counter()
    squares = way(client, points)
    seconds = time.perf_counter() - start
    assert squares == [x * x for x in points]
    return seconds


def optimising(client):
    loop = runpy.run_path(str(Path(__file__).with_name("optimiser.py")))["loop"]
    with client.executor(sources={}) as executor:
        return loop(executor)


if __name__ == "__main__":
    Path("work.py").write_text("def square(x): return x * x")
    ways = {
        "executor": optimising,
        "map": lambda client: squaring(client, mapped),
        "sweep": lambda client: squaring(client, swept),
    }
    with simweb.Client(progress=False) as connected:
        for line in sys.stdin:
            print("seconds", ways[line.strip()](connected), flush=True)
