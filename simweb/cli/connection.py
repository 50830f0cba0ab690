"""What the client's verbs share: the connection, and the arguments that several of them take."""

import argparse
import re

from runs.core import aliases
from simweb.client.api import Client
from simweb.client.errors import Invalid
from workers.protocol.quantities import parse_time

# A script that waits for a run may well start in the middle of a restart.
WAITING_PATIENCE = 10


def connect(patience: float = 1) -> Client:
    """`patience` is how long to keep trying a server that hasn't answered this process yet."""
    client = Client()
    client.transport.first_patience = patience
    return client


class RunName(str):
    """@NAME as an argument, until `number_runs` has looked it up."""


def number_runs(args: argparse.Namespace) -> None:
    """Once for the whole command, so that it stays with its run even if the name moves meanwhile."""

    def numbered(value: object) -> object:
        if isinstance(value, list):
            return [numbered(item) for item in value]
        if isinstance(value, RunName):
            return connect().status(value)["id"]
        return value

    for name, value in vars(args).items():
        setattr(args, name, numbered(value))


def run_number(text: str) -> int | RunName:
    """A run's id, its @NAME, or the address of its page."""
    match = re.fullmatch(rf"(?:#|https?://.*/runs/)?([0-9]{{1,18}}|{aliases.REFERENCE})/?", text)
    if not match:
        raise argparse.ArgumentTypeError(f'"{text}" is not a run\'s number, or @NAME; simweb list shows them')
    if match[1].startswith("@"):
        return RunName(match[1])
    return int(match[1])


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f'"{text}" is not a whole number')
    return int(text)


def seconds(text: str) -> float:
    try:
        return float(text) if re.fullmatch(r"\d+\.?\d*|\.\d+", text) else parse_time(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", type=run_number, metavar="RUN")


def add_params(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-p", "--param", action="append", default=[], metavar="NAME=VALUE", help="set a parameter; repeatable"
    )


def add_labels(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--group", metavar="G", help="a label that gathers a study's runs")
    parser.add_argument("--project", metavar="P", help="one of the projects that an admin has defined")
    parser.add_argument(
        "--priority", type=int, metavar="N", help="lower than your own, to let others go first"
    )
    parser.add_argument(
        "--no-cache",
        dest="cache",
        action="store_const",
        const=False,
        help="compute even what could be reused",
    )
    parser.add_argument("--seed", metavar="N", help="override the workflow's seed")
    parser.add_argument(
        "--reuse", type=run_number, metavar="RUN", help="take the units that succeeded in this run"
    )
    parser.add_argument(
        "--from",
        dest="from_task",
        action="append",
        metavar="TASK",
        help="when reusing, run this task and all that follow it anew; repeatable",
    )


def labels(args: argparse.Namespace) -> dict:
    names = ("group", "project", "priority", "cache", "seed", "reuse", "from_task")
    return {name: getattr(args, name) for name in names}


def pairs(items: list[str], flag: str) -> dict[str, str]:
    """`NAME=VALUE` arguments as a mapping."""
    found: dict[str, str] = {}
    for item in items:
        name, equals, value = item.partition("=")
        if not (name and equals):
            raise Invalid(f'{flag} takes NAME=VALUE, not "{item}".')
        if found.setdefault(name, value) != value:
            raise Invalid(f'{flag} gives "{name}" twice, as "{found[name]}" and "{value}". Keep one.')
    return found
