"""How the time of a comparison grows with its runs."""

import json
import random

from benchmarks.bench import timed

KEYS = 1000


def comparison(bench):
    """100 runs of 1,000 keys that all differ, against 10 such runs. At most 12 times as long."""
    stack, numbers = bench.stack, random.Random(0)
    workflow = {"tasks": [{"id": "a", "shell": "cp summary.json $SIMWEB_OUT"}]}
    summaries = (json.dumps({f"key{n}": numbers.random() for n in range(KEYS)}) for _ in range(100))
    submitted = [stack.submit(workflow, {"summary.json": summary}) for summary in summaries]
    runs = [str(stack.wait(run)["id"]) for run in submitted]

    def fetching(count, **query):
        def fetch():
            stack.http.get("compare/", params={"runs": ",".join(runs[:count]), **query}).raise_for_status()

        return lambda: timed(fetch)

    found = stack.get("compare/", runs=",".join(runs))
    assert len(found["sections"]["summaries"]) == KEYS and len(found["deltas"][-1]) >= KEYS
    bench.compare({"100 runs": fetching(100), "10 runs": fetching(10)})
    bench.compare(
        {"100 runs as CSV": fetching(100, format="csv"), "10 runs as CSV": fetching(10, format="csv")}
    )


WORKLOADS = [comparison]
