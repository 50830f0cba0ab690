"""Two large fields, beside h5diff."""

import itertools
import subprocess
import sys
import threading
from contextlib import suppress

import psutil

from benchmarks.bench import parts, peak_memory, timed

WRITER = """
import sys, h5py, numpy as np
with h5py.File(sys.argv[1], "w") as file:
    u = file.create_dataset("u", (128, 1024, 1024), "f8")
    for step in range(128):
        u[step] = (1 + np.random.default_rng(step).random((1024, 1024))) * float(sys.argv[2])
"""


def fields(bench):
    """Two HDF5 files of 1 GiB, 2e-8 apart. At most 1.2 × `h5diff -p` and 300 MiB, and then immediate."""
    stack = bench.stack
    task = {"id": "a", "run": [sys.executable, "write.py", "{{ out }}/field.h5", "{{ factor }}"]}
    workflow = {"params": {"factor": 1}, "tasks": [task]}
    submitted = [
        stack.submit(workflow, {"write.py": WRITER}, params={"factor": n}) for n in ("1", "1.00000002")
    ]
    runs = [stack.wait(run, 600)["id"] for run in submitted]
    hashes = [stack.get(f"runs/{run}/tasks/a/units/0/outputs/")["results"][0]["sha256"] for run in runs]
    paths = [stack.data / "blobs" / sha256[:2] / sha256 for sha256 in hashes]
    # Findings are kept for each tolerance, so a new one makes a first look.
    unused = (1e-6 * (1 + n / 1000) for n in itertools.count(1))

    def look(rtol):
        query = {"runs": f"{runs[0]},{runs[1]}", "rtol": rtol}
        [output] = stack.http.get("compare/units/", params=query, timeout=600).json()["units"][0]["outputs"]
        assert (output["status"], output["columns"][0]["count"]) == ("within_tolerance", 2**27), output

    print(f"  the readers' peak memory: {_readers_peak(stack, lambda: look(1e-6)) / 2**20:.0f} MiB")
    bench.compare(
        {
            "simweb": lambda: timed(lambda: look(next(unused))),
            "h5diff -p": lambda: timed(lambda: subprocess.run(["h5diff", "-p", "1e-6", *paths], check=True)),
            "a second look": lambda: timed(lambda: look(1e-6)),
        }
    )


def _readers_peak(stack, action):
    peaks = {}
    done = threading.Event()
    parents = [parts(stack)[name] for name in ("web", "scheduler")]

    def watch():
        while not done.wait(0.05):
            with suppress(psutil.Error, OSError, IndexError):
                for child in (child for parent in parents for child in parent.children()):
                    peaks[child.pid] = peak_memory(child)

    threading.Thread(target=watch, daemon=True).start()
    action()
    done.set()
    return sum(peaks.values())


WORKLOADS = [fields]
