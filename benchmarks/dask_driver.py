"""Runs in Dask's own environment. For each line read, it prints the seconds of an optimiser's loop."""

import runpy
import sys
from pathlib import Path

from distributed import Client, LocalCluster

if __name__ == "__main__":
    loop = runpy.run_path(str(Path(__file__).with_name("optimiser.py")))["loop"]
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        for _ in sys.stdin:
            with client.get_executor(pure=False) as executor:
                print("seconds", loop(executor), flush=True)
