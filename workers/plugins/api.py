"""What a plugin's author subclasses. Import these from `simweb.plugins`."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict


class Settings(BaseModel):
    """A task type's `settings`. An unknown one is an error."""

    model_config = ConfigDict(extra="forbid")


@dataclass(frozen=True)
class Context:
    """The unit that is running. The working directory is its private copy of the snapshot."""

    inputs: Mapping[str, Path]
    out: Path  # the folders named in the type's `outputs` are already there
    params: Mapping[str, str]
    data: Mapping[str, Path]
    seed: int
    checkpoint: Path
    progress: Path


@dataclass(frozen=True)
class Part:
    """One computed unit, as `merge` gets it."""

    number: int
    folder: Path  # absent if it wrote nothing
    summary: Mapping[str, Any]


class TaskType(ABC):  # noqa: B024
    """The docstring is its description. Subclass `CommandType` or `ParallelType`."""

    Settings: ClassVar[type[BaseModel]] = Settings
    inputs: ClassVar[Sequence[str]] = ()  # the names that a task's `inputs` must give
    outputs: ClassVar[Sequence[str]] = ()  # the folders that it writes in `Context.out`
    resources: ClassVar[Mapping[str, Any]] = {}  # defaults, written as in a workflow


class CommandType(TaskType):
    @abstractmethod
    def command(self, settings: Any, context: Context) -> Sequence[object]:
        """The command to run, a word an item. It may first write files, such as an input deck."""


class ParallelType(TaskType):
    """Work that splits into units, which may run on different hosts."""

    @abstractmethod
    def count(self, settings: Any, context: Context) -> int:
        """How many units there are."""

    @abstractmethod
    def compute(self, settings: Any, context: Context, part: int) -> Mapping[str, Any] | None:
        """Do one, numbered from 0, and return its summary."""

    @abstractmethod
    def merge(self, settings: Any, context: Context, parts: Sequence[Part]) -> Mapping[str, Any] | None:
        """Join them, given in order, and return the task's summary."""
