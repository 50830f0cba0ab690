"""What a Job and its pod say: whether units can run there, why they wait, and what ended them."""

import re
from dataclasses import dataclass, replace
from enum import StrEnum

from workers.clusters.kubernetes.manifests import CONTAINER, QUEUE_LABEL, Object
from workers.units.endings import Ending

# The exit codes of a container that was killed, or told to end.
_SIGNALLED = (137, 143)
_PULL_FAILURES = ("ErrImagePull", "ImagePullBackOff", "ImageInspectError", "RegistryUnavailable")
_BAD_IMAGES = ("InvalidImageName", "ErrImageNeverPull")
# The kubelet's words for a pod that used more disk than its own limits allow.
_OWN_EXCESS = re.compile(r"exceeds the (total )?limit|exceeded its local ephemeral storage limit")
# These refusals pass by themselves, or when other pods end.
_PASSING_REFUSAL = re.compile(r"exceeded quota|status unknown for quota|service ?account", re.IGNORECASE)
_NODE_IS_GONE = ("DeletionByPodGC", "NodeLost")

OUT_OF_MEMORY = Ending("out_of_memory", "Its pod ran out of memory (OOMKilled).")
VANISHED = Ending("lost", "Its pod is gone, and Kubernetes doesn't say why.")


class Stage(StrEnum):
    WAITING = "waiting"
    READY = "ready"
    ENDING = "ending"  # it takes no more units, but its files may still be fetched
    OVER = "over"


@dataclass(frozen=True)
class Standing:
    stage: Stage
    state: str = ""  # of a pod that waits, in Kubernetes' words
    reason: str = ""
    fate: Ending | None = None  # of the unit that it cut short
    failure: str = ""  # why another pod like it would do no better
    cannot_pull: bool = False


def standing_of(job: Object | None, pod: Object | None, *, pod_is_gone: bool, refusal: str = "") -> Standing:
    """`job` is None once it is gone, `pod` as it was last seen, and `refusal` why the Job can make none."""
    if not pod:
        return _without_pod(job, pod_is_gone, refusal)
    status = pod.get("status", {})
    container = _container(pod)
    fate = _fate(job, pod)
    if failure := _start_failure(pod):
        return Standing(Stage.OVER, fate=fate or VANISHED, failure=failure)
    if pod_is_gone or status.get("phase") in ("Succeeded", "Failed") or _has_lost_its_node(pod):
        return Standing(Stage.OVER, fate=fate or _plain_end(pod))
    if fate or not job or container.get("restartCount") or "terminated" in container.get("state", {}):
        return Standing(Stage.ENDING, fate=fate)
    if "running" in container.get("state", {}) and _condition(pod, "Ready"):
        return Standing(Stage.READY)
    return _waiting(pod)


def image_name(pod: Object) -> str:
    return next(each["image"] for each in pod["spec"]["containers"] if each["name"] == CONTAINER)


def image_digest(pod: Object) -> str:
    return _container(pod).get("imageID", "").rpartition("@")[2]


def is_lasting_refusal(message: str) -> bool:
    """Whether the API server would refuse the same object again, however long one waited."""
    is_refusal = re.search(r"forbidden|is invalid|denied", message, re.IGNORECASE)
    return bool(is_refusal) and not _PASSING_REFUSAL.search(message)


def cause_of_refusal(message: str) -> str:
    """Without the name of the object, which is new at each try."""
    return _one_line(re.sub(r'^(Error creating: )?\S+ "[^"]*" is forbidden: ', "", message))


def _without_pod(job: Object | None, pod_is_gone: bool, refusal: str) -> Standing:
    if not job or pod_is_gone or _condition(job, "Failed") or _condition(job, "Complete"):
        return Standing(Stage.OVER, fate=_jobs_doing(job) or VANISHED)
    if job["spec"].get("suspend"):
        queue = job["metadata"].get("labels", {}).get(QUEUE_LABEL)
        reason = f"Kueue has yet to admit it from the queue {queue}" if queue else "outside simweb"
        return Standing(Stage.WAITING, "Suspended", reason)
    if is_lasting_refusal(refusal):
        return Standing(Stage.OVER, failure=f"Kubernetes refused its pod: {cause_of_refusal(refusal)}.")
    if refusal:
        return Standing(Stage.WAITING, "FailedCreate", cause_of_refusal(refusal))
    return Standing(Stage.WAITING, "submitted")


def _waiting(pod: Object) -> Standing:
    if unplaced := _condition(pod, "PodScheduled", "False"):
        return Standing(Stage.WAITING, "Pending", _words(unplaced))
    container = _container(pod)
    if "running" in container.get("state", {}):
        return Standing(Stage.WAITING, "Running", "its node doesn't report it ready")
    waiting = container.get("state", {}).get("waiting", {})
    standing = Standing(Stage.WAITING, "Pending", _words(waiting))
    return replace(standing, cannot_pull=waiting.get("reason") in _PULL_FAILURES)


