"""The Job that a unit needs. It names no unit, so any unit of the same shape can run in its pod."""

import hashlib
import json
import math
import secrets
from pathlib import Path
from typing import Any, NamedTuple

from workers.clusters.kubernetes.config import POD_FOLDER, Kubernetes, KubernetesFile, Nodes, Toleration
from workers.protocol.orders import Lease
from workers.units.variables import CannotRun

Object = dict[str, Any]  # as the API server writes it

CONTAINER = "unit"
WORKER_LABEL = "simweb/worker"
SHAPE_LABEL = "simweb/shape"
RUN_LABEL = "simweb/run"
QUEUE_LABEL = "kueue.x-k8s.io/queue-name"

# A pod takes new units for only so long. Others then get their turn at its place, and its disk is freed.
SHARING_SECONDS = 600
# How long a pod waits for a worker that has gone: with no results to hand over, and with some.
EMPTY_SECONDS = 600
HOLD_SECONDS = 86400
# After a unit's grace, for fetching its checkpoint.
COLLECTING_SECONDS = 60
# Between `limits.time` and a pod's deadline: for pulling its image, earlier units, and copying files.
DEADLINE_MARGIN = 3 * SHARING_SECONDS
# Room for the shells that copy files.
LEAST_MEMORY = 64 * 1024**2

_POD_SCRIPT = Path(__file__).with_name("pod.sh")


class Shape(NamedTuple):
    """All that units must have in common to share a pod. That includes their run, and so their owner."""

    key: str
    run: int
    image: str
    pod_spec: Object


def shape_of(lease: Lease, cluster: KubernetesFile) -> Shape:
    """Raises CannotRun."""
    if lease.grant.nodes > 1:
        raise CannotRun(f"A pod is on one node, and can't give {lease.grant.nodes}.")
    image = _image(lease, cluster.kubernetes)
    spec = _pod_spec(lease, cluster, image)
    described = json.dumps([lease.run, cluster.kubernetes.queue, spec], sort_keys=True)
    return Shape(hashlib.sha256(described.encode()).hexdigest()[:16], lease.run, image, spec)


def new_job(shape: Shape, settings: Kubernetes, worker: str) -> Object:
    labels = {
        "app.kubernetes.io/managed-by": "simweb",
        WORKER_LABEL: worker,
        SHAPE_LABEL: shape.key,
        RUN_LABEL: str(shape.run),
    }
    # An autoscaler would otherwise move a pod off a node that is little used, and so end its unit.
    annotations = {
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
        "karpenter.sh/do-not-disrupt": "true",
    }
    job: Object = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": f"simweb-{shape.run}-{secrets.token_hex(4)}", "labels": dict(labels)},
        "spec": {
            # It allows for the one restart after which a unit that ran out of memory is collected.
            "backoffLimit": 2,
            "ttlSecondsAfterFinished": 3600,
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": shape.pod_spec},
        },
    }
    if settings.queue:
        job["metadata"]["labels"][QUEUE_LABEL] = settings.queue
        job["spec"]["suspend"] = True
    return job


def _image(lease: Lease, settings: Kubernetes) -> str:
    name = lease.work.environment.image or settings.image
    address = name.removeprefix("docker://")
    if "://" in address or address.startswith(("/", "./", "../")) or address.endswith(".sif"):
        raise CannotRun(f"Kubernetes runs only images from a registry, and {name} is not one.")
    return address


