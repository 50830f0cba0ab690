"""`simweb worker --cluster FILE --check`: tries each step that a unit depends on, and says what to mend."""

import os
import secrets
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from workers.clusters.check_job import CheckJob, CheckJobFailed
from workers.clusters.config import ClusterFile, read_cluster_file
from workers.clusters.login_node import Channel, LoginNode, call, decoded
from workers.clusters.schedulers import SCHEDULERS
from workers.clusters.transports import ssh
from workers.clusters.transports.session import OutOfReach, ScriptFailed, last_words
from workers.units.variables import after_setup, without_secrets

_TOOLS = ("tar", "sha256sum", "base64", "timeout", "stat", "dd", "readlink")


class StepFailed(Exception):
    """What is wrong, and what to do."""


def check(path: Path) -> int:
    """Raises CannotStart for a bad file. Leaves nothing on the cluster but `work_dir`."""
    checker = _Checker(read_cluster_file(path))
    print(f"ok    file: {path}")
    try:
        for name, step in checker.steps():
            try:
                print(f"ok    {name}: {step()}", flush=True)
            except (StepFailed, CheckJobFailed, OutOfReach, ScriptFailed) as error:
                print(f"FAIL  {name}: {error}")
                return 1
    finally:
        checker.clean_up()
    return 0


class _Checker:
    def __init__(self, cluster: ClusterFile) -> None:
        self._cluster = cluster
        self._scheduler = SCHEDULERS[cluster.scheduler]
        self._login_node = LoginNode(cluster, without_secrets(os.environ), f"check-{secrets.token_hex(4)}")
        self._channel = Channel(self._login_node)
        self._check_job = CheckJob(self._channel)

    def steps(self) -> list[tuple[str, Callable[[], str]]]:
        steps = [("login", self._log_in), ("work folder", self._open), ("scheduler", self._ask_scheduler)]
        if self._cluster.setup:
            steps.append(("setup", self._set_up))
        steps.append(("job", self._run_job))
        return steps

    def clean_up(self) -> None:
        if self._login_node.found:
            self._channel.session.close()
            with suppress(OutOfReach, ScriptFailed):
                self._channel.ask(
                    f"{self._check_job.cancel()}\ncd .. && {call('rm', '-rf', self._login_node.folder)}"
                )
        self._channel.session.close()

    def _log_in(self) -> str:
        script = 'echo "$(id -un)@$HOSTNAME"; ((BASH_VERSINFO * 100 + BASH_VERSINFO[1] >= 402)) || echo bash'
        try:
            who, *lacking = self._channel.session.run(f"{script}\n{_lacking(_TOOLS)}").decode().split()
        except OutOfReach as error:
            raise StepFailed(f"{error}. {self._login_advice(str(error))}") from None
        if lacking:
            raise StepFailed(f"{who} lacks {', '.join(lacking)}. It needs bash 4.2, GNU coreutils and tar.")
        return who

    def _login_advice(self, error: str) -> str:
        if "login_setup failed" in error or not self._cluster.ssh:
            return 'Mend "login_setup".'
        by_hand = shlex.join(word for word in ["ssh", *ssh.destination(self._cluster.ssh)] if word != "--")
        if "Host key" in error:
            return (
                f"Run `{by_hand}` once, and accept the host's key if it is the one that the site publishes."
            )
        if ssh.is_refusal(error):
            return (
                f"`{by_hand}` must work without a prompt: load a key into ssh-agent, or, where a second "
                "factor is asked for, keep a control master open (ControlMaster and ControlPersist)."
            )
        return f'Check "ssh" in the file, and that `{by_hand}` works.'

    def _open(self) -> str:
        try:
            return os.path.dirname(self._channel.open().root)
        except ScriptFailed as error:
            raise StepFailed(
                f'{error}. Set "work_dir" to a folder that you can write to and jobs can reach.'
            ) from None

    def _ask_scheduler(self) -> str:
        if lacking := [line[0] for line in self._channel.ask(_lacking(self._scheduler.commands))]:
            raise StepFailed(
                f'{", ".join(lacking)} not found. Check "scheduler", or put its commands on the PATH with '
                '"login_setup", as in "login_setup: module load slurm".'
            )
        self._check_job.list_jobs()
        return "none" if self._cluster.scheduler == "none" else f"{self._scheduler.title} answers"

    def _set_up(self) -> str:
        command = call("timeout", 300, *after_setup(self._cluster.setup, ["true"]))
        script = f'{command} </dev/null &>complained; echo "$? $(encoded complained)"'
        ((code, said),) = self._channel.ask(script)
        if code != "0":
            raise StepFailed(
                f'{last_words(decoded(said)) or f"it ended with exit code {code}"}. Mend "setup".'
            )
        return "it runs on the login node"

    def _run_job(self) -> str:
        began = time.monotonic()
        job, node = self._check_job.run(lambda news: print(f"      job: {news}", flush=True))
        return f"{job} ran on {node}, and its file was read back after {time.monotonic() - began:.0f} s"


def _lacking(commands: tuple[str, ...]) -> str:
    return f'for name in {shlex.join(commands)}; do type -P "$name" >/dev/null || echo "$name"; done'
