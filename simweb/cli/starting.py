"""What the verbs that start a run do next: announce it, and wait for it or follow its logs if asked."""

import argparse
import signal
import sys
from contextlib import redirect_stdout

from simweb.cli.connection import seconds
from simweb.cli.printing import note, print_json
from simweb.cli.results import follow_run
from simweb.cli.status import print_notes, wait_and_show
from simweb.client.api import Client
from simweb.client.errors import Invalid
from simweb.client.records import Run


class _OutOfTime(Exception):
    pass


def add_waiting(parser: argparse.ArgumentParser) -> None:
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--wait", action="store_true", help="wait for the end; exit 1 unless it succeeds")
    choice.add_argument("-f", "--follow", action="store_true", help="wait, and print the logs meanwhile")
    parser.add_argument("--timeout", type=seconds, metavar="S", help="stop waiting then, with exit code 4")


def add_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--id", action="store_true", help="print only the new run's number; all else goes to standard error"
    )


def check_id(args: argparse.Namespace) -> None:
    """Called before anything is sent, so that a refusal leaves no run behind."""
    if args.id and args.json:
        raise Invalid("--id and --json each want standard output to themselves. Keep one.")
    if args.id and args.dry_run:
        raise Invalid("--dry-run makes no run, so --id has no number to print. Keep one.")


def after_starting(client: Client, run: Run, args: argparse.Namespace, headline: str) -> int:
    """Report a run that has just been started, and do what the flags of `add_waiting` and `add_id` ask."""
    print_notes(run)
    if not args.id:
        return _announce_and_wait(client, run, args, headline)
    # The number comes before any waiting, so a script has it even if the run fails or the wait times out.
    print(run["id"], flush=True)
    with redirect_stdout(sys.stderr):
        return _announce_and_wait(client, run, args, headline)


def _announce_and_wait(client: Client, run: Run, args: argparse.Namespace, headline: str) -> int:
    announcement = f"{headline} run {run['id']}: {run['url']}"
    waits = args.wait or args.follow or args.timeout is not None
    if not waits:
        if args.json:
            print_json(run)
        else:
            print(announcement)
        return 0
    note(announcement)
    try:
        timeout = args.timeout
        if args.follow:
            timeout = _follow(client, run, args)
        return wait_and_show(client, run, timeout, args.json, briefly=args.follow)
    except KeyboardInterrupt:
        note(f"\nRun {run['id']} goes on. To stop it: simweb cancel {run['id']}")
        raise


def _follow(client: Client, run: Run, args: argparse.Namespace) -> float | None:
    """Print its logs, and give what is then left of the timeout."""

    def interrupt(*_: object) -> None:
        raise _OutOfTime

    if args.timeout is None:
        follow_run(client, run, aside=args.json)
        return None
    signal.signal(signal.SIGALRM, interrupt)
    try:
        # To the timer, 0 means "never", and a huge value is an error.
        signal.setitimer(signal.ITIMER_REAL, min(max(args.timeout, 0.001), 1e9))
        follow_run(client, run, aside=args.json)
        left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        return left
    except _OutOfTime:
        return 0
