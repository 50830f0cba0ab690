"""The cluster file of `scheduler: kubernetes`."""

import posixpath
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from workers.clusters.config import (
    Count,
    Lines,
    Period,
    Section,
    Size,
    Time,
    Words,
    existing_file,
    from_text,
    read_as,
)

# Where a pod keeps its units' folders.
POD_FOLDER = "/simweb"
_OWN_MOUNTS = (POD_FOLDER, "/dev/shm")


def _name(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?", text):
        raise ValueError(f'"{text}" is not a name in Kubernetes, which has only a-z, 0-9, "-" and "."')
    return text


def _image(text: str) -> str:
    if not re.fullmatch(r"\S+", text):
        raise ValueError("write an image's name, such as registry.example.org/lab/base:1")
    return text


def _repository(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*(:\d+)?(/[a-z0-9][a-z0-9._-]*)+", text, re.ASCII):
        raise ValueError("write a repository with no tag, such as registry.example.org/lab/built")
    return text


def _mount_path(text: str) -> str:
    path = posixpath.normpath(text)
    if not path.startswith("/") or not path.strip("/"):
        raise ValueError(f'"{text}" must be an absolute path in the pod, such as /data')
    for own in _OWN_MOUNTS:
        if f"{path}/".startswith(f"{own}/"):
            raise ValueError(f"simweb has its own volume at {own}; choose another path")
    return path


def _user(text: str) -> int | None:
    if text == "image":
        return None
    if not (text.isascii() and text.isdigit() and int(text)):
        raise ValueError('write a user id above 0, or "image" for the one that the image or the cluster sets')
    return int(text)


Name = Annotated[str, from_text(_name)]


class Toleration(Section):
    key: str = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: str = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""
    seconds: Annotated[int, Field(ge=0)] | None = None


class Nodes(Section):
    """Which nodes a pod may go to."""

    node_selector: dict[str, str] = {}
    tolerations: list[Toleration] = []


class Volume(Section):
    claim: Name
    read_only: bool = True


class Kubernetes(Nodes):
    namespace: Name
    image: Annotated[str, from_text(_image)]
    kubeconfig: Annotated[str, from_text(existing_file)] = ""
    context: str = ""
    queue: Name = ""
    tags: dict[str, Nodes] = {}
    priority_classes: dict[int, Name] = {}  # each by the lowest priority that gets it
    volumes: dict[Annotated[str, from_text(_mount_path)], Volume] = {}
    registry: Annotated[str, from_text(_repository)] = ""
    pull_secrets: list[Name] = []
    user: Annotated[int | None, from_text(_user)] = 1000
    gpu: str = "nvidia.com/gpu"
    memory: Size = 0  # for a task that names none
    idle: Time = 10
    pull_time: Time = 300


class Limits(Section):
    cpus: Count | None = None
    memory: Size = 0
    gpus: Annotated[int, Field(ge=0)] = 0
    time: Period | None = None
    jobs: Count = 100


class KubernetesFile(Section):
    name: str = ""
    scheduler: Literal["kubernetes"]
    kubernetes: Kubernetes
    setup: Lines = ""
    limits: Limits = Limits()
    tags: Words = []
    overflow: bool = False
    mpi: Words = []


def read_kubernetes_file(path: Path) -> KubernetesFile:
    return read_as(KubernetesFile, path)