def _pod_spec(lease: Lease, cluster: KubernetesFile, image: str) -> Object:
    settings = cluster.kubernetes
    volumes, mounts = _volumes(settings)
    spec: Object = {
        "containers": [_container(lease, settings, image) | {"volumeMounts": mounts}],
        "volumes": volumes,
        # The kernel ends the whole container when memory runs out. A restart brings its files back in reach.
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": math.ceil(lease.work.grace) + COLLECTING_SECONDS,
        "automountServiceAccountToken": False,
        # A Service called "simweb" would give every unit variables named SIMWEB_*.
        "enableServiceLinks": False,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        **_placement(lease, settings),
    }
    if settings.user:
        spec["securityContext"] |= {"runAsUser": settings.user, "runAsGroup": settings.user}
    if settings.pull_secrets:
        spec["imagePullSecrets"] = [{"name": name} for name in settings.pull_secrets]
    if cluster.limits.time:
        spec["activeDeadlineSeconds"] = math.ceil(cluster.limits.time) + DEADLINE_MARGIN
    if reached := [lowest for lowest in settings.priority_classes if lowest <= lease.priority]:
        spec["priorityClassName"] = settings.priority_classes[max(reached)]
    return spec


def _container(lease: Lease, settings: Kubernetes, image: str) -> Object:
    # Kubernetes fills in $(NAME) in a command, and reads $$ as $.
    script = _POD_SCRIPT.read_text().replace("$", "$$")
    empty_seconds = math.ceil(settings.idle) + EMPTY_SECONDS
    container: Object = {
        "name": CONTAINER,
        "image": image,
        "command": ["bash", "-c", script, "pod.sh", POD_FOLDER, str(empty_seconds), str(HOLD_SECONDS)],
        "resources": _resources(lease, settings),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
    }
    if not lease.grant.gpus:
        # NVIDIA's images set this to "all", which shows a pod the GPUs that others were given.
        container["env"] = [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    return container


def _resources(lease: Lease, settings: Kubernetes) -> Object:
    grant = lease.grant
    limits = {"cpu": f"{max(round(grant.cpus * 1000), 1)}m"}
    if memory := grant.memory or settings.memory:
        limits["memory"] = str(max(memory, LEAST_MEMORY))
    if grant.gpus:
        limits[settings.gpu] = str(len(grant.gpus))
    requests = dict(limits)
    if grant.scratch:
        # No limit, as the pod's copies of the code and the inputs would count against it.
        requests["ephemeral-storage"] = str(grant.scratch)
    return {"requests": requests, "limits": limits}


def _volumes(settings: Kubernetes) -> tuple[list[Object], list[Object]]:
    # A container's own /dev/shm has 64 MB, which is too little for MPI.
    volumes: list[Object] = [
        {"name": "work", "emptyDir": {}},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
    ]
    mounts: list[Object] = [
        {"name": "work", "mountPath": POD_FOLDER},
        {"name": "shm", "mountPath": "/dev/shm"},
    ]
    # A pod that names one claim in two volumes never starts.
    names: dict[str, str] = {}
    for path, volume in settings.volumes.items():
        if volume.claim not in names:
            names[volume.claim] = f"data-{len(names)}"
            volumes.append(
                {"name": names[volume.claim], "persistentVolumeClaim": {"claimName": volume.claim}}
            )
        mounts.append({"name": names[volume.claim], "mountPath": path, "readOnly": volume.read_only})
    return volumes, mounts


def _placement(lease: Lease, settings: Kubernetes) -> Object:
    choices: list[Nodes] = [settings]
    choices += [settings.tags[tag] for tag in sorted(set(lease.tags)) if tag in settings.tags]
    selector: dict[str, str] = {}
    tolerations: list[Object] = []
    for nodes in choices:
        for label, value in nodes.node_selector.items():
            if selector.setdefault(label, value) != value:
                both = f'"{selector[label]}" and "{value}"'
                raise CannotRun(f"No node can suit its tags: they ask for a {label} of both {both}.")
        tolerations += map(_toleration, nodes.tolerations)
    return {"nodeSelector": selector, "tolerations": tolerations}


def _toleration(toleration: Toleration) -> Object:
    written = toleration.model_dump(exclude_defaults=True, exclude={"seconds"})
    if toleration.seconds is not None:
        written["tolerationSeconds"] = toleration.seconds
    return written
