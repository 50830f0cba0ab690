"""How much sooner idle slots find a cause."""

import simweb
from benchmarks.bench import timed

TRIAL_SECONDS = 4


def bisection(bench):
    """One culprit among 64 hunks, where a trial sleeps for 4 s. Four slots should halve the time."""
    task = {
        "id": "a",
        "shell": f"sleep {TRIAL_SECONDS}; cat f5",
        "results": {"x": {"pattern": r"k2 = (\S+)"}},
    }

    def files(value):
        return {f"f{n}": "".join(f"k{k} = {value}\n" + "\n" * 8 for k in range(8)) for n in range(8)}

    def searching(slots):
        stack = bench.new_stack("--cpus", str(slots))
        client = bench.cleanup.enter_context(simweb.Client(stack.url, stack.token, progress=False))
        runs = [stack.wait(stack.submit({"tasks": [task]}, files(value))) for value in (1 / 3, 1 / 7)]
        client.wait_for_bisection(
            client.bisect(*runs, max_trials=1)
        )  # the server's first one starts a thread

        def search():
            found = client.wait_for_bisection(client.bisect(*runs))
            assert "one line, f5:19." in found["message"], found["message"]
            print(f"  {len(found['trials'])} trials on {slots}", flush=True)

        return lambda: timed(search)

    bench.compare({"4 slots": searching(4), "1 slot": searching(1)}, repeats=min(bench.repeats, 2))


WORKLOADS = [bisection]
