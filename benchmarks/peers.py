"""The floor and the peers, each with 2 slots. Every function gives seconds."""

import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import httpx

from benchmarks.bench import TOOLS, timed
from simweb.up.addresses import free_port
from tests.stack import until


def xargs(program, arguments):
    text = "".join(f"{argument}\n" for argument in arguments)
    return timed(lambda: subprocess.run(["xargs", "-P2", "-n1", program], input=text, text=True, check=True))


class Driver:
    """A script in its own tool's environment, which answers each line with the seconds that it measured."""

    def __init__(self, bench, python, script, env=None):
        argv = [python, "-P", Path(__file__).with_name(script)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = bench.cleanup.enter_context(
            subprocess.Popen(argv, cwd=bench.folder(), env=env, text=True, **pipes)
        )

    def ask(self, line=""):
        print(line, file=self.process.stdin, flush=True)
        return next(float(each.split()[1]) for each in self.process.stdout if each.startswith("seconds "))


class HyperQueue(Driver):
    def __init__(self, bench):
        super().__init__(bench, TOOLS / "hyperqueue/bin/python", "hyperqueue_driver.py")
        self.run([["true"]] * 4)

    def run(self, commands, chain=False):
        return self.ask(json.dumps([commands, chain]))


class Dask(Driver):
    """Two worker processes of one thread each."""

    def __init__(self, bench):
        super().__init__(bench, TOOLS / "dask/bin/python", "dask_driver.py")
        self.ask()


class Jobd:
    def __init__(self, bench):
        self.folder, port = bench.folder(), free_port()
        url = f"http://127.0.0.1:{port}"
        settings = {
            **dict.fromkeys(("CONFIG_DIR", "STATE_DIR", "LOGS_DIR"), self.folder),
            "ALLOW_NO_AUTH": 1,
            "PORT": port,
            "URL": url,
            "DB_URL": f"sqlite:///{self.folder}/jobd.db",
            "WORKER_HOST": "local",
            "WORKER_MAX_CONCURRENT_JOBS": 2,
            "WORKER_MOUNT_ROOTS": self.folder,
        }
        env = (
            os.environ | {"HOME": str(self.folder)} | {f"JOBD_{name}": str(v) for name, v in settings.items()}
        )
        # It starts jobs through systemd-run if that is on its PATH, which fails where systemd isn't running.
        env["PATH"] = str(programs := bench.folder())
        for program in ("true", "date", "bash", "seq", "sleep"):
            (programs / program).symlink_to(shutil.which(program))
        self.http = bench.cleanup.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))
        for program, ready in (("jobd", "health"), ("jobd-worker", "workers")):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = bench.cleanup.enter_context(
                subprocess.Popen([TOOLS / "jobd/bin" / program], env=env, **quiet)
            )
            bench.cleanup.callback(process.kill)
            until(lambda ready=ready: self.http.get(ready).json(), what=program)
        self.wait(self.submit(["true"]))

    def submit(self, command, after=()):
        job = {"cmd": command, "cwd": str(self.folder), "project": "bench", "depends_on": list(after)}
        return self.http.post("submit", json=job).raise_for_status().json()["id"]

    def wait(self, job):
        while (state := self.http.get(f"jobs/{job}").json())["state"] in ("queued", "assigned", "running"):
            time.sleep(0.02)
        assert state["exit_code"] == 0, state

    def chain(self, length):
        start, jobs = time.perf_counter(), []
        for _ in range(length):
            jobs.append(self.submit(["true"], jobs[-1:]))
        self.wait(jobs[-1])
        return time.perf_counter() - start

    def follow(self, job):
        """The pieces of its log, as its event stream brings them."""
        with self.http.stream("GET", f"wait/{job}") as reply:
            yield from (line for line in reply.iter_lines() if line.startswith("data:"))
