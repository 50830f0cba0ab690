"""`simweb secret`."""

import argparse
import getpass
import sys

from simweb.cli.connection import connect
from simweb.cli.printing import note, print_json, print_table
from simweb.client.errors import Invalid
from workers.protocol.secrets import LARGEST_BYTES, name_problem


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "`set` reads the value from standard input, or asks for it, and drops one line end after it. "
        "A task that says `secrets: [NAME]` gets it as $NAME. Nothing gives a value back."
    )
    parser.add_argument("action", choices=["set", "list", "delete"])
    parser.add_argument("name", metavar="NAME", nargs="?")
    parser.add_argument("surplus", nargs="*", help=argparse.SUPPRESS)  # or argparse would print it


def run(args: argparse.Namespace) -> int:
    if args.action == "list":
        return _list(args)
    if not args.name:
        raise Invalid(f"Name the secret: simweb secret {args.action} NAME")
    if args.surplus:
        raise Invalid("Give one name. A value comes from standard input, to stay out of the shell's history.")
    if problem := name_problem(args.name):
        raise Invalid(problem)
    client = connect()
    if args.action == "set":
        reply = client.set_secret(args.name, _read_value(args.name))
        message = f"Set {args.name}. A task gets it with: secrets: [{args.name}]"
    else:
        client.delete_secret(args.name)
        reply = {"name": args.name, "deleted": True}
        message = f"Deleted {args.name}."
    if args.json:
        print_json(reply)
    else:
        print(message)
    return 0


def _list(args: argparse.Namespace) -> int:
    if args.name:
        raise Invalid("`simweb secret list` takes no name, and shows no value.")
    secrets = connect().secrets()
    if args.json:
        print_json(secrets)
        return 0
    if not secrets:
        print("No secrets yet. Add one with: simweb secret set NAME")
        return 0
    print_table(["NAME", "SET BY", "SET ON"], ([s["name"], s["set_by"], s["set_at"][:10]] for s in secrets))
    for secret in secrets:
        if not secret["usable"]:
            note(f"The server no longer has the key to {secret['name']}. Set it again.")
    return 0


def _read_value(name: str) -> str:
    if sys.stdin.isatty():
        try:
            return getpass.getpass(f"Value of {name} (one line, not shown): ")
        except EOFError:
            return ""
    # Enough to be refused as too large. What isn't UTF-8 is refused too, for the surrogates that it leaves.
    data = sys.stdin.buffer.read(2 * LARGEST_BYTES)
    text = data.decode("utf-8-sig", errors="surrogateescape")
    return text.removesuffix("\n").removesuffix("\r")
