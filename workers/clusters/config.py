"""The file that describes a cluster."""

import difflib
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from workers.protocol.quantities import parse_size, parse_time
from workers.settings import CannotStart

# The keys that lead to a toleration's value, in a Kubernetes tag.
DEEPEST = 6


def from_text(read: Callable[[str], Any]) -> BeforeValidator:
    def checked(value: object) -> Any:
        if not isinstance(value, str):
            raise ValueError("give one value")
        return read(value)

    return BeforeValidator(checked)


def existing_file(text: str) -> str:
    if not os.path.isfile(path := os.path.abspath(os.path.expanduser(text))):
        raise ValueError(f"there is no file {path}")
    return path


def _folder(text: str) -> str:
    if not text.strip() or "$" in text or not text.isprintable():
        raise ValueError("write a plain path, absolute or relative to the home folder, without variables")
    return "." if text == "~" else text.removeprefix("~/")


def _container(text: str) -> str:
    if not re.fullmatch(r".+,walltime=\d+(:\d+){0,2}", text) or walltime_of(text) < 60:
        raise ValueError("write resources and a walltime of a minute or more, as in core=64,walltime=4:00:00")
    return text


def walltime_of(resources: str) -> int:
    """OAR reads a bare number as hours."""
    parts = resources.rpartition("walltime=")[2].split(":")
    return sum(int(part) * unit for part, unit in zip(parts, (3600, 60, 1), strict=False))


def _lines(value: object) -> object:
    if isinstance(value, list) and all(isinstance(line, str) for line in value):
        return "\n".join(value)
    return value


def _words(value: object) -> object:
    if isinstance(value, str):
        return shlex.split(value)
    return value


def _ssh_section(value: object) -> object:
    """`ssh: NAME` is short for `ssh: {host: NAME}`."""
    if isinstance(value, str):
        return {"host": value}
    return value


SchedulerName = Literal["slurm", "oar", "pbs", "torque", "lsf", "none"]
Count = Annotated[int, Field(gt=0)]
Size = Annotated[int, from_text(parse_size)]
Time = Annotated[float, from_text(parse_time)]
Period = Annotated[Time, Field(gt=0)]
Words = Annotated[list[str], BeforeValidator(_words)]
Lines = Annotated[str, BeforeValidator(_lines)]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Ssh(Section):
    host: Annotated[str, Field(min_length=1)]
    config: Annotated[str, from_text(existing_file)] = ""


class Limits(Section):
    cpus: Count | None = None
    memory: Size = 0
    gpus: Annotated[int, Field(ge=0)] = 0
    time: Period | None = None
    jobs: Count | None = None
    array: Count = 1000  # Slurm's and LSF's default bound


class Pack(Section):
    cpus: Count
    time: Annotated[Time, Field(ge=60)] = 3600
    allocations: Count = 1
    idle: Time = 10


class Hybrid(Section):
    container: Annotated[str, from_text(_container)]
    inner_jobs: Count
    besteffort_every: Annotated[int, Field(ge=0)] = 0
    idle: Time = 10


class ClusterFile(Section):
    name: str = ""
    scheduler: SchedulerName
    ssh: Annotated[Ssh, BeforeValidator(_ssh_section)] | None = None
    work_dir: Annotated[str, from_text(_folder)] = "simweb"
    setup: Lines = ""
    login_setup: Lines = ""
    options: Words = []
    limits: Limits = Limits()
    tags: Words = []
    overflow: bool = False
    pack: Pack | None = None
    hybrid: Hybrid | None = None
    mpi: Words = []
    container_runtime: Literal["", "apptainer", "singularity"] = ""
    apptainer_userns: bool = False
    apptainer_unpack: bool = True
    builds_python: bool | None = None
    builds_images: bool = False
    poll: Period = 10
    # NFS may take this long, by its default settings, to show a new file on another machine.
    file_delay: Time = 60
    cache_time: Time = 86400

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        limits = self.limits
        pack = self.pack
        if self.hybrid and self.scheduler != "oar":
            raise ValueError('"hybrid" needs "scheduler: oar"')
        if self.hybrid and pack:
            raise ValueError('"pack" and "hybrid" are two ways to share an allocation; choose one')
        if self.hybrid and (limits.jobs or 3) < 3:
            raise ValueError('"hybrid" needs limits.jobs of 3 or more: a container, its renewal and a unit')
        if self.scheduler == "none" and (pack or self.options):
            raise ValueError(f'"{"pack" if pack else "options"}" needs a scheduler, and this file has none')
        if pack and (pack.cpus > (limits.cpus or pack.cpus) or pack.time > (limits.time or pack.time)):
            raise ValueError('"pack" asks for more CPUs or time than "limits" allows one job')
        return self