def _start_failure(pod: Object) -> str:
    container = _container(pod)
    image = image_name(pod)
    waiting = container.get("state", {}).get("waiting", {})
    if waiting.get("reason") in _BAD_IMAGES:
        return f"The image {image} can't be pulled ({_words(waiting)})."
    if waiting.get("reason") == "CreateContainerConfigError" and "runAsNonRoot" in _words(waiting):
        return f'The image {image} would run as root. Give a number as "user" in the cluster file.'
    ended = _last_end(pod)
    said = _one_line(ended.get("message", ""))
    code = ended.get("exitCode", 0)
    # 255 is also what some runtimes give a container that a reboot ended.
    script_failed = ended.get("reason") == "Error" and code not in _SIGNALLED and (code != 255 or bool(said))
    if script_failed or ended.get("reason") in ("StartError", "ContainerCannotRun"):
        cause = said or f"exit code {code}"
        return f"A pod can't start in {image}: {cause}. An image needs bash, GNU coreutils and GNU tar."
    return ""


def _fate(job: Object | None, pod: Object) -> Ending | None:
    """What Kubernetes has done, or is doing, to a pod."""
    status = pod.get("status", {})
    if _last_end(pod).get("reason") == "OOMKilled":
        return OUT_OF_MEMORY
    if status.get("reason") == "DeadlineExceeded":
        return Ending("timed_out", f"Its pod reached its deadline ({_words(status)}).")
    if _has_lost_its_node(pod):
        return Ending("lost", f"Its pod's node, {pod['spec'].get('nodeName')}, was lost.")
    if status.get("reason") == "Evicted":
        if _OWN_EXCESS.search(status.get("message", "")):
            return Ending("failed", f"Its pod used too much disk space ({_words(status)}).")
        return Ending(
            "preempted", f"Its pod was evicted by its node ({_one_line(status.get('message', ''))})."
        )
    if disruption := _condition(pod, "DisruptionTarget"):
        what = "preempted" if "Preemption" in disruption.get("reason", "") else "evicted"
        # The condition is set just before the pod is told to end, and is taken back if it never is.
        if "deletionTimestamp" in pod["metadata"] or status.get("phase") in ("Succeeded", "Failed"):
            return Ending("preempted", f"Its pod was {what} ({_words(disruption)}).")
    if "deletionTimestamp" in pod["metadata"]:
        return _jobs_doing(job) or Ending("preempted", "Its pod was deleted outside simweb.")
    return None


def _jobs_doing(job: Object | None) -> Ending | None:
    if not job or "deletionTimestamp" in job["metadata"]:
        return Ending("preempted", "Its Job was deleted outside simweb.")
    failed = _condition(job, "FailureTarget") or _condition(job, "Failed")
    if failed and failed.get("reason") == "DeadlineExceeded":
        return Ending("timed_out", f"Its Job reached its deadline ({_words(failed)}).")
    if job["spec"].get("suspend"):
        return Ending("preempted", "Its Job was suspended, as Kueue does to make room for others.")
    return None


def _plain_end(pod: Object) -> Ending:
    status = pod.get("status", {})
    if said := _words(status):
        return Ending("lost", f"Its pod ended ({said}).")
    if status.get("phase") == "Succeeded":
        return Ending("lost", "Its pod ended before the worker could fetch a result.")
    return VANISHED


def _has_lost_its_node(pod: Object) -> bool:
    """Such a pod stays listed as running, since no kubelet is there to say otherwise."""
    disruption = _condition(pod, "DisruptionTarget") or {}
    if disruption.get("reason") == "DeletionByTaintManager":
        # A node that is tainted but alive ends its pods in the usual way.
        is_running = "running" in _container(pod).get("state", {})
        return is_running and not _condition(pod, "Ready")
    return disruption.get("reason") in _NODE_IS_GONE or pod.get("status", {}).get("reason") in _NODE_IS_GONE


def _container(pod: Object) -> Object:
    """Admission may have added others, such as a service mesh's proxy."""
    statuses = pod.get("status", {}).get("containerStatuses", [])
    return next((status for status in statuses if status["name"] == CONTAINER), {})


def _last_end(pod: Object) -> Object:
    container = _container(pod)
    earlier = container.get("lastState", {}).get("terminated")
    return earlier or container.get("state", {}).get("terminated") or {}


def _condition(of: Object, kind: str, status: str = "True") -> Object | None:
    conditions = of.get("status", {}).get("conditions", [])
    return next((each for each in conditions if (each["type"], each["status"]) == (kind, status)), None)


def _words(said: Object) -> str:
    return _one_line(": ".join(filter(None, (said.get("reason"), said.get("message")))))


def _one_line(text: str) -> str:
    return " ".join(text.split())[:600].rstrip(".")
