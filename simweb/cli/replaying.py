"""`simweb replay`."""

import argparse
import os
import shlex

from simweb.cli.connection import add_run, connect, count
from simweb.cli.printing import cell, note, print_json


def configure(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("task", metavar="TASK")
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")
    parser.add_argument("--unit", type=count, metavar="I", help="by default, the first unit that failed")


def run(args: argparse.Namespace) -> int:
    replay = connect().replay(args.run, args.task, args.folder, args.unit)
    if args.json:
        print_json(replay)
        return 0
    print(f"Wrote unit {replay['unit']} of {replay['task']}, in run {replay['run']}, to {cell(args.folder)}.")
    attempt = replay["attempt"]
    if attempt and attempt["outcome"]:
        print(f"On {attempt['host']} it ended as {attempt['outcome']}. {cell(attempt['message'])}".strip())
    script = shlex.quote(os.path.join(args.folder, "run.sh"))
    print(f"Run it with: {script}")
    if replay["has_checkpoint"]:
        print(f"Or from its last checkpoint: {script} --resume")
    for gap in replay["notes"]:
        note(cell(gap["message"]))
    return 0
