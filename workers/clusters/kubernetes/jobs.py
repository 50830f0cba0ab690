"""This worker's Jobs, as the watches tell of them. One thread uses all of this."""

import math
import time
from dataclasses import dataclass, field

from workers.clusters.kubernetes.manifests import (
    RUN_LABEL,
    SHAPE_LABEL,
    SHARING_SECONDS,
    WORKER_LABEL,
    Object,
)
from workers.clusters.kubernetes.runner import PodRunner
from workers.clusters.kubernetes.standing import Stage, Standing, standing_of

JOB_LABEL = "batch.kubernetes.io/job-name"
# A Job that was made so long ago, and that no watch has shown since, was deleted in a gap between watches.
UNSEEN_SECONDS = 60
# After its grace, a deleted pod that is still listed has no kubelet to end it.
KUBELET_SECONDS = 30


def selectors(worker: str) -> dict[str, dict[str, str]]:
    """What to ask for of each kind of object. Only an event tells why a Job can make no pod."""
    own = {"labelSelector": f"{WORKER_LABEL}={worker}"}
    refusals = {"fieldSelector": "involvedObject.kind=Job,reason=FailedCreate"}
    return {"jobs": own, "pods": own, "events": refusals}


@dataclass(eq=False)
class KubeJob:
    """A Job and the first pod that it makes. Should it make another, that one is given no units."""

    name: str
    shape: str = ""
    unsent: Object | None = None  # its manifest, until the API server has taken it
    refusal: str = ""  # why it can't be made, or can't make its pod
    failure: str = ""  # why it will never be made
    send_at: float = 0
    created_at: float = -math.inf

    # From the watches.
    job: Object | None = None
    is_gone: bool = False
    pod: Object | None = None
    pod_name: str = ""
    pod_is_gone: bool = False
    deleted_at: float | None = None  # when its pod was first seen to be ending
    pull_failed_at: float | None = None
    standing: Standing = field(default=Standing(Stage.WAITING, "not accepted yet"))

    # Its use.
    runner: PodRunner | None = None
    first_used_at: float = math.inf
    needed_at: float = field(default_factory=time.monotonic)
    is_discarded: bool = False  # it is to be deleted, or has been
    is_deleted: bool = False

    @property
    def is_coming(self) -> bool:
        return self.standing.stage is Stage.WAITING and not self.runner and not self.is_discarded

    def takes_units(self, now: float) -> bool:
        if self.standing.stage is not Stage.READY or self.is_discarded:
            return False
        return not self.runner or not (self.runner.is_spent or now - self.first_used_at > SHARING_SECONDS)

    def discard(self) -> None:
        self.is_discarded = True
        if self.runner:
            self.runner.close()
            self.runner = None

    def reconsider(self, now: float) -> bool:
        """Work out its standing from what is known. False if that is as before."""
        before = self.standing
        self.standing = self._standing(now)
        if self.standing.cannot_pull and self.pull_failed_at is None:
            self.pull_failed_at = now
        return self.standing != before

    def _standing(self, now: float) -> Standing:
        if self.failure:
            return Standing(Stage.OVER, failure=self.failure)
        if self.unsent:
            return Standing(Stage.WAITING, "not accepted yet", self.refusal)
        if not (self.job or self.is_gone) and now - self.created_at < UNSEEN_SECONDS:
            return Standing(Stage.WAITING, "submitted")
        is_overdue = False
        if self.pod and self.deleted_at is not None:
            grace = self.pod["metadata"].get("deletionGracePeriodSeconds", 0)
            is_overdue = now - self.deleted_at > grace + KUBELET_SECONDS
        return standing_of(
            self.job, self.pod, pod_is_gone=self.pod_is_gone or is_overdue, refusal=self.refusal
        )


class KubeJobs:
    def __init__(self) -> None:
        self.by_name: dict[str, KubeJob] = {}
        self._listed: set[str] = set()
        # The watches keep no order among them, so these may be seen before their Jobs.
        self._early_pods: dict[str, Object] = {}  # by name
        self._early_refusals: dict[str, str] = {}  # by the Job's name

    @property
    def are_known(self) -> bool:
        return self._listed >= {"jobs", "pods"}

    def kept(self) -> list[KubeJob]:
        return [job for job in self.by_name.values() if not job.is_discarded]

    def runs(self) -> set[int]:
        return {int(each.job["metadata"]["labels"].get(RUN_LABEL, 0)) for each in self.kept() if each.job}

    def forget_deleted(self) -> None:
        self.by_name = {name: each for name, each in self.by_name.items() if each.job or not each.is_deleted}

    def listed(self, kind: str, items: list[Object]) -> None:
        names = {item["metadata"]["name"] for item in items}
        for each in self.by_name.values():
            if kind == "jobs" and each.job and each.name not in names:
                each.job = None
                each.is_gone = True
            if kind == "pods" and each.pod_name and each.pod_name not in names:
                each.pod_is_gone = True
        if kind == "pods":
            self._early_pods.clear()
        for item in sorted(items, key=lambda item: item["metadata"]["creationTimestamp"]):
            self.changed(kind, item, is_deleted=False)
        self._listed.add(kind)

    def changed(self, kind: str, item: Object, is_deleted: bool) -> None:
        if kind == "jobs":
            self._job_changed(item, is_deleted)
        elif kind == "pods":
            self._pod_changed(item, is_deleted)
        else:
            self._event_changed(item, is_deleted)

    def _event_changed(self, event: Object, is_deleted: bool) -> None:
        name = event["involvedObject"]["name"]
        refusal = event.get("message", "").removeprefix("(combined from similar events): ")
        if is_deleted:
            self._early_refusals.pop(name, None)
        elif each := self.by_name.get(name):
            each.refusal = refusal
        else:
            self._early_refusals[name] = refusal

    def _job_changed(self, job: Object, is_deleted: bool) -> None:
        name = job["metadata"]["name"]
        if is_deleted and name not in self.by_name:
            return
        each = self.by_name.setdefault(name, KubeJob(name))
        each.shape = job["metadata"]["labels"].get(SHAPE_LABEL, "")
        each.job = None if is_deleted else job
        each.is_gone = is_deleted
        if each.unsent:
            each.unsent = None
            each.refusal = ""
        each.refusal = self._early_refusals.pop(name, each.refusal)
        for pod in [pod for pod in self._early_pods.values() if _job_of(pod) == name]:
            self._pod_changed(pod, is_deleted=False)

    def _pod_changed(self, pod: Object, is_deleted: bool) -> None:
        name = pod["metadata"]["name"]
        self._early_pods.pop(name, None)
        each = self.by_name.get(_job_of(pod))
        if not each:
            if not is_deleted:
                self._early_pods[name] = pod
            return
        each.pod_name = each.pod_name or name
        if each.pod_name != name:
            return
        each.pod = pod
        each.pod_is_gone = is_deleted
        if "deletionTimestamp" in pod["metadata"] and each.deleted_at is None:
            each.deleted_at = time.monotonic()


def _job_of(pod: Object) -> str:
    return pod["metadata"].get("labels", {}).get(JOB_LABEL, "")
