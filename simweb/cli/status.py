"""`simweb status`, `wait` and `why`."""

import argparse
from collections.abc import Mapping
from typing import Any

from runs.core.wording import listed
from simweb.cli.connection import WAITING_PATIENCE, add_run, connect, seconds
from simweb.cli.printing import assignments, cell, duration, note, print_json, print_table, span
from simweb.client.api import Client
from simweb.client.errors import TimedOut
from simweb.client.records import FINAL, Run, RunOrId, Task


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)


def configure_wait(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "--timeout", type=seconds, metavar="S", help="give up after this long, with exit code 4"
    )


def run_status(args: argparse.Namespace) -> int:
    run = connect().status(args.run)
    if args.json:
        print_json(run)
    else:
        print_run(run)
        print_notes(run)
    return exit_code(run)


def run_wait(args: argparse.Namespace) -> int:
    return wait_and_show(connect(WAITING_PATIENCE), args.run, args.timeout, args.json)


def run_why(args: argparse.Namespace) -> int:
    answer = connect().why(args.run)
    if args.json:
        print_json(answer)
        return 0
    print(f"Run {answer['run']}: {answer['state']}. {cell(answer['message'])}".rstrip())
    for task in answer["tasks"]:
        if task["state"] not in FINAL:
            _print_waiting(task)
    print_failures(answer)
    return 0


def _print_waiting(task: Mapping[str, Any]) -> None:
    print(f"\n{task['id']}: {task['state']}")
    for reason in task["waiting_for"]:
        print(f"  {cell(reason)}")
    # A host that those reasons name needs no line of its own.
    words = {word.rstrip(".,") for reason in task["waiting_for"] for word in reason.split()}
    print_hosts([host for host in task["hosts"] if host["name"] not in words])


def wait_and_show(
    client: Client, run: RunOrId, timeout: float | None, as_json: bool, briefly: bool = False
) -> int:
    try:
        ended = client.wait(run, timeout)
    except TimedOut as error:
        note(str(error))
        if as_json:
            print_json(error.run)
        return error.exit_code
    if as_json:
        print_json(ended)
    elif briefly:
        note(f"Run {ended['id']}: {ended['state']}. {cell(ended['message'])}".rstrip())
        _warn(ended)
    else:
        print_run(ended)
        if ended["state"] == "failed":
            print_failures(client.why(ended))
    return exit_code(ended)


def exit_code(run: Run) -> int:
    return int(run["state"] in ("failed", "cancelled"))


def print_run(run: Run) -> None:
    heading = f"Run {run['id']}, {cell(run['name'])}: {run['state']}"
    if took := duration(run):
        heading += f" ({took})"
    print(heading)
    if run["message"]:
        print(f"  {cell(run['message'])}")
    facts = [
        ("page", run["url"]),
        ("by", f"{run['agent']}, for {run['owner']}" if run["agent"] else run["owner"]),
        ("alias", run.get("alias") and f"@{run['alias']}"),
        ("group", run["group"]),
        ("round", run.get("loop") and f"{run['round']}; to see all: simweb rounds {run['id']}"),
        ("params", assignments(run["params"], 20)),
        *((source["name"], _code(source)) for source in run["sources"]),
        ("uses", _kin(run.get("built_on", []))),
        ("used by", _kin(run.get("used_by", []))),
        ("note", run["note"]),
    ]
    for label, value in facts:
        if value:
            print(f"  {label:<7} {cell(value)}")
    print()
    rows = [
        (task["id"], task["state"], _counts(task), duration(task), span(task["eta_seconds"]), _remark(task))
        for task in run["tasks"]
    ]
    print_table(["task", "state", "units", "time", "left", ""], rows)
    for task in run["tasks"]:
        for group in task.get("not_reused", []):
            print(f"Not reused, {group['units']:,} of {task['id']}: {cell(group['reason'])}")
    _warn(run)


def _kin(links: list[dict[str, Any]]) -> str:
    return listed(f"run {link['run']} ({link['kind']})" for link in links)


def _warn(run: Run) -> None:
    for task in run["tasks"]:
        if task["warning"]:
            note(f"Warning from {task['id']}: {cell(task['warning'])}")


def print_notes(answer: Mapping[str, Any]) -> None:
    """Those of a run, a validation or an estimate. An older server gives none."""
    for given in answer.get("notes", ()):
        place = ":".join(str(part) for part in (given["file"], given["line"]) if part)
        parts = ["Note", place, given["message"]]
        note(cell(": ".join(filter(None, parts))))


def print_hosts(hosts: list[Mapping[str, Any]]) -> None:
    for host in hosts:
        print(f"  {cell(host['name'])}: {cell('; '.join(host['reasons'])) or 'fits'}")


def print_failures(answer: Mapping[str, Any]) -> None:
    for failure in answer["failures"]:
        heading = f"{failure['task']}, unit {failure['index']}"
        if failure["count"] > 1:
            heading += f" and {failure['count'] - 1:,} more like it"
        heading += f": {failure['outcome']}"
        if failure["exit_code"] is not None:
            heading += f", exit code {failure['exit_code']}"
        print(f"\n{heading}")
        for line in filter(None, [assignments(failure["params"]), failure["message"]]):
            print(f"  {cell(line)}")
        for line in (failure["log_tail"] or "").splitlines():
            print(f"  | {cell(line.expandtabs())}")


def _code(source: Mapping[str, Any]) -> str:
    if not source.get("commit"):
        return f"snapshot {source['snapshot'][:10]}"
    text = source["commit"][:10]
    if source.get("branch"):
        text += f" on {source['branch']}"
    if changed := source.get("changed_files"):
        text += f", with changes to {', '.join(changed[:3])}"
        if len(changed) > 3:
            text += f" and {len(changed) - 3:,} more"
    return text


def _counts(task: Task) -> str:
    reuses = task.get("reused_from", [])  # a server of 0.1.0 doesn't tell
    if not task["swept"]:
        return ", ".join(f"reused from run {reuse['run']}" for reuse in reuses)
    parts = [f"{number:,} {state}" for state, number in task["counts"].items()]
    parts += [f"{reuse['units']:,} reused from run {reuse['run']}" for reuse in reuses]
    return ", ".join(parts)


def _remark(task: Task) -> str:
    return " ".join(task["waiting_for"][:1]) or task["message"] or assignments(task["summary"], 4)
