"""The real Slurm, OAR and OpenSSH of tests/testbeds, and a worker on a real server that uses them."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

from tests.stack import ROOT, until


class Beds:
    """Starts each bed when it is first needed. One that was up already is left up."""

    def __init__(self):
        self.env = {}
        self._seen, self._started = set(), []

    def need(self, *names):
        assert os.geteuid() == 0, "The test beds need root; see tests/testbeds/README.md."
        for name in set(names) - self._seen:
            if "already up" not in self.verb(name, "up").stderr:
                self._started.append(name)
            self._seen.add(name)
            for line in self.verb(name, "env").stdout.splitlines():
                variable, _, value = line.removeprefix("export ").partition("=")
                self.env[variable] = value

    def verb(self, name, verb):
        done = subprocess.run([ROOT / "tests/testbeds" / name, verb], capture_output=True, text=True)
        assert not done.returncode, done.stderr
        return done

    def run(self, *argv):
        done = subprocess.run(argv, env=os.environ | self.env, capture_output=True, text=True, cwd="/tmp")
        assert not done.returncode, done.stdout + done.stderr
        return done.stdout

    def close(self):
        for name in self._started:
            self.verb(name, "down")


class Cluster:
    """A cluster file, and a worker for it. Every submit command is written to `submissions`."""

    def __init__(self, stack, beds, scheduler, ssh=False, **settings):
        beds.need(*[scheduler] * (scheduler != "none"), *["sshd"] * ssh)
        self.stack, self.beds, self.ssh = stack, beds, ssh
        self.name = f"{scheduler}-{uuid.uuid4().hex[:6]}"
        # OAR's own account has to pass through it.
        self.folder = Path(tempfile.mkdtemp(prefix="simweb-cluster-"))
        self.folder.chmod(0o755)
        self.remote, self.bin, self.file = (
            self.folder / "remote",
            self.folder / "bin",
            self.folder / "cluster.yaml",
        )
        for folder in (self.remote, self.bin):
            folder.mkdir()
        (self.folder / "submissions").touch()
        for command in ("sbatch", "oarsub"):
            self.wrap(command, '"$real" "$@"')
        self.settings = {
            "name": self.name,
            "scheduler": scheduler,
            "work_dir": str(self.remote / "simweb"),
            "login_setup": f"PATH={self.bin}:$PATH",
            "poll": "1s",
            "file_delay": "5s",
        }
        if ssh:
            self.settings["ssh"] = {"host": "testbed", "config": beds.env["SIMWEB_TEST_SSH_CONFIG"]}
        self.settings |= settings
        self.file.write_text(json.dumps(self.settings))
        self.worker = None

    def wrap(self, command, script):
        note = f'echo "$*" >>{self.folder}/submissions\n' * (command in ("sbatch", "oarsub"))
        (self.bin / command).write_text(f"#!/bin/bash\nreal={shutil.which(command)}\n{note}{script}\n")
        (self.bin / command).chmod(0o755)

    def start(self, *flags):
        prefix = self._apart() if self.ssh else ()
        env = {} if self.ssh else {key: value for key, value in self.beds.env.items() if key == "SLURM_CONF"}
        # As if it had been started inside another job.
        env |= {"SLURM_NTASKS": "64", "SLURM_MEM_PER_CPU": "999999", "SQUEUE_STATES": "PD"}
        self.worker = self.stack.add_worker(self.name, "--cluster", self.file, *flags, env=env, prefix=prefix)
        return self

    def _apart(self):
        """A mount namespace, in which the cluster's files are hidden and only the worker sees its own."""
        data, backing = self.stack.folder / self.name, self.stack.folder / f"{self.name}.hidden"
        for folder in (data, backing):
            folder.mkdir(exist_ok=True)
        mounts = f"mount --bind {backing} {data} && mount -t tmpfs -o ro none {self.remote}"
        return ["unshare", "--mount", "sh", "-c", f'{mounts} && exec "$@"', "apart"]

    def kill(self):
        self.worker.kill()
        self.worker.wait()

    def close(self):
        if self.worker:
            self.kill()
        for plan in self.remote.glob("simweb/*/jobs/*"):
            if self.settings["scheduler"] == "slurm":
                self.beds.run("scancel", f"--name={plan.name}")
        shutil.rmtree(self.folder, ignore_errors=True)

    def submit(self, files=None, **task):
        return self.stack.submit({"tasks": [{"id": "t", "requires": {"host": self.name}, **task}]}, files)

    def attempts(self, run, index=0):
        return self.stack.units(run, "t")[index]["attempts"]

    def finish(self, run, outcome="succeeded"):
        """The last attempt of its first unit."""
        self.stack.wait(run)
        attempt = self.attempts(run)[-1]
        assert attempt["outcome"] == outcome, (attempt, self.log(run))
        return attempt

    def log(self, run, index=0):
        return self.stack.unit_log(run, "t", index).decode()

    def wait_for_log(self, run, text, index=0):
        until(lambda: text in self.log(run, index), what=f"{text!r} in the log")

    def jobs(self):
        """Of the leases that it holds, as the server has them."""
        return [lease["job"] for lease in self.stack.host(self.name)["leases"] if lease["job"]]

    def submissions(self):
        return (self.folder / "submissions").read_text().splitlines()

    def gate(self, name="go"):
        """A shell line that waits until `open_gate`."""
        return f"until [ -e {shlex.quote(str(self.remote / name))} ]; do sleep 0.2; done"

    def open_gate(self, name="go"):
        (self.remote / name).touch()

    def count_start(self):
        """A shell line that `starts` counts."""
        return f'echo "$SIMWEB_INDEX" >>{self.remote}/starts'

    def starts(self):
        path = self.remote / "starts"
        return sorted(map(int, path.read_text().split())) if path.exists() else []

    def leftovers(self):
        patterns = ("units/*", "jobs/*", "queue/*/*", "incoming/*", "trash/*")
        return [path for pattern in patterns for path in self.remote.glob(f"simweb/*/{pattern}")]