class _AnyFile(BaseModel):
    # Kubernetes has a file of its own, in `kubernetes/config.py`.
    scheduler: Literal[SchedulerName, "kubernetes"] = "none"


File = TypeVar("File", bound=BaseModel)


def is_for_kubernetes(path: Path) -> bool:
    return read_as(_AnyFile, path).scheduler == "kubernetes"


def read_cluster_file(path: Path) -> ClusterFile:
    return read_as(ClusterFile, path)


def read_as(model: type[File], path: Path) -> File:
    """Raises CannotStart with every problem, each with its line."""
    lines: dict[tuple[object, ...], int] = {}
    try:
        node = yaml.compose(path.read_text(encoding="utf-8-sig"), Loader=yaml.BaseLoader)
        if not isinstance(node, yaml.MappingNode):
            raise CannotStart(f'{path} must hold lines such as "scheduler: slurm"')
        return model.model_validate(_plain(node, (), lines, path))
    except (OSError, UnicodeError) as error:
        raise CannotStart(f"can't read {path}: {getattr(error, 'strerror', 'it is not UTF-8')}") from None
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        raise CannotStart(f"{place}: not valid YAML: {getattr(error, 'problem', error)}") from None
    except ValidationError as error:
        raise CannotStart("\n".join(_problem(item, model, lines, path) for item in error.errors())) from None


def _plain(
    node: yaml.Node, place: tuple[object, ...], lines: dict[tuple[object, ...], int], path: Path
) -> Any:
    """Values stay text, since YAML would read 4:00:00 as a number and `none` is a name."""
    if len(place) > DEEPEST:
        raise CannotStart(f"{path}:{node.start_mark.line + 1}: this is nested deeper than any setting")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*place, number), lines, path) for number, item in enumerate(node.value)]
    if not isinstance(node, yaml.MappingNode):
        return node.value
    mapping = {}
    for key, value in node.value:
        name = str(key.value)
        line = key.start_mark.line + 1
        if (*place, name) in lines:
            raise CannotStart(f'{path}:{line}: repeated key "{name}"')
        lines[*place, name] = line
        if value.value not in ("", "~", "null") or value.style:
            mapping[name] = _plain(value, (*place, name), lines, path)
    return mapping


def _section_at(model: type[BaseModel], place: tuple[object, ...]) -> type[BaseModel]:
    """Keys that are the user's own, such as a tag's name, lead no deeper."""
    for key in place:
        if field := model.model_fields.get(str(key)):
            model = _section_in(field.annotation) or model
    return model


def _section_in(annotation: object) -> type[BaseModel] | None:
    if inner := get_args(annotation):
        return next(filter(None, map(_section_in, inner)), None)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return None


def _problem(error: Any, model: type[BaseModel], lines: dict[tuple[object, ...], int], path: Path) -> str:
    place = error["loc"]
    nearest_first = (place[:depth] for depth in range(len(place), 0, -1))
    line = next(filter(None, map(lines.get, nearest_first)), None)
    key = ".".join(part for part in place if isinstance(part, str) and part != "[key]")
    if error["type"] == "extra_forbidden":
        known = list(_section_at(model, place[:-1]).model_fields)
        nearest = difflib.get_close_matches(place[-1], known, n=1)
        hint = f'did you mean "{nearest[0]}"?' if nearest else f"the keys are {', '.join(known)}"
        message = f'unknown key "{key}"; {hint}'
    elif error["type"] == "missing":
        message = f'"{key}" is missing'
    else:
        cause = error["msg"].removeprefix("Value error, ").replace("Input should", "it must")
        if error["type"] in ("model_type", "dict_type"):
            cause = "it must hold keys and values"
        message = f"{key}: {cause}" if key else cause
    return f"{path}:{line}: {message}" if line else f"{path}: {message}"
