"""`simweb submit`, `run`, `validate` and `estimate`."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

from simweb.cli.connection import add_labels, add_params, connect, labels, pairs
from simweb.cli.printing import assignments, cell, note, print_json, print_table, size, span
from simweb.cli.starting import add_id, add_waiting, after_starting, check_id
from simweb.cli.status import print_hosts, print_notes
from simweb.client.errors import Invalid, Unreachable
from simweb.client.records import Document
from simweb.client.submission import DEFAULT_SOURCE, Workflow, check_locally, draft

RESOURCES = {
    "cpus": "N",
    "memory": "SIZE",
    "gpus": "N",
    "vram": "SIZE",
    "scratch": "SIZE",
    "time": "TIME",
    "idle_time": "TIME",
    "nodes": "N",
    "profile": "NAME",
}


def configure_validate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    _add_inputs(parser)
    parser.add_argument("--offline", action="store_true", help="check here, without asking a server")


def configure_estimate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    _add_submission(parser)
    parser.set_defaults(dry_run=True, id=False)


def configure_submit(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE")
    _add_submission(parser)
    _add_starting(parser)


def configure_run(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    parser.epilog = "Example: simweb run --sweep mu=1,2 --follow -- python3 solve.py --mu '{{ mu }}'"
    add("--sweep", action="append", default=[], metavar="NAME=A,B", help="repeat it for a grid")
    add("--count", metavar="N", help="replicates of each point")
    add("--name", help="the run's name; by default, the program's")
    for name, metavar in RESOURCES.items():
        add(f"--{name.replace('_', '-')}", metavar=metavar)
    add("--licence", action="append", default=[], metavar="POOL=SEATS", help="seats for each unit")
    add("--host", metavar="NAME", help="run only there")
    add("--tag", action="append", default=[], metavar="T", help="run only on hosts with this tag")
    add("--env", action="append", default=[], metavar="NAME=VALUE")
    add("--secret", action="append", default=[], metavar="NAME", help="one of yours, to give as a variable")
    add("--output", action="append", default=[], metavar="GLOB", help="files to keep, beside $SIMWEB_OUT")
    add("--include", action="append", default=[], metavar="GLOB", help="git-ignored files to send anyway")
    add("--retries", metavar="N")
    _add_submission(parser)
    _add_starting(parser)
    add("command", nargs=argparse.REMAINDER, metavar="-- COMMAND")


def run_submit(args: argparse.Namespace) -> int:
    return _submit(args.file, pairs(args.param, "-p"), args)


run_estimate = run_submit


def run_run(args: argparse.Namespace) -> int:
    command = args.command[1:] if args.command[:1] == ["--"] else args.command
    if not command:
        raise Invalid("Give the command after --, as in: simweb run -- python3 solve.py")
    grid = {name: values.split(",") for name, values in pairs(args.sweep, "--sweep").items()}
    task = _filled(
        id="main",
        run=command,
        sweep=_filled(grid=grid, count=args.count),
        resources=_filled(
            **{name: getattr(args, name) for name in RESOURCES}, licences=pairs(args.licence, "--licence")
        ),
        requires=_filled(host=args.host, tags=args.tag),
        env=pairs(args.env, "--env"),
        secrets=args.secret,
        outputs=args.output,
        retries=args.retries,
    )
    name = args.name or _name(command)
    workflow = _filled(name=name, params=pairs(args.param, "-p"), include=args.include, tasks=[task])
    try:
        return _submit(workflow, {}, args)
    except Invalid as error:
        # The user never saw the workflow that was written for them, so its lines mean nothing.
        messages = [problem["message"] for problem in error.errors] or [error.detail]
        raise Invalid(
            "\n".join(messages), [{"message": text, "file": "", "line": None} for text in messages]
        ) from None


def run_validate(args: argparse.Namespace) -> int:
    params = pairs(args.param, "-p")
    sources = chosen_sources(args)
    answer = None
    if not args.offline:
        try:
            answer = connect(patience=0).validate(args.file, params, sources=sources)
        except Unreachable:
            note("No server answers, so this is checked here, without its profiles, plugins and limits.")
    answer = answer or check_locally(draft(args.file, sources), params)
    if args.json:
        print_json(answer)
    else:
        print(f"{args.file} is valid.\n")
        rows = [(task["id"], _units(task), ", ".join(task["depends_on"])) for task in answer["tasks"]]
        print_table(["task", "units", "after"], rows)
        print_notes(answer)
    return 0


def _add_inputs(parser: argparse.ArgumentParser) -> None:
    add_params(parser)
    add_sources(parser)


def add_sources(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument(
        "--source",
        action="append",
        default=[],
        metavar="[NAME=]DIR",
        help="snapshot this folder instead; with a name, as well",
    )
    choice.add_argument(
        "--no-source", action="store_true", help="send no files; units start in an empty folder"
    )


def _add_submission(parser: argparse.ArgumentParser) -> None:
    _add_inputs(parser)
    add_labels(parser)
    parser.add_argument("--reserve", metavar="HOST", help="have this host to itself")


def _add_starting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="only show where it would run")
    add_waiting(parser)
    add_id(parser)


def _submit(workflow: Workflow, params: dict[str, str], args: argparse.Namespace) -> int:
    check_id(args)
    client = connect()
    fields = {
        name: value for name, value in (labels(args) | {"reserve": args.reserve}).items() if value is not None
    }
    body = client.prepare(workflow, params, chosen_sources(args)) | fields
    _note_omissions(body, args)
    if not args.dry_run:
        return after_starting(client, client.create("runs/", body), args, "Submitted")
    estimate = client.transport.send("POST", "estimate/", body)
    if args.json:
        print_json(estimate)
    else:
        _print_estimate(estimate)
        print_notes(estimate)
    return 0


def chosen_sources(args: argparse.Namespace) -> dict[str, str] | None:
    if args.no_source:
        return {}
    named = [item if re.match(r"[\w-]+=", item) else f"{DEFAULT_SOURCE}={item}" for item in args.source]
    return pairs(named, "--source") or None


def _note_omissions(body: Document, args: argparse.Namespace) -> None:
    if not body["sources"] and not args.no_source:
        note("No files are sent from a folder as general as this one. To send them: --source .")
    for source in body["sources"]:
        if secrets := [entry["path"] for entry in source["left_out"] if entry["reason"] == "secret"]:
            names = ", ".join(secrets[:5])
            if len(secrets) > 5:
                names += " and more"
            note(f"Left out of the snapshot, as it may hold secrets: {cell(names)}")


def _print_estimate(estimate: Document) -> None:
    time = "no estimate of its time"
    if estimate["seconds"] is not None:
        time = f"about {span(estimate['seconds'])}"
    print(f"{cell(estimate['name'])}: priority {estimate['priority']}, {time}. Nothing was submitted.")
    for task in estimate["tasks"]:
        line = f"{task['id']}: units={_units(task)} {assignments(_readable(task['resources']))}"
        if task["learned"]:
            line += " (learned from earlier runs)"
        if task["unit_seconds"] is not None:
            line += f"; {span(task['unit_seconds'])} a unit"
        print(f"\n{line}")
        _print_reuse(task)
        if not task.get("reused") or task["not_reused"]:
            print_hosts(task["hosts"])


def _print_reuse(task: Document) -> None:
    reused = task.get("reused", 0)  # an older server doesn't tell
    if reused is None:
        print("  what is reused can't be told until its units are known")
    elif reused:
        print(f"  {reused:,} reused")
    for group in task.get("not_reused", ()):
        print(f"  {group['units']:,} to compute: {cell(group['reason'])}")


def _readable(resources: Document) -> Document:
    """With sizes and times in their units, and without what goes without saying."""
    shown = {}
    for name, value in resources.items():
        if not value or (name == "nodes" and value == 1):
            continue
        if name in ("memory", "vram", "scratch"):
            shown[name] = size(value)
        elif name == "licences":
            shown |= {f"licences.{pool}": seats for pool, seats in value.items()}
        elif "time" in name:
            shown[name] = span(value)
        else:
            shown[name] = value
    return shown


def _units(task: Document) -> str:
    return "unknown" if task["units"] is None else f"{task['units']:,}"


def _name(command: list[str]) -> str:
    """The script's name where an interpreter is given one, else the program's."""
    script = [word for word in command[1:2] if os.path.isfile(word)]
    return os.path.basename((script or command)[0])[:100]


def _filled(**fields: Any) -> Document:
    return {name: value for name, value in fields.items() if value}
