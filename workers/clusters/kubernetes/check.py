"""`--check` for Kubernetes: tries each step that a unit depends on, and says what to mend."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from workers.clusters.check import StepFailed
from workers.clusters.kubernetes.api import Api, Refused, Unreachable
from workers.clusters.kubernetes.config import KubernetesFile, read_kubernetes_file
from workers.clusters.kubernetes.jobs import KubeJob, KubeJobs, selectors
from workers.clusters.kubernetes.manifests import new_job, shape_of
from workers.clusters.kubernetes.pod_node import Address, PodNode
from workers.clusters.kubernetes.standing import Stage
from workers.clusters.login_node import Channel, call, decoded
from workers.clusters.transports.session import OutOfReach, ScriptFailed, last_words
from workers.protocol.orders import Grant, Lease, Work
from workers.units.variables import CannotRun, after_setup

PATIENCE_SECONDS = 600
# As in deploy/kubernetes/role.yaml, which gives the reasons.
RIGHTS = {
    ("batch", "jobs"): ("create", "list", "watch", "delete"),
    ("", "pods"): ("list", "watch"),
    ("", "pods/exec"): ("get", "create"),
    ("", "events"): ("list", "watch"),
}


def check_kubernetes(path: Path) -> int:
    """Raises CannotStart for a bad file. Leaves nothing in the namespace."""
    checker = _Checker(read_kubernetes_file(path))
    print(f"ok    file: {path}")
    try:
        for name, step in checker.steps():
            try:
                print(f"ok    {name}: {step()}", flush=True)
            except (StepFailed, CannotRun, Refused, Unreachable, OutOfReach, ScriptFailed) as error:
                print(f"FAIL  {name}: {error}")
                return 1
    finally:
        checker.clean_up()
    return 0


class _Checker:
    def __init__(self, cluster: KubernetesFile) -> None:
        self._cluster = cluster
        self._settings = cluster.kubernetes
        self._api = Api(cluster.kubernetes, os.environ)
        self._worker = f"check-{secrets.token_hex(4)}"
        self._jobs = KubeJobs()
        self._address: Address | None = None
        self._channel: Channel | None = None

    def steps(self) -> list[tuple[str, Callable[[], str]]]:
        steps = [("API server", self._connect), ("rights", self._ask_rights), ("pod", self._start_pod)]
        steps.append(("exec", self._log_in))
        if self._settings.volumes:
            steps.append(("volumes", self._read_volumes))
        if self._cluster.setup:
            steps.append(("setup", self._set_up))
        return steps

    def clean_up(self) -> None:
        if self._channel:
            self._channel.session.close()
        for name in self._jobs.by_name:
            with suppress(Refused, Unreachable):
                self._api.delete_job(name)

    def _connect(self) -> str:
        try:
            return f"Kubernetes {self._api.version()} answers at {self._api.host}"
        except Unreachable as error:
            raise StepFailed(f'{self._api.host}: {error}. Check "kubeconfig" and "context".') from None
        except Refused as error:
            raise StepFailed(f"{self._api.host}: {error}. Renew the kubeconfig's credentials.") from None

    def _ask_rights(self) -> str:
        namespace = self._settings.namespace
        lacking = [
            f"{verb} {resource}"
            for (group, resource), verbs in RIGHTS.items()
            for verb in verbs
            if not self._api.may(verb, group, resource)
        ]
        if lacking:
            raise StepFailed(
                f'in the namespace {namespace}, the worker may not {", ".join(lacking)}. Check "namespace", '
                "and bind the Role of deploy/kubernetes/role.yaml to the worker's account."
            )
        return f"all that it needs in the namespace {namespace}"

    def _start_pod(self) -> str:
        began = time.monotonic()
        # With the highest priority class, if there are any.
        priority = max(self._settings.priority_classes, default=0)
        lease = Lease(
            id="check", run=0, task="check", work=Work(), grant=Grant(), priority=priority, units=[]
        )
        manifest = new_job(shape_of(lease, self._cluster), self._settings, self._worker)
        job = KubeJob(manifest["metadata"]["name"], created_at=began)
        self._jobs.by_name[job.name] = job
        self._api.create_job(manifest)
        self._wait_until_ready(job, began + PATIENCE_SECONDS)
        assert job.pod
        self._address = Address.of(job.name, job.pod)
        return f"{job.pod_name} started on {self._address.node} after {time.monotonic() - began:.0f} s"

    def _wait_until_ready(self, job: KubeJob, deadline: float) -> None:
        while True:
            has_changed = self._look_at(job)
            standing = job.standing
            news = ", ".join(filter(None, (standing.state, standing.reason)))
            if standing.stage is Stage.READY:
                return
            if standing.cannot_pull:
                raise StepFailed(f'{standing.reason}. Check "image" and "pull_secrets".')
            if standing.stage is Stage.OVER:
                raise StepFailed(standing.failure or (standing.fate and standing.fate.message))
            if time.monotonic() > deadline:
                raise StepFailed(f"It has not started in ten minutes ({news}).")
            if has_changed and standing.reason:
                print(f"      pod: {job.name} is {news}; waiting (Ctrl-C deletes it)", flush=True)
            time.sleep(0.5)

    def _look_at(self, job: KubeJob) -> bool:
        for kind, selector in selectors(self._worker).items():
            self._jobs.listed(kind, self._api.list(kind, selector).items)
        return job.reconsider(time.monotonic())

    def _log_in(self) -> str:
        assert self._address
        self._channel = Channel(PodNode(self._api, self._cluster, self._address, cpus=1))
        try:
            info = self._channel.open()
        except OutOfReach:
            # A container that lacks a program can be listed as running for a moment.
            (job,) = self._jobs.by_name.values()
            time.sleep(2)
            self._look_at(job)
            if job.standing.failure:
                raise StepFailed(job.standing.failure) from None
            raise
        return f"files can be copied to {self._address.image}, which is {info.os_release} on {info.arch}"

    def _read_volumes(self) -> str:
        assert self._channel
        for path, volume in self._settings.volumes.items():
            right = "-r" if volume.read_only else "-w"
            if not self._channel.ask(f"! {call('test', right, path, '-a', '-x', path)} || echo yes"):
                verb = "read" if volume.read_only else "write to"
                raise StepFailed(f'The pod can\'t {verb} {path}. Set "user" to the id of one who can.')
        return ", ".join(self._settings.volumes)

    def _set_up(self) -> str:
        assert self._channel
        command = call("timeout", 300, *after_setup(self._cluster.setup, ["true"]))
        ((code, said),) = self._channel.ask(f'{command} </dev/null &>said; echo "$? $(encoded said)"')
        if code != "0":
            raise StepFailed(
                f'{last_words(decoded(said)) or f"it ended with exit code {code}"}. Mend "setup".'
            )
        return "it runs in the pod"
