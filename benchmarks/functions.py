"""Python functions through the client's `executor` and `map`."""

from functools import partial

from benchmarks.peers import Dask, Driver


def _client(bench):
    """Like each peer's, it runs where only its own tool is installed."""
    return Driver(bench, bench.python, "simweb_driver.py", bench.stack.env)


def executor(bench):
    """an optimiser's loop through `executor`: 100 calls, two at a time. At most 3 times Dask."""
    bench.compare({"simweb": partial(_client(bench).ask, "executor"), "Dask": Dask(bench).ask})


def mapping(bench):
    """`map` over 200 points, until its results are back. At most 1.5 times a `call` sweep of the same."""
    client = _client(bench)
    bench.compare({"map": partial(client.ask, "map"), "call sweep": partial(client.ask, "sweep")})


WORKLOADS = [executor, mapping]
