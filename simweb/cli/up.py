"""`simweb up`."""

import argparse

from simweb.up.server import Options, Supervisor
from workers.protocol.quantities import parse_size


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", metavar="DIR", help="where everything is kept (SIMWEB_DATA, or ~/.local/share/simweb)")
    add("--bind", default="127.0.0.1", metavar="ADDRESS", help="the address to listen on (%(default)s)")
    add("--port", type=_port, default=8000, help="the port to listen on (%(default)s)")
    add("--redis-port", type=_port, metavar="N", help="the private Redis's port (chosen once, then kept)")
    add("--cpus", type=_cpus, metavar="N", help="how many CPUs the local worker offers (all)")
    add("--memory", type=_size, metavar="SIZE", help="how much memory the local worker offers (all)")
    add("--tag", action="append", default=[], metavar="T", help="a tag for the local worker; repeatable")
    add("--no-worker", action="store_true", help="run no units on this machine")
    add("--trust-units", action="store_true", help="run units here although others can reach the server")
    add("--keep-units", action="store_true", help="on stopping, leave units running for the next start")
    add("--demo", action="store_true", help="run an example twice, and find the edit that moved its result")
    parser.epilog = "Ctrl-C or SIGTERM stops it all. SIGHUP restarts it, and disturbs no running unit."


def run(args: argparse.Namespace) -> int:
    return Supervisor(Options(**vars(args))).serve()


def _port(text: str) -> int:
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise argparse.ArgumentTypeError(f'"{text}" is not a port from 1 to 65535')
    return int(text)


def _cpus(text: str) -> str:
    if not text.replace(".", "", 1).isdecimal() or float(text) <= 0:
        raise argparse.ArgumentTypeError(f'"{text}" is not a number above 0')
    return text


def _size(text: str) -> str:
    try:
        parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return text
