"""`simweb logs`, `units` and `outputs`."""

import argparse
import sys
import time
from collections.abc import Iterable, Iterator
from typing import BinaryIO, NamedTuple

from runs.core.wording import counted
from simweb.cli.connection import WAITING_PATIENCE, add_run, connect, count
from simweb.cli.printing import cell, duration, note, print_csv, print_json, print_table, shortened, size
from simweb.client.api import Client
from simweb.client.errors import Invalid
from simweb.client.frames import point_records, unit_records
from simweb.client.logs import LONGEST_PAUSE, Log, current_task
from simweb.client.records import FINAL, Run, Task


class UnitLog(NamedTuple):
    task: Task
    unit: int
    pieces: Iterator[bytes]


def configure_logs(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("task", nargs="?", metavar="TASK", help="by default, every task in turn")
    parser.add_argument("--unit", type=count, metavar="I", help="by default, every unit in turn")
    parser.add_argument("--attempt", type=count, metavar="A", help="an earlier attempt, counted from 0")
    parser.add_argument("-f", "--follow", action="store_true", help="go on printing until they have ended")


def configure_units(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("task", metavar="TASK")
    parser.add_argument("--state", help="only units in this state")
    parser.add_argument("--csv", action="store_true", help="print CSV, with every value in full")
    parser.add_argument(
        "--by-point", action="store_true", help="for each point and result: n, mean, sd and a 95%% interval"
    )


def configure_outputs(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("task", metavar="TASK")
    parser.add_argument("--unit", type=count, metavar="I", help="one unit of a sweep")
    parser.add_argument("--to", metavar="DIR", help="download into this folder; without it, only list")


def run_logs(args: argparse.Namespace) -> int:
    client = connect(WAITING_PATIENCE if args.follow else 1)
    run = client.status(args.run)
    tasks = [current_task(client.transport, run, args.task)] if args.task else run["tasks"]
    if args.unit is not None and not args.task:
        tasks = [task for task in tasks if task["swept"]] or tasks
    logs = _logs(client, run, tasks, args.unit, args.attempt, args.follow)
    if args.json:
        texts = [
            {"task": task["id"], "index": index, "text": b"".join(pieces).decode(errors="replace")}
            for task, index, pieces in logs
        ]
        print_json({"results": texts, "next": None})
    else:
        _write(logs, sys.stdout.buffer, headed=len(tasks) > 1 or (tasks[0]["swept"] and args.unit is None))
    return 0


def follow_run(client: Client, run: Run, aside: bool) -> None:
    """Of a loop, round after round."""
    current: Run | None = run
    while current:
        if current.get("loop"):
            note(f"Round {current['round']} is run {current['id']}.")
        logs = _logs(client, current, current["tasks"], None, None, follow=True)
        headed = len(current["tasks"]) > 1 or current["tasks"][0]["swept"]
        _write(logs, (sys.stderr if aside else sys.stdout).buffer, headed)
        current = _round_after(client, current) if current.get("loop") else None


def _round_after(client: Client, run: Run) -> Run | None:
    run = client.status(run)
    while run["state"] not in FINAL:  # its tasks have ended, and it is about to be judged
        time.sleep(LONGEST_PAUSE / 5)
        run = client.status(run)
    later = (client.status(link["run"]) for link in run["used_by"] if link["kind"] == "round")
    return next((one for one in later if one["loop"] == run["loop"]), None)


def brief(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return shortened(cell(value), 40)


def _print_points(args: argparse.Namespace) -> None:
    if args.state:
        raise Invalid("--by-point counts the units that succeeded; leave out --state.")
    points = connect().points(args.run, args.task)
    columns, records = point_records(points)
    rows = [[record.get(name) for name in columns] for record in records]
    if args.json:
        print_json({"results": points, "next": None})
    elif args.csv:
        print_csv([columns, *rows])
    else:
        headings = [*columns[:-2], "95% from", "to"]
        print_table(headings, [[brief(value) for value in row] for row in rows], "No units.")


def run_units(args: argparse.Namespace) -> int:
    if args.by_point:
        _print_points(args)
        return 0
    units = connect().units(args.run, args.task, state=args.state)
    if args.json:
        print_json({"results": units, "next": None})
        return 0
    columns, records = unit_records(units)
    if args.csv:
        print_csv([columns, *(map(record.get, columns) for record in records)])
        return 0
    swept = {f"params.{name}" for unit in units for name in unit["point"] | unit.get("derived", {})}
    shown = [name for name in columns if name in swept or not name.startswith("params.")]
    if not any(unit["replicate"] for unit in units):
        shown.remove("replicate")
    rows = []
    for unit, record in zip(units, records, strict=True):
        last = unit["attempts"][-1] if unit["attempts"] else {}
        took = f"reused from run {last['cached_from']}" if last.get("cached_from") else duration(last)
        rows.append([*(shortened(cell(record.get(name)), 40) for name in shown), last.get("host"), took])
    print_table([*shown, "host", "time"], rows, "No units.")
    for unit in [unit for unit in units if unit.get("stop_reason")][:20]:
        print(f"Unit {unit['index']} was stopped: {cell(unit['stop_reason'])}")
    return 0


def run_outputs(args: argparse.Namespace) -> int:
    client = connect()
    if args.to:
        _download_outputs(client, args)
        return 0
    if args.unit is None and current_task(client.transport, args.run, args.task)["swept"]:
        indexes = [unit["index"] for unit in client.units(args.run, args.task) if unit["attempts"]]
        files = [{"unit": i, **file} for i in indexes for file in client.outputs(args.run, args.task, i)]
    else:
        files = client.outputs(args.run, args.task, args.unit or 0)
    if args.json:
        print_json({"results": files, "next": None})
        return 0
    rows = [(f.get("unit"), f["path"], size(f.get("size")), f.get("link"), f.get("kept_on")) for f in files]
    print_table(["unit", "path", "size", "link to", "kept on"], rows, "No outputs.")
    if files and sys.stderr.isatty():
        note("Download them with --to DIR.")
    return 0


def _download_outputs(client: Client, args: argparse.Namespace) -> None:
    written = client.download(args.run, args.task, args.to, args.unit)
    if args.json:
        print_json({"results": [{"path": str(path)} for path in written], "next": None})
    else:
        print(f"Wrote {counted(len(written), 'file')} to {args.to}")
    task = current_task(client.transport, args.run, args.task)
    if task["swept"] and args.unit is None and (stopped := task["counts"].get("stopped")):
        note(f"That leaves out {counted(stopped, 'stopped unit')}. Fetch one's files with --unit I.")
    tasks = client.workflow(args.run)["resolved"]["tasks"]
    if any(spec["id"] == args.task and spec["work"]["keep"] == "host" for spec in tasks):
        note(f"{args.task} has `keep: host`, so its other files stayed there. Leave out --to to list them.")


def _logs(
    client: Client, run: Run, tasks: list[Task], unit: int | None, attempt: int | None, follow: bool
) -> Iterator[UnitLog]:
    """One unit after another, so that their lines never mix."""
    for task in tasks:
        if unit is not None:
            indexes: Iterable[int] = [unit]
        elif follow:
            indexes = range(_total(client, run, task))
        else:
            indexes = [entry["index"] for entry in client.units(run, task["id"]) if entry["attempts"]]
        for index in indexes:
            log = Log(client.transport, run, task["id"], index)
            if follow:
                yield UnitLog(task, index, log.follow(attempt))
            else:
                yield UnitLog(task, index, log.read(attempt=attempt))


def _total(client: Client, run: Run, task: Task) -> int:
    """How many units the task has. Waits until its sweep has been expanded."""
    while not (task["total"] is not None and task["counts"]) and task["state"] not in FINAL:
        time.sleep(LONGEST_PAUSE / 5)
        task = current_task(client.transport, run, task["id"])
    if not task["counts"]:
        return 0
    return task["total"] or 0


def _write(logs: Iterable[UnitLog], out: BinaryIO, headed: bool) -> None:
    is_at_line_start = True
    for log in logs:
        # The heading waits for the first piece, so that an empty log gets none.
        needs_heading = headed
        for piece in filter(None, log.pieces):
            if needs_heading:
                if not is_at_line_start:
                    out.write(b"\n")
                out.write(_heading(log).encode())
                needs_heading = False
            out.write(piece)
            out.flush()
            is_at_line_start = piece.endswith(b"\n")


def _heading(log: UnitLog) -> str:
    name = log.task["id"]
    if log.task["swept"]:
        name += f", unit {log.unit}"
    return f"==> {name} <==\n"
