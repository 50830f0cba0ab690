"""The tools on the official SDK's server."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.types import CallToolResult, ToolAnnotations

from simweb.client.errors import Invalid, SimwebError
from simweb.client.records import Document
from simweb.mcp import replies
from simweb.mcp.tools import Tools
from workers.protocol import RELEASE

INSTRUCTIONS = """\
simweb runs simulation workflows on a lab's machines, and keeps each run's code, logs and results.
The usual loop: submit, wait, then units or compare. If a run fails or stays queued, call why.
If a result moved or a run broke, and many things changed, bisect finds which one did it.
A workflow is YAML:

params: {dt: 1e-3}
tasks:
  - id: simulate
    sweep: {grid: {mu: [1, 2]}}
    run: python3 simulate.py {{ mu }} {{ dt }}

A program keeps files by writing them to $SIMWEB_OUT; summary.json there holds its results.
Or a task takes them from its log, with results: {e: {column: Energy, take: mean}} or {pattern: 'e=(.+)'}.
Prefer one sweep to many runs, give related runs a group, and estimate before anything large."""

READING = (
    "arrays",
    "secrets",
    *("validate", "estimate", "wait", "status", "why", "list", "logs", "units"),
    *("points", "rounds", "bisection", "bisections"),
    *("compare", "compare_units", "diff", "workflow", "workflow_schema", "hosts", "events"),
)
ADDING = ("submit", "replay", "retry", "rerun", "bisect", "run_without_cause")
OVERWRITING = ("cancel", "cancel_unit", "cancel_bisection", "annotate", "outputs")


def build() -> MCPServer:
    server = MCPServer("simweb", instructions=INSTRUCTIONS, version=RELEASE, log_level="WARNING")
    tools = Tools()
    for name in (*READING, *ADDING, *OVERWRITING):
        hints = ToolAnnotations(read_only_hint=name in READING, destructive_hint=name in OVERWRITING)
        method = getattr(tools, "list_runs" if name == "list" else name)
        server.add_tool(_answering(method), name, annotations=hints, structured_output=False)
    return server


def _answering(method: Callable[..., Document]) -> Callable[..., CallToolResult]:
    @functools.wraps(method)
    def tool(**arguments: Any) -> CallToolResult:
        try:
            return replies.reply(method(**arguments))
        except SimwebError as error:
            return replies.failure(error)
        except OSError as error:
            return replies.failure(Invalid(str(error)))

    signature = inspect.signature(method).replace(return_annotation=CallToolResult)
    tool.__signature__ = signature  # type: ignore[attr-defined]
    return tool
