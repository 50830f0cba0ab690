"""Each route of the API has an MCP tool, or a reason to have none."""

import asyncio
import json
import re

from drf_spectacular.generators import SchemaGenerator

from simweb.mcp.replies import LONGEST_REPLY, reply
from simweb.mcp.server import build

UNITS = "runs/*/tasks/*/units/"
TOOLS = {
    "POST runs/": "submit",
    "POST validate/": "validate",
    "POST estimate/": "estimate",
    "GET runs/": "list",
    "GET runs/*/": "status",
    "PATCH runs/*/": "annotate",
    "GET runs/*/wait/": "wait",
    "GET runs/*/rounds/": "rounds",
    "GET runs/*/why/": "why",
    "GET runs/*/workflow/": "workflow",
    "POST runs/*/cancel/": "cancel",
    "POST runs/*/retry/": "retry",
    "POST runs/*/rerun/": "rerun",
    f"GET {UNITS}": "units",
    f"GET {UNITS}*/": "units",
    f"GET {UNITS}*/log/": "logs",
    f"POST {UNITS}*/cancel/": "cancel_unit",
    f"GET {UNITS}*/replay/": "replay",
    f"GET {UNITS}*/arrays/": "arrays",
    f"GET {UNITS}*/outputs/": "outputs",
    f"GET {UNITS}*/outputs/*": "outputs",
    "GET runs/*/tasks/*/outputs/": "outputs",
    "GET runs/*/tasks/*/points/": "points",
    "GET compare/": "compare",
    "GET compare/units/": "compare_units",
    "GET diff/": "diff",
    "POST bisections/": "bisect",
    "GET bisections/": "bisections",
    "GET bisections/*/": "bisection",
    "GET bisections/*/patch/": "bisection",
    "POST bisections/*/cancel/": "cancel_bisection",
    "POST bisections/*/rerun/": "run_without_cause",
    "GET hosts/": "hosts",
    "GET licences/": "hosts",
    "GET me/": "hosts",
    "GET secrets/": "secrets",
    "GET events/": "events",
}
# A pattern for the routes, and why they have no tool.
WITHOUT_A_TOOL = {
    r"\w+ (blobs|snapshots)/.*": "submit uploads what it needs, and diff reads code",
    r"\w+ host/.*": "only workers call these",
    r"DELETE runs/\*/": "it can't be undone, so it is left to people",
    r"POST hosts/\*/(drain|resume)/|POST cleanup/|GET usage/": "running the server is an admin's job",
    r"(PUT|DELETE) secrets/\*/": "a value must not pass through a model's context, and can't be had back",
    r"\w+ open-files/.*": "they serve a person's browser, and an agent edits files itself",
    r"GET queue/": "why tells an agent where its own run stands",
    r"GET .*/(progress|curves)/": "it feeds plots; logs and status say how a run is doing",
    r"GET schema/": "the tools describe themselves",
}


def test_each_route_has_a_tool_or_a_reason():
    paths = SchemaGenerator().get_schema(public=True)["paths"]
    routes = {
        f"{method.upper()} {re.sub(r'{.*?}', '*', path.removeprefix('/api/v1/'))}"
        for path, methods in paths.items()
        for method in methods
    }
    assert set(TOOLS) <= routes
    assert set(TOOLS.values()) <= {tool.name for tool in asyncio.run(build().list_tools())}
    unexplained = [r for r in routes - set(TOOLS) if not any(re.fullmatch(p, r) for p in WITHOUT_A_TOOL)]
    assert sorted(unexplained) == []


def test_a_huge_reply_is_cut_and_says_what_it_left_out():
    summary = {f"key{n}": "é" * 1000 for n in range(2000)}
    text = reply({"units": [{"summary": summary}] * 300, "more": True}).content[0].text
    assert len(text) <= LONGEST_REPLY and json.loads(text)["more"]
    assert all(mark in text for mark in ("more left out", "more keys", "characters left out"))
