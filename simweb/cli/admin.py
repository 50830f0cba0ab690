"""`simweb admin`: Django's management commands, on a data folder."""

import argparse
import os

from simweb.client.errors import Invalid
from simweb.up.folder import DataFolder

# These make sense before there is a server; any other would quietly start an empty second one.
WITHOUT_A_SERVER = {"restore", "migrate", "check", "help", "version", "token", "makemigrations"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    parser.epilog = (
        "commands:\n"
        "  token create NAME [--agent-of PERSON | --host]   print a new token\n"
        "  licence set NAME SEATS                           define a pool of seats\n"
        "  backup FILE | restore FILE | verify\n"
        "  help                                             list them all, Django's included"
    )
    parser.add_argument("--data", metavar="DIR", help="the server's data folder, as for simweb up")
    parser.add_argument("command", metavar="COMMAND")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...")


def run(args: argparse.Namespace) -> int:
    from django.core.management import execute_from_command_line

    folder = DataFolder(args.data)
    if not folder.path.is_dir() and args.command not in WITHOUT_A_SERVER:
        raise Invalid(f"There is no server's data at {folder.path}. Give --data, or run simweb up first.")
    os.environ.update(SIMWEB_DATA=str(folder.path), DJANGO_SETTINGS_MODULE="simweb.settings")
    execute_from_command_line(["simweb admin", args.command, *args.arguments])
    return 0
