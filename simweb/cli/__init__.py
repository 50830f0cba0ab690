# PYTHON_ARGCOMPLETE_OK
"""The `simweb` command. Only the module of the verb in use is imported, to keep start-up short.

A verb's module has `configure(parser)` and `run(args) -> int`; one that serves several verbs has
`configure_VERB` and `run_VERB` for each. A client's verbs are given `--json` here.
"""

import argparse
import io
import json
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from simweb.client.errors import Invalid, SimwebError
from workers.protocol import RELEASE

SECTIONS = {
    "Start work": {
        "submit": ("submitting", "Submit a workflow, with a snapshot of its code"),
        "run": ("submitting", "Run one command, or a sweep of it, without a workflow file"),
        "open": ("opening", "Edit a workflow file in the browser, and run it from there"),
        "validate": ("submitting", "Check a workflow file"),
        "estimate": ("submitting", "Show where a workflow would run, and for how long"),
    },
    "Watch it": {
        "list": ("listing", "List runs"),
        "status": ("status", "Show a run and its tasks"),
        "wait": ("status", "Wait until a run, or its loop, ends"),
        "why": ("status", "Say why a run is waiting, or why it failed"),
        "rounds": ("rounds", "List the rounds of a loop, with their results"),
        "logs": ("results", "Print or follow logs"),
        "events": ("listing", "List who did what"),
        "hosts": ("listing", "List the hosts and their load"),
        "licences": ("listing", "List the licence pools, and who holds their seats"),
        "queue": ("listing", "List waiting tasks in the order that they will run"),
    },
    "Use the results": {
        "units": ("results", "List a task's units with their parameters and summaries"),
        "outputs": ("results", "List or download a task's outputs"),
        "arrays": ("arrays", "List the arrays in an output, or print part of one"),
        "compare": ("compare", "Compare runs' provenance, parameters and summaries"),
        "diff": ("compare", "Show how two runs' code, outputs or logs differ"),
        "bisect": ("bisecting", "Find which of the changes between two runs moved a result"),
        "bisection": ("bisecting", "List bisections, or show, wait for, cancel or act on one"),
        "checkout": ("compare", "Write a run's code into a folder"),
        "replay": ("replaying", "Write one unit into a folder, to run or debug it with no server"),
        "reproduce": ("compare", "Run a run again and check that the results agree"),
        "export": ("compare", "Write a run, its code and its results to one file, or as CWL"),
    },
    "Change a run": {
        "cancel": ("changing", "Stop a run, or one of its units"),
        "retry": ("changing", "Run again what did not succeed, in the same run"),
        "rerun": ("changing", "Make a new run from the same snapshot"),
        "edit": ("changing", "Change a run's note, tags, star, alias, group or priority"),
        "delete": ("changing", "Delete a run that has ended"),
    },
    "Set up": {
        "login": ("setup", "Save a server's address and your token"),
        "secret": ("secrets", "Set, list or delete the secrets that your tasks can be given"),
        "schema": ("setup", "Print the JSON Schema of workflow files"),
        "completion": ("setup", "Print the code that makes a shell complete this command"),
        "mcp": ("setup", "Serve an AI agent over the Model Context Protocol"),
    },
    "Run a server": {
        "up": ("up", "Start a server with a local worker"),
        "worker": ("worker", "Lend this machine, or a cluster, to a server"),
        "admin": ("admin", "Manage tokens, backups and the database"),
        "usage": ("operations", "Show what takes up the server's disk"),
        "cleanup": ("operations", "Delete old runs and the files that nothing refers to"),
    },
}
VERBS = {verb: entry for section in SECTIONS.values() for verb, entry in section.items()}
WITHOUT_JSON = {"up", "worker", "admin", "mcp", "completion"}


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise Invalid(f"{message}\nSee: {self.prog} --help")


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if "_ARGCOMPLETE" in os.environ:
        _complete()
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # a locale may lack the verdict's − and ÷
    try:
        code = _dispatch(words)
        sys.stdout.flush()
        return code
    except SimwebError as error:
        return _report(error, words)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as in `simweb logs 1 | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        return _report(Invalid(f"{place}{error.strerror or error}"), words)


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["--json"] and words[1:]:
        words = [words[1], "--json", *words[2:]]
    if words[:1] == ["help"]:
        words = [*words[1:2], "--help"]
    if not words or words[0] in ("-h", "--help"):
        print(_overview())
        return 0 if words else 2
    if words[0] == "--version":
        print(f"simweb {RELEASE}")
        return 0
    verb = words[0]
    if verb not in VERBS:
        raise _unknown(verb)
    args = parser_of(verb).parse_args(words[1:])
    if any("@" in word for word in words):
        from simweb.cli.connection import number_runs

        number_runs(args)
    return _function(verb, "run")(args)


def parser_of(verb: str) -> Parser:
    parser = Parser(prog=f"simweb {verb}", description=VERBS[verb][1] + ".", allow_abbrev=False)
    _configure(verb, parser)
    return parser


def _configure(verb: str, parser: argparse.ArgumentParser) -> None:
    if verb not in WITHOUT_JSON:
        parser.add_argument("--json", action="store_true", help="print one JSON document and nothing else")
    _function(verb, "configure")(parser)


def _function(verb: str, name: str) -> Any:
    module = import_module(f"simweb.cli.{VERBS[verb][0]}")
    return getattr(module, f"{name}_{verb}", None) or getattr(module, name)


def _report(error: SimwebError, words: list[str]) -> int:
    print(error, file=sys.stderr)
    if "--json" in (words[: words.index("--")] if "--" in words else words):
        print(json.dumps({"detail": error.detail, "errors": error.errors}))
    return error.exit_code


def _overview() -> str:
    lines = ["usage: simweb COMMAND [options]    (simweb COMMAND --help describes one)"]
    for title, verbs in SECTIONS.items():
        lines += ["", title, *(f"  {verb:<12}{summary}" for verb, (_, summary) in verbs.items())]
    return "\n".join(lines)


def _unknown(verb: str) -> Invalid:
    from difflib import get_close_matches

    near = get_close_matches(verb, VERBS, 1)
    advice = f'did you mean "{near[0]}"?' if near else "see simweb --help"
    return Invalid(f'simweb has no command "{verb}"; {advice}')


def _complete() -> None:
    import argcomplete

    parser = Parser(prog="simweb")
    verbs = parser.add_subparsers()
    typed = os.environ.get("COMP_LINE", "").split()[1:2]
    for verb, (_, summary) in VERBS.items():
        subparser = verbs.add_parser(verb, help=summary)
        if verb in typed:
            _configure(verb, subparser)
    argcomplete.autocomplete(parser)
