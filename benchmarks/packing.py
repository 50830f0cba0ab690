"""A sweep of `true` on the Slurm test bed, packed and as one job a unit. Needs root.

python -m benchmarks.packing [--units 500] [--only packed]
"""

import argparse
import os
import time
from contextlib import closing

from tests.clusters.beds import Beds, Cluster
from tests.stack import Stack

# The test bed's one node has 8 CPUs, and both sides may use them all.
SIDES = {"packed": {"pack": {"cpus": 2, "allocations": 4}}, "job-a-unit": {}}
SPEED_UP, ALLOCATIONS = 10, 4


def measure(stack, beds, units, settings):
    """Seconds from submission until the API shows the run done, and the number of Slurm jobs."""
    with closing(Cluster(stack, beds, "slurm", poll="10s", file_delay="60s", **settings)) as cluster:
        cluster.start()
        began = time.perf_counter()
        run = stack.wait(cluster.submit(run="true", sweep={"count": units}), 3600)
        seconds = time.perf_counter() - began
        assert run["tasks"][0]["counts"]["succeeded"] == units, run
        arrays = [line.partition("--array=0-")[2].split()[:1] for line in cluster.submissions()]
        return seconds, sum(int(last[0]) + 1 if last else 1 for last in arrays)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, default=500)
    parser.add_argument("--only", choices=SIDES)
    args = parser.parse_args()
    results = {}
    with closing(Beds()) as beds, Stack("--no-worker") as stack:
        for side in [args.only] if args.only else SIDES:
            load = os.getloadavg()[0]
            seconds, jobs = results[side] = measure(stack, beds, args.units, SIDES[side])
            print(f"{side}: {args.units} units in {seconds:.1f} s, as {jobs} jobs (load before: {load:.1f})")
    if args.only:
        return 0
    ratio = results["job-a-unit"][0] / results["packed"][0]
    print(f"Packed is {ratio:.1f} × sooner (target: {SPEED_UP} ×, in at most {ALLOCATIONS} allocations).")
    return int(ratio < SPEED_UP or results["packed"][1] > ALLOCATIONS)


if __name__ == "__main__":
    raise SystemExit(main())
