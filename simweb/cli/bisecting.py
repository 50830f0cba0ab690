"""`simweb bisect` and `bisection`."""

import argparse
import sys

from runs.core.comparison.display import point_text
from runs.core.wording import counted, listed
from simweb.cli.connection import WAITING_PATIENCE, connect, count, run_number, seconds
from simweb.cli.printing import note, print_json, print_table
from simweb.client.api import Client
from simweb.client.errors import Invalid
from simweb.client.records import FINAL, Document
from workers.protocol.quantities import format_time

SHOWN_SUSPECTS = 20


def configure_bisect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("a", type=run_number, metavar="A", help="the baseline")
    parser.add_argument("b", type=run_number, metavar="B", help="the run in which something moved, or failed")
    parser.add_argument(
        "--key",
        action="append",
        default=[],
        metavar="KEY",
        help="a result (solve.drag) or an output (solve/field.h5:u); repeatable; default: what moved most",
    )
    parser.add_argument("--rtol", metavar="X", help="allow this fraction of the baseline, as 1e-6 or 0.1%%")
    parser.add_argument("--atol", metavar="X", help="allow this much more")
    parser.add_argument("--noise", action="store_true", help="judge each trial by its replicates")
    parser.add_argument("--max-trials", type=count, metavar="N", help="stop after so many (default 100)")
    parser.add_argument(
        "--repeat-unrestartable", action="store_true", help="let trials run tasks with `restartable: false`"
    )
    parser.add_argument("--priority", type=int, metavar="N", help="of its trials, if lower than your own")
    parser.add_argument("--dry-run", action="store_true", help="only show the expected trials and time")
    _add_waiting(parser)


def configure_bisection(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", type=count, metavar="ID", help="without one, they are listed")
    _add_waiting(parser)
    action = parser.add_mutually_exclusive_group()
    action.add_argument("--cancel", action="store_true", help="stop it and its trials")
    action.add_argument("--patch", action="store_true", help="print the causes, for `git apply -R`")
    action.add_argument("--run-without", action="store_true", help="run B again without the causes")


def _add_waiting(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--wait", action="store_true", help="wait for the answer; exit 1 if there is none")
    parser.add_argument("--timeout", type=seconds, metavar="S", help="stop waiting then, with exit code 4")


def _waits(args: argparse.Namespace) -> bool:
    return args.wait or args.timeout is not None


def run_bisect(args: argparse.Namespace) -> int:
    client = connect()
    names = ("rtol", "atol", "noise", "max_trials", "repeat_unrestartable", "priority", "dry_run")
    bisection = client.bisect(args.a, args.b, args.key, **{name: getattr(args, name) for name in names})
    if _waits(args) and not args.dry_run:
        note(f"Started bisection {bisection['id']}: {bisection['url']}\n{_outlook(bisection)}")
        return _finish(_wait(client, bisection["id"], args), args)
    if args.json:
        print_json(bisection)
    elif args.dry_run:
        print(_outlook(bisection))
        _print_suspects(bisection)
    elif bisection["state"] in FINAL:
        _print(bisection)
    else:
        print(f"Started bisection {bisection['id']}: {bisection['url']}\n{_outlook(bisection)}")
        print(f"For the answer: simweb bisection {bisection['id']} --wait")
    return 0


def run_bisection(args: argparse.Namespace) -> int:
    client = connect(WAITING_PATIENCE) if _waits(args) else connect()
    if args.id is None:
        if args.cancel or args.patch or args.run_without or _waits(args):
            raise Invalid("Say which bisection, by its number. `simweb bisection` lists them.")
        return _list(client, args)
    if args.cancel:
        client.cancel_bisection(args.id)
    bisection = _wait(client, args.id, args) if _waits(args) else client.bisection(args.id)
    if args.patch:
        patch = client.cause_patch(args.id)
        if args.json:
            print_json({"patch": patch.decode(errors="surrogateescape")})
        else:
            sys.stdout.buffer.write(patch)
        return 0
    if args.run_without:
        run = client.run_without_cause(args.id)
        if args.json:
            print_json(run)
        else:
            print(f"Submitted run {run['id']}: {run['url']}")
        return 0
    code = _finish(bisection, args)
    return code if _waits(args) and not args.cancel else 0


def _list(client: Client, args: argparse.Namespace) -> int:
    found = client.bisections()
    if args.json:
        print_json(found)
        return 0
    rows = [[one["id"], "{} → {}".format(*one["runs"]), one["state"], one["message"]] for one in found]
    print_table(["ID", "RUNS", "STATE", "ANSWER"], rows)
    return 0


def _wait(client: Client, number: int, args: argparse.Namespace) -> Document:
    try:
        return client.wait_for_bisection(number, args.timeout)
    except KeyboardInterrupt:
        note(f"\nBisection {number} goes on. To stop it: simweb bisection {number} --cancel")
        raise


def _finish(bisection: Document, args: argparse.Namespace) -> int:
    if args.json:
        print_json(bisection)
    else:
        _print(bisection)
    return 0 if bisection["state"] == "succeeded" else 1


def _outlook(bisection: Document) -> str:
    if not bisection["keys"]:
        return f"No trial is needed: {bisection['message']}"
    text = f"Following {listed(bisection['keys'])} through {counted(len(bisection['changes']), 'change')}."
    text += f" With a single cause, expect about {counted(bisection['expected_trials'], 'trial')}"
    if bisection["expected_seconds"] is not None:
        text += f" and {format_time(max(bisection['expected_seconds'], 1))} of running"
    return f"{text}."


def _print(bisection: Document) -> None:
    print(bisection["message"] or "It is about to begin.")
    a, b = bisection["runs"]
    for followed in bisection["followed"]:
        place = f" at {point_text(followed['point'])}" if followed["point"] else ""
        before, after = followed["values"]
        print(f"  {followed['key']}{place}: {before} in run {a}, {after} in run {b}")
    for position in (position for cause in bisection["causes"] for position in cause["changes"]):
        change = bisection["changes"][position]
        print(f"\n{change['label']}")
        if change["kind"] != "param":
            print("".join(f"  - {line}\n" for line in change["removed"]), end="")
            print("".join(f"  + {line}\n" for line in change["added"]), end="")
    if bisection["state"] != "succeeded":
        _print_suspects(bisection)
    print()
    for caveat in bisection["caveats"]:
        print(f"Note: {caveat}")
    print(f"Bisection {bisection['id']}, {counted(len(bisection['trials']), 'trial')}: {bisection['url']}")


def _print_suspects(bisection: Document) -> None:
    suspects = bisection["suspects"]
    for position in suspects[:SHOWN_SUSPECTS]:
        print(f"  {bisection['changes'][position]['label']}")
    if len(suspects) > SHOWN_SUSPECTS:
        print(f"  and {len(suspects) - SHOWN_SUSPECTS:,} more")
