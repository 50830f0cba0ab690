"""`simweb cancel`, `retry`, `rerun`, `edit` and `delete`."""

import argparse
import time

from simweb.cli.connection import add_labels, add_params, add_run, connect, count, labels, pairs
from simweb.cli.printing import cell, note, print_json
from simweb.cli.starting import add_id, add_waiting, after_starting, check_id
from simweb.client.errors import Invalid
from simweb.client.logs import current_task
from simweb.client.records import FINAL, task_path

UNIT_POLL_SECONDS = 0.5


def configure_delete(parser: argparse.ArgumentParser) -> None:
    add_run(parser)


def configure_cancel(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("task", nargs="?", metavar="TASK", help="stop only a unit of this task")
    parser.add_argument("--unit", type=count, metavar="I", help="which one, if the task is a sweep")
    parser.add_argument("--wait", action="store_true", help="return only once its processes are gone")


def configure_retry(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_waiting(parser)
    parser.set_defaults(id=False)


def configure_rerun(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    add_params(parser)
    parser.add_argument("--workflow", metavar="FILE", help="another workflow file, on the same code")
    parser.add_argument("--once", action="store_true", help="of a loop: this round alone, and no later ones")
    add_labels(parser)
    add_waiting(parser)
    add_id(parser)
    parser.set_defaults(dry_run=False)


def configure_edit(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--note", metavar="TEXT")
    parser.add_argument("--tags", metavar="A,B", type=_tags, help="replaces its tags")
    parser.add_argument(
        "--starred", action=argparse.BooleanOptionalAction, help="cleanup spares starred runs"
    )
    parser.add_argument(
        "--alias", metavar="NAME", help="@NAME then stands for this run, and cleanup spares it; '' removes it"
    )
    parser.add_argument("--group", metavar="G")
    parser.add_argument("--priority", type=int, metavar="N")


def _cancel_unit(args: argparse.Namespace) -> int:
    client = connect()
    if args.unit is None and current_task(client.transport, args.run, args.task)["swept"]:
        raise Invalid(f"{args.task} is a sweep, so say which unit to stop, with --unit I.")
    unit = client.cancel_unit(args.run, args.task, args.unit or 0)
    while args.wait and unit["state"] not in FINAL:
        time.sleep(UNIT_POLL_SECONDS)
        unit = client.transport.get(f"{task_path(args.run, args.task)}units/{unit['index']}/")
    if args.json:
        print_json(unit)
    elif unit["state"] not in FINAL:
        print(f"Unit {unit['index']} of {args.task}: stopping.")
    elif unit["state"] == "stopped":
        print(f"Unit {unit['index']} of {args.task}: stopped ({cell(unit['stop_reason'])}).")
    else:
        print(f"Unit {unit['index']} of {args.task} had ended already: {unit['state']}.")
    return 0


def run_cancel(args: argparse.Namespace) -> int:
    if args.task is not None:
        return _cancel_unit(args)
    if args.unit is not None:
        raise Invalid("--unit needs a task: simweb cancel RUN TASK --unit I.")
    client = connect()
    run = client.cancel(args.run)
    if args.wait:
        run = client.wait(run)
    state = "stopping" if run["state"] in ("queued", "running") else run["state"]
    if args.json:
        print_json(run)
    else:
        print(f"Run {run['id']}: {state}.")
    return 0


def run_retry(args: argparse.Namespace) -> int:
    client = connect()
    return after_starting(client, client.retry(args.run), args, "Retrying")


def run_rerun(args: argparse.Namespace) -> int:
    check_id(args)
    client = connect()
    fields = labels(args) | {"once": args.once or None}
    run = client.rerun(args.run, pairs(args.param, "-p"), workflow=args.workflow, **fields)
    return after_starting(client, run, args, "Submitted")


def run_edit(args: argparse.Namespace) -> int:
    names = ("note", "tags", "starred", "alias", "group", "priority")
    fields = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    if not fields:
        raise Invalid(f"Say what to change, with any of: {', '.join(f'--{name}' for name in names)}.")
    client = connect()
    before = client.status(args.run).get("alias") if "alias" in fields else None
    run = client.edit(args.run, **fields)
    if before and before != run["alias"]:
        note(f"A run has one name, so @{before} no longer stands for any.")
    if args.json:
        print_json(run)
    elif args.alias:
        print(f"Changed run {run['id']}, which is now @{run['alias']}.")
    else:
        print(f"Changed run {run['id']}.")
    return 0


def run_delete(args: argparse.Namespace) -> int:
    connect().delete(args.run)
    if args.json:
        print_json({"deleted": args.run})
    else:
        print(f"Deleted run {args.run}.")
    return 0


def _tags(text: str) -> list[str]:
    return [tag.strip() for tag in text.split(",") if tag.strip()]
