"""`make bench`: the installed product through its public API, beside xargs, HyperQueue, jobd and Dask.

Each workload checks its own results. All run in a network namespace that has only loopback,
because HyperQueue listens on every interface.
"""

import argparse
import os
import subprocess
import sys
from contextlib import ExitStack

from benchmarks import (
    bisection,
    ceilings,
    comparison,
    fields,
    functions,
    growth,
    recording,
    speed,
    stalls,
    transfers,
)
from benchmarks.bench import ROOT, TOOLS, Bench

WORKLOADS = {
    function.__name__: function
    for module in (
        speed,
        functions,
        recording,
        growth,
        stalls,
        comparison,
        bisection,
        fields,
        transfers,
        ceilings,
    )
    for function in module.WORKLOADS
}


def install(name, *requirement):
    uv = [sys.executable, "-m", "uv", "--quiet"]
    if not (TOOLS / name).exists():
        subprocess.run([*uv, "venv", "--python", sys.executable, TOOLS / name], check=True)
    subprocess.run(
        [*uv, "pip", "install", "--compile-bytecode", "--python", TOOLS / name, *requirement], check=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="WORKLOAD", help=f"of {', '.join(WORKLOADS)}; all by default"
    )
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument(
        "--checkout", action="store_true", help="measure this checkout, without installing it"
    )
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if unknown := set(args.names) - set(WORKLOADS):
        parser.error(f"there is no workload {min(unknown)}")
    if not args.inside:
        install("hyperqueue", "hyperqueue")
        install("dask", "distributed")
        install("jobd", "jobd[worker]")
        if not args.checkout:
            pins = (f"--constraints={ROOT / name}" for name in ("requirements.txt", "requirements-dev.txt"))
            install("simweb", "--reinstall-package=simweb", *pins, f"{ROOT}[postgres]")
        isolated = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
        loopback = ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && exec "$@"', "sh"]
        os.execvp(
            "unshare", [*isolated, *loopback, sys.executable, "-m", "benchmarks", "--inside", *sys.argv[1:]]
        )
    for name in args.names or WORKLOADS:
        print(f"\n{name}: {WORKLOADS[name].__doc__}", flush=True)
        with ExitStack() as cleanup:
            WORKLOADS[name](Bench(cleanup, args.repeats, installed=not args.checkout))


main()
