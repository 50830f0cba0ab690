"""Runs in HyperQueue's own environment. Reads [commands, chained] a line, and prints the seconds.

Its client polls once a second, so the time is that at which the last task made its log file.
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
    client = cluster.client()
    for line in sys.stdin:
        commands, chained = json.loads(line)
        with tempfile.TemporaryDirectory(dir=".") as name:
            job, folder, before = Job(), Path(name).resolve(), []
            for index, command in enumerate(commands):
                task = job.program(
                    command, cwd=folder, stdout=str(folder / str(index)), stderr=None, deps=before
                )
                before = [task] if chained else []
            start = time.time()
            assert client.wait_for_jobs([client.submit(job)])
            made = [path.stat().st_mtime for path in folder.iterdir()]
        assert len(made) == len(commands)
        print("seconds", max(made) - start, flush=True)
