from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from runs.core import yaml_tree
from runs.core.derivation import Derivation
from runs.core.spec import FromRun
from workers.protocol.capabilities import TaskType


@dataclass(frozen=True)
class EarlierTask:
    """What `from_run` names."""

    place: FromRun
    is_swept: bool | None = None  # None where no server is asked
    keep: Literal["server", "host"] = "server"
    examples: list[dict[str, str]] = field(default_factory=list)  # its first points
    derivation: Derivation | None = None
    without_result: int = 0  # units, whose failure it tolerated


@dataclass(frozen=True)
class Context:
    """What a workflow is checked against. Paths are from the root of the first source."""

    sources: tuple[str, ...] = ()
    directory: str = ""
    folder: str = ""  # where the first source lies on the submitter's machine
    has_times: bool = True  # whether its files' times were recorded
    files: Collection[str] | None = None  # None checks no files
    read: Callable[[str], bytes] | None = None
    left_out: Mapping[str, str] = field(default_factory=dict)  # path to reason; a folder's ends in /
    profiles: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    default_resources: Mapping[str, str] = field(default_factory=dict)
    task_types: Mapping[str, TaskType] = field(default_factory=dict)
    earlier_task: Callable[[str, str], EarlierTask] | None = None  # from a run as named, and a task's id
    round: int = 0  # if the workflow has `repeat`
    max_bytes: int = yaml_tree.MAX_BYTES
    max_depth: int = yaml_tree.MAX_DEPTH
    max_nodes: int = yaml_tree.MAX_NODES
    max_tasks: int = 1000
    max_units: int = 10_000_000
