"""`simweb list`, `events`, `hosts`, `licences` and `queue`."""

import argparse
from collections.abc import Mapping
from typing import Any

from simweb.cli.connection import connect, count, run_number
from simweb.cli.printing import assignments, duration, moment, note, print_json, print_table, size

FILTERS = ("state", "group", "project", "owner", "agent", "tag", "search")
LARGEST_PAGE = 1000


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--limit", type=count, default=100, metavar="N", help="0 lists all (%(default)s)"
    )


def configure_list(parser: argparse.ArgumentParser) -> None:
    configure(parser)
    for name in FILTERS:
        parser.add_argument(f"--{name}", help="several with commas" if name == "state" else None)
    parser.add_argument("--starred", action="store_const", const=True)


def configure_events(parser: argparse.ArgumentParser) -> None:
    configure(parser)
    parser.add_argument("run", type=run_number, nargs="?", metavar="RUN")


def run_list(args: argparse.Namespace) -> int:
    runs = _fetch(args, "runs/", **{name: getattr(args, name) for name in (*FILTERS, "starred")})
    rows = (
        (
            *(run["id"], _name(run), run["state"], run["agent"] or run["owner"], run["group"]),
            *(moment(run["submitted_at"]), duration(run), assignments(run["params"], 4)),
        )
        for run in runs
    )
    return _show(
        args, ["run", "name", "state", "by", "group", "submitted", "time", "params"], rows, "No runs."
    )


def _name(run: Mapping[str, Any]) -> str:
    return f"{run['name']} @{run['alias']}" if run.get("alias") else run["name"]


def run_events(args: argparse.Namespace) -> int:
    keys = ["kind", "actor", "run", "task", "host", "message"]
    events = reversed(_fetch(args, "events/", run=args.run))
    rows = ((moment(event["at"]), *(event[key] for key in keys)) for event in events)
    return _show(args, ["at", *keys], rows, "No events.")


def run_queue(args: argparse.Namespace) -> int:
    keys = ["run", "name", "task", "owner", "agent", "priority", "queued", "next_priority"]
    return _show(
        args, keys, ([task.get(key) for key in keys] for task in _fetch(args, "queue/")), "Nothing waits."
    )


def run_hosts(args: argparse.Namespace) -> int:
    headers = ["host", "state", "cpus", "memory", "gpus", "tags", ""]
    return _show(
        args, headers, map(_host_row, _fetch(args, "hosts/")), "No hosts. Add one with simweb worker."
    )


def run_licences(args: argparse.Namespace) -> int:
    rows = (
        (pool["name"], f"{pool['in_use']} of {pool['seats']}", "; ".join(map(_holder, pool["holders"])))
        for pool in _fetch(args, "licences/")
    )
    empty = "No licence pools. An admin makes one with simweb admin licence set."
    return _show(args, ["licence", "in use", "held by"], rows, empty)


def _holder(holder: Mapping[str, Any]) -> str:
    text = f"run {holder['run']} {holder['task']} on {holder['host']}: {holder['seats']}"
    if holder["kept_until"]:
        text += f" (lost; kept until {moment(holder['kept_until'])})"
    return text


def _fetch(args: argparse.Namespace, path: str, **query: Any) -> list[Any]:
    server = connect().transport
    if 0 < args.limit <= LARGEST_PAGE:
        page = server.get(path, limit=args.limit, **query)
    else:
        page = {"results": list(server.pages(path, args.limit or None, **query)), "next": None}
    if args.json:
        print_json(page)
    elif page["next"]:
        note(f"There are more than these {args.limit}; --limit 0 lists all.")
    return page["results"]


def _show(args: argparse.Namespace, headers: list[str], rows: Any, empty: str) -> int:
    if not args.json:
        print_table(headers, rows, empty)
    return 0


def _host_row(host: Mapping[str, Any]) -> list[object]:
    has = host["capabilities"] or {}
    used = host["in_use"]
    gpus = used["gpus"] if isinstance(used["gpus"], int | float) else len(used["gpus"])
    remarks = [
        "draining" if host["draining"] else "",
        f"reserved by run {host['reserved_by']}" if host["reserved_by"] else "",
        f"last heard {moment(host['last_contact'])}" if host["state"] == "offline" else "",
        host["trouble"],
    ]
    return [
        host["name"],
        host["state"],
        f"{used['cpus']:g} of {has['cpus']:g}" if has.get("cpus") else "",
        f"{size(used['memory']) or 0} of {size(has['memory'])}" if has.get("memory") else "",
        f"{gpus:g} of {len(has['gpus'])}" if has.get("gpus") else "",
        " ".join(has.get("tags", [])),
        "; ".join(filter(None, remarks)),
    ]
