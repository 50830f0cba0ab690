"""`simweb open`."""

import argparse
import signal
import sys
from contextlib import suppress
from pathlib import Path

from simweb.cli.connection import connect
from simweb.cli.printing import note, print_json
from simweb.cli.submitting import add_sources, chosen_sources


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Until you stop it, the editor's Save writes FILE, and its Run takes a fresh snapshot."
    parser.add_argument("file", type=Path, metavar="FILE", help="if there is none, Save makes it")
    add_sources(parser)


def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), connect().open(args.file, sources=chosen_sources(args)) as opened:
        if args.json:
            print_json({"url": opened.url, "file": str(opened.path)})
        else:
            print(opened.url)
        sys.stdout.flush()
        code = ", ".join(map(str, opened.roots.values())) or "none"
        note(f"Edit {args.file} at that link, signed in as yourself. Its code: {code}. Ctrl-C stops.")
        opened.serve(note)
    return 0
