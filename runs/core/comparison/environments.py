"""What units ran on, as flat text, and how that differs between two runs."""

import json
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from runs.core.summaries import leaves

HARDWARE = ("host", "cpu", "gpus")
Facts = dict[str, str]


def flatten(facts: Mapping[str, Any]) -> Facts:
    """An executable counts by its name and content, not by where a host keeps it."""
    flat = dict(leaves({key: value for key, value in facts.items() if key != "executable"}))
    if isinstance(program := facts.get("executable"), dict):
        flat[f"executable.{posixpath.basename(str(program.get('path')))}"] = program.get("sha256")
    return {key: _text(value) for key, value in flat.items() if value}


def _text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_text, value))
    return value if isinstance(value, str) else json.dumps(value)


def merge(many: Iterable[Facts]) -> Facts:
    """Where units ran on several things, all are named."""
    found: dict[str, set[str]] = {}
    for facts in many:
        for key, value in facts.items():
            found.setdefault(key, set()).add(value)
    return {key: ", ".join(sorted(texts)) for key, texts in found.items()}


@dataclass
class Change:
    key: str
    baseline: str | None
    other: str | None
    tasks: list[str]

    @property
    def is_hardware(self) -> bool:
        return self.key in HARDWARE


def changes(baseline: Mapping[str, Facts], other: Mapping[str, Facts]) -> list[Change]:
    """Task by task, over the tasks that ran in both. Those with the same change share one."""
    found: dict[tuple[str, str | None, str | None], list[str]] = {}
    for task, before in baseline.items():
        after = other.get(task, before)
        for key in before | after:
            if before.get(key) != after.get(key):
                found.setdefault((key, before.get(key), after.get(key)), []).append(task)
    return [Change(*change, tasks) for change, tasks in found.items()]
