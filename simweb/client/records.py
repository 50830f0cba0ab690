"""The API's objects, as the client gives them: plain dicts. Later servers may add keys.

tests/server/test_reply_fields.py holds these to the server's replies and to its schema.
"""

from collections.abc import Mapping
from typing import Any, TypedDict
from urllib.parse import quote

from runs.core import aliases
from simweb.client.errors import Invalid

FINAL = frozenset({"succeeded", "failed", "cancelled", "skipped", "stopped"})

Document = dict[str, Any]


class Task(TypedDict):
    id: str
    state: str
    message: str
    warning: str
    swept: bool
    depends_on: list[str]
    total: int | None
    counts: dict[str, int]
    reused_from: list[dict[str, int]]
    not_reused: list[Document]
    from_run: Document | None
    summary: Document | None
    stats: dict[str, Document] | None
    waiting_for: list[str]
    eta_seconds: float | None
    started_at: str | None
    ended_at: str | None


class Run(TypedDict):
    id: int
    url: str
    name: str
    state: str
    message: str
    group: str | None
    project: str | None
    owner: str
    agent: str | None
    priority: int
    params: dict[str, str]
    sources: list[Document]
    directory: str
    notes: list[Document]
    tasks: list[Task]
    note: str
    tags: list[str]
    starred: bool
    alias: str | None
    rerun_of: int | None
    bisection: int | None
    round: int | None
    loop: int | None
    built_on: list[Document]
    used_by: list[Document]
    submitted_at: str
    started_at: str | None
    ended_at: str | None
    eta_seconds: float | None


class Unit(TypedDict):
    index: int
    replicate: int
    params: dict[str, str]
    point: dict[str, str]
    derived: dict[str, str]
    state: str
    stop_reason: str
    summary: Document | None
    attempt: int | None
    attempts: list[Document]


RunOrId = int | str | Mapping[str, Any]  # a text is a number, or @NAME


class BadRun(Invalid, ValueError):
    """Neither a number nor a name."""


def run_id(run: RunOrId) -> int | str:
    """As it stands in an address."""
    if isinstance(run, Mapping):
        return int(run["id"])
    if isinstance(run, str) and aliases.is_reference(run):
        return run
    try:
        return int(run)
    except ValueError:
        raise BadRun(f'"{run}" is not a run\'s number, or @NAME.') from None


def task_path(run: RunOrId, task: str) -> str:
    return f"runs/{run_id(run)}/tasks/{quote(task, safe='')}/"


BisectionOrId = int | Mapping[str, Any]


def bisection_path(bisection: BisectionOrId) -> str:
    number = bisection["id"] if isinstance(bisection, Mapping) else bisection
    if number is None:
        raise Invalid("A dry run starts no bisection.")
    return f"bisections/{int(number)}/"


def units_ended(task: Task) -> int:
    return sum(count for state, count in task["counts"].items() if state in FINAL)
