"""Replies that fit an agent's context: short, bounded, and saying what to do next."""

import json
from collections.abc import Mapping
from typing import Any

from mcp.types import CallToolResult, TextContent

from simweb.client.errors import Invalid, NotFound, SimwebError, Unreachable
from simweb.client.records import Document

LONGEST_REPLY = 24_000

_RUN_KEYS = ("alias", "id", "url", "name", "state", "message", "group", "priority", "params", "eta_seconds")
_LINEAGE_KEYS = ("built_on", "used_by", "loop", "round")
_REUSE_KEYS = ("from_run", "not_reused")
_TASK_KEYS = ("id", "state", "message", "warning", "counts", "reused_from", "summary", "stats", "waiting_for")
_SOURCE_KEYS = ("name", "commit", "branch", "changed_files", "submodules")
_AFTER_A_RUN = {
    "queued": "Call wait, or why to see what it is waiting for.",
    "running": "Call wait.",
    "failed": (
        "Call why for the cause. Then mend the files and submit again, or rerun with other params. "
        "With reuse, what succeeded here is not computed again."
    ),
}


def reply(document: Document, is_error: bool = False) -> CallToolResult:
    """Lists and texts are cut shorter and shorter until the whole fits."""
    items = 200
    characters = 16_000
    while True:
        short = _cut(document, items, characters)
        text = json.dumps(short)
        if len(text) <= LONGEST_REPLY:
            break
        items = items * 2 // 3
        characters = max(characters * 2 // 3, 80)
    return CallToolResult(
        content=[TextContent(type="text", text=text)], structured_content=short, is_error=is_error
    )


def failure(error: SimwebError) -> CallToolResult:
    if isinstance(error, Invalid):
        advice = "Mend what is listed, and call again. workflow_schema describes workflow files."
    elif isinstance(error, NotFound):
        advice = "Check the names: list shows runs, status a run's tasks, and outputs a unit's files."
    elif isinstance(error, Unreachable):
        advice = "Try again in a minute. If it stays so, tell your person; submitted runs are not lost."
    elif error.status in (0, 401, 403):
        advice = "Calling again won't help. Tell your person what the error says."
    else:
        advice = "Call status to see where things stand before you try again."
    return reply({"error": error.detail, "problems": error.errors, "next": advice}, is_error=True)


def brief_run(run: Mapping[str, Any]) -> Document:
    brief = picked(run, *_RUN_KEYS, *_LINEAGE_KEYS)
    if run["tasks"]:
        brief["tasks"] = [picked(task, *_TASK_KEYS, *_REUSE_KEYS) for task in run["tasks"]]
    if run["sources"]:
        brief["sources"] = [picked(source, *_SOURCE_KEYS) for source in run["sources"]]
    if run.get("notes"):
        brief["notes"] = [picked(note, "kind", "message", "file", "line") for note in run["notes"]]
    if advice := _AFTER_A_RUN.get(run["state"]):
        brief["next"] = advice
    return brief


def picked(document: Mapping[str, Any], *keys: str) -> Document:
    """These keys, where they say something."""
    return {key: document[key] for key in keys if document.get(key) not in (None, "", [], {})}


def _cut(value: Any, items: int, characters: int, top: bool = True) -> Any:
    """Whatever is left out is counted in its place."""
    if isinstance(value, str):
        text = value.encode(errors="replace").decode()
        if len(text) <= characters:
            return text
        half = characters // 2
        return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[-half:]}"
    if isinstance(value, list):
        rest = [f"[{len(value) - items} more left out]"] if len(value) > items else []
        return [_cut(item, items, characters, False) for item in value[:items]] + rest
    if isinstance(value, dict):
        most = len(value) if top else items and max(items, 12)
        kept = {key[:200]: _cut(item, items, characters, False) for key, item in list(value.items())[:most]}
        return kept | ({"[left out]": f"{len(value) - most} more keys"} if len(value) > most else {})
    return value


def brief_bisection(bisection: Document) -> Document:
    brief = picked(
        bisection, "id", "url", "state", "message", "keys", "followed", "causes", "caveats", "trials"
    )
    brief["changes"] = len(bisection["changes"])
    if bisection["state"] != "succeeded":
        brief["suspects"] = [bisection["changes"][position]["label"] for position in bisection["suspects"]]
    if bisection["state"] in ("queued", "running"):
        brief |= picked(bisection, "expected_trials", "expected_seconds")
        if bisection["id"]:
            brief["next"] = "Call bisection with this id, to wait for the answer."
    return brief
