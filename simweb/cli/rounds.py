"""`simweb rounds`."""

import argparse

from simweb.cli.connection import add_run, connect
from simweb.cli.printing import cell, print_csv, print_json, print_table
from simweb.cli.results import brief

SHOWN_KEYS = 6


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--csv", action="store_true", help="print CSV, with more results, each in full")


def run(args: argparse.Namespace) -> int:
    loop = connect().rounds(args.run)
    if args.json:
        print_json(loop)
        return 0
    keys = loop["keys"] if args.csv else loop["keys"][:SHOWN_KEYS]
    headings = ["round", "run", "state", *keys]
    rows = [
        [one["round"], one["run"], one["state"], *map(one["results"].get, keys)] for one in loop["rounds"]
    ]
    if args.csv:
        print_csv([headings, *rows])
        return 0
    print(f"The loop of run {args.run}: {loop['state']}. {cell(loop['message'])}".rstrip())
    print(f"  page  {loop['url']}\n")
    print_table(headings, [[brief(value) for value in row] for row in rows])
    return 0
