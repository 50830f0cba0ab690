"""`simweb login`, `schema`, `completion` and `mcp`."""

import argparse
import getpass
import json
import os
import sys

from simweb.cli.printing import note, print_json
from simweb.client import credentials
from simweb.client.api import Client
from simweb.client.errors import Invalid


def configure(parser: argparse.ArgumentParser) -> None:
    """`schema` and `mcp` take no arguments."""


def configure_login(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("url", metavar="URL")
    parser.epilog = (
        "The token is asked for, or read from standard input or SIMWEB_TOKEN; never from an argument."
    )


def configure_completion(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish", "tcsh"])
    parser.epilog = 'Add to ~/.bashrc: eval "$(simweb completion bash)"'


def run_login(args: argparse.Namespace) -> int:
    token = _token(args.url)
    client = Client(args.url, token, patience=1)
    me = client.me()
    path = credentials.save(client.url, token)
    if args.json:
        print_json(me)
    else:
        print(f"Signed in to {client.url} as {me['name']}. Saved in {path}")
    if os.environ.get("SIMWEB_TOKEN", token) != token:
        note("SIMWEB_TOKEN is set, and is used instead until you unset it.")
    return 0


def run_schema(args: argparse.Namespace) -> int:
    from runs.core.workflow import json_schema

    print(json.dumps(json_schema(), indent=2))
    return 0


def run_completion(args: argparse.Namespace) -> int:
    import argcomplete

    print(argcomplete.shellcode(["simweb"], shell=args.shell))
    return 0


def run_mcp(args: argparse.Namespace) -> int:
    from simweb.mcp.server import build

    build().run("stdio")
    return 0


def _token(url: str) -> str:
    # A token that is set for one server must not be shown to another.
    meant_for_it = os.environ.get("SIMWEB_URL", url).rstrip("/") == url.rstrip("/")
    inherited = os.environ.get("SIMWEB_TOKEN", "") if meant_for_it else ""
    if sys.stdin.isatty():
        token = inherited or getpass.getpass(f"Token for {url}: ")
    else:
        token = sys.stdin.readline().strip() or inherited
    if not token.strip():
        raise Invalid("No token was given. An admin makes one with: simweb admin token create NAME")
    return token.strip()
