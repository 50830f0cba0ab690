"""`simweb compare`, `diff`, `checkout`, `reproduce` and `export`."""

import argparse
import shlex
import sys
from collections.abc import Iterator, Sequence

from runs.core.comparison import display, unit_lines
from runs.core.comparison.values import ADDED, AGREEING, CLOSE, IDENTICAL, REMOVED
from runs.core.wording import counted
from simweb.cli.connection import add_run, connect, count, run_number, seconds
from simweb.cli.printing import cell, note, print_json, print_table
from simweb.client.api import Client
from simweb.client.errors import Invalid, Refused
from simweb.client.records import FINAL, Document, Run
from simweb.client.transport import whole

SHOWN_POINTS = 20
# Of a run with more units, `reproduce` prints only those that differ, and at most so many.
REPRODUCED_UNITS = 200
_EXIT_CODES = {"passed": 0, "failed": 1, "cannot_tell": 2}
_CHECK_WORDS = {
    "passed": "The check passed.",
    "failed": "The check failed.",
    "cannot_tell": "The check can't tell, so it does not pass.",
}
_COLOURS = {"diff ": "1", "+++ ": "1", "--- ": "1", "@@": "36", "+": "32", "-": "31"}


def _add_tolerances(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rtol", metavar="X", help="allow this fraction of the baseline, as 1e-6 or 0.1%%")
    parser.add_argument(
        "--atol", metavar="X", help="allow this much more; either overrides the workflow's tolerances"
    )
    parser.add_argument(
        "--ignore",
        action="append",
        metavar="KEY",
        help="leave out a key (solve.seconds), an output (solve/timing.txt) or a pattern; repeatable",
    )
    parser.add_argument("--differences", action="store_true", help="show only what differs")


def _tolerances(args: argparse.Namespace) -> Document:
    return {"rtol": args.rtol, "atol": args.atol, "ignore": args.ignore, "differences": args.differences}


def configure_compare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs="*", type=run_number, metavar="RUN")
    parser.add_argument("--group", metavar="G", help="the runs of this group, after any that are named")
    parser.add_argument("--baseline", type=run_number, metavar="RUN", help="by default the first")
    _add_tolerances(parser)
    parser.add_argument("--search", metavar="TEXT", help="show only the keys that hold this text")
    parser.add_argument("--sort", metavar="KEY", help="order the runs by a key; --sort=-KEY descends")
    parser.add_argument(
        "--check", action="store_true", help="exit 0 if all succeeded and agree, 1 if not, 2 if it can't tell"
    )
    parser.add_argument("--outputs", action="store_true", help="make the check cover output files")
    parser.add_argument(
        "--noise", action="store_true", help="a replicated result agrees unless it moved by more than chance"
    )
    parser.add_argument("--alpha", metavar="P", help="the chance of a false alarm that is allowed; 0.05")
    parser.add_argument("--units", action="store_true", help="two runs' values and outputs by point")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--csv", dest="form", action="store_const", const="csv", help="for a spreadsheet")
    form.add_argument(
        "--markdown", dest="form", action="store_const", const="markdown", help="a table to paste"
    )


def run_compare(args: argparse.Namespace) -> int:
    if not (args.runs or args.group):
        raise Invalid("Name the runs to compare, as in: simweb compare 1 2, or simweb compare --group G")
    if args.json and args.form:
        raise Invalid(f"Choose one of --json and --{args.form}.")
    if args.check and not args.group and len(args.runs) < 2:
        raise Invalid("--check needs a second run to hold against the first.")
    client = connect()
    options = _tolerances(args) | {"group": args.group, "baseline": args.baseline, "search": args.search}
    view = {"sort": args.sort, "check": args.check, "outputs": args.outputs or args.units}
    view |= {"noise": args.noise or None, "alpha": args.alpha}
    comparison: Document = {}
    if args.check or args.units or not args.form:
        comparison = client.compare(args.runs, **options, **view)
    if args.check:
        _refuse_uncheckable(comparison, args)
    if args.form:
        path, query = ("compare/units/", options) if args.units else ("compare/", options | view)
        query = query | {"runs": args.runs or None, "format": args.form}
        sys.stdout.buffer.write(client.transport.request("GET", path, whole, query=query))
    elif args.units and args.json:
        print_json(client.compare_units(args.runs, **options) | {"check": comparison.get("check")})
    elif args.units:
        _print_units(comparison["verdict"], client.compare_units(args.runs, **options))
    elif args.json:
        print_json(comparison)
    else:
        _print_comparison(comparison)
        if args.check and not args.noise:
            _print_differing_points(client, comparison, _tolerances(args))
    if not args.check:
        return 0
    check = comparison["check"]
    text = _with_reasons(_CHECK_WORDS[check["result"]], check)
    if not (args.json or args.form):
        print(f"\n{text}")
    elif check["result"] != "passed":
        note(text)
    return _EXIT_CODES[check["result"]]


def _refuse_uncheckable(comparison: Document, args: argparse.Namespace) -> None:
    for row, state in zip(comparison["rows"], comparison["states"], strict=True):
        if state not in FINAL:
            raise Refused(
                f"Run {row['run']} is still {state}. Check it once it has ended: simweb wait {row['run']}"
            )
    if len(comparison["rows"]) < 2 and len(args.runs) < 2:
        raise Invalid(f'--check needs two runs, and the group "{args.group}" gives only one.')
    if not comparison.get("check"):
        raise Refused(
            "This server is older than the command, and can't say what a check covered. Upgrade it."
        )


def _with_reasons(conclusion: str, check: Document) -> str:
    return "\n  ".join([conclusion, *map(cell, check["reasons"])])


def _print_comparison(comparison: Document) -> None:
    print(cell(comparison["verdict"]))
    lines: list[Sequence[str]] = []
    blank = [""] * len(comparison["rows"])
    for section, rows in display.grid(comparison):
        lines.append([section.capitalize(), *blank])
        lines += [[f"  {key}", *texts] for key, *texts in rows]
    if lines:
        print()
        print_table(["", *display.heading(comparison)], lines)


def _print_differing_points(client: Client, comparison: Document, tolerances: Document) -> None:
    """The table has only a sweep's statistics, so the first sweep that differs is shown by point."""
    for sweep in comparison["sweeps"]:
        if any(count for status, count in sweep["counts"].items() if status not in AGREEING):
            runs = [comparison["baseline"], sweep["run"]]
            options = tolerances | {"differences": True, "task": sweep["task"], "outputs": False}
            lines = list(unit_lines.lines(client.compare_units(runs, **options)))
            print()
            print_table(_unit_heading(runs), lines[:SHOWN_POINTS])
            if len(lines) > SHOWN_POINTS:
                print(f"And {len(lines) - SHOWN_POINTS:,} more; --units --differences lists them all.")
            return


def _unit_heading(runs: Sequence[int]) -> list[str]:
    return [name.upper() for name in unit_lines.heading(runs)]


def _print_units(verdict: str, comparison: Document) -> None:
    if lines := list(unit_lines.lines(comparison)):
        print_table(_unit_heading(comparison["runs"]), lines)
        if unlisted := comparison.get("unlisted"):
            command = "simweb compare {} {} --units --differences".format(*comparison["runs"])
            print(f"And {counted(unlisted, 'more unit')}; {command} lists them all.")
        print()
    print(cell(verdict))
    for name, title in (("values", "Summary values"), ("outputs", "Outputs")):
        counts = comparison["counts"][name]
        parts = [f"{count:,} {status.replace('_', ' ')}" for status, count in counts.items() if count]
        print(f"{title}: {', '.join(parts) or 'none'}.")


def configure_diff(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("runs", nargs=2, type=run_number, metavar="RUN")
    parser.add_argument("--source", metavar="NAME", help="only this source, with paths from its own root")
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--stat", action="store_true", help="list the files, with their changed lines")
    form.add_argument("--environment", action="store_true", help="hosts, programs, packages and data instead")
    form.add_argument(
        "--workflow", action="store_true", help="a workflow that is not among the files instead"
    )
    for name, what in (("outputs", "text outputs"), ("logs", "logs")):
        form.add_argument(
            f"--{name}", dest="patches", action="store_const", const=name, help=f"the units' {what} instead"
        )
    parser.add_argument("--task", metavar="TASK", help="with --outputs or --logs: only this task")
    parser.add_argument("--unit", type=count, metavar="I", help="and only this unit of the first run")
    parser.add_argument("--ignore", action="append", metavar="TASK/PATH", help="and not these; repeatable")


def run_diff(args: argparse.Namespace) -> int:
    if args.patches:
        return _diff_units(args)
    if args.task or args.unit is not None or args.ignore:
        raise Invalid("--task, --unit and --ignore go with --outputs or --logs.")
    a, b = args.runs
    watched = sys.stdout.isatty()
    diff = connect().diff(a, b, source=args.source, binary=args.json or not (watched or args.stat))
    if args.json:
        print_json(diff)
    elif args.environment:
        facts = (
            [c["key"], *(v or display.ABSENT for v in c["values"]), ", ".join(c["tasks"])]
            for c in diff["environment"]
        )
        unchecked = diff.get("environment_unchecked")
        same = "Nothing that was checked differs." if unchecked else "The environments are the same."
        print_table(["KEY", f"RUN {a}", f"RUN {b}", "TASKS"], facts, same)
        if unchecked:
            print(f"Not checked: {cell('; '.join(unchecked))}.")
    elif args.stat:
        files = ([f["path"], f["status"], f["lines_added"], f["lines_removed"]] for f in diff["files"])
        print_table(["FILE", "STATUS", "ADDED", "REMOVED"], files, "The files are the same.")
    else:
        _print_patch(diff["workflow" if args.workflow else "patch"], watched)
        if not args.workflow:
            for remark in _remarks(diff):
                note(remark)
    return 0


def _diff_units(args: argparse.Namespace) -> int:
    asked = {
        "task": args.task,
        "unit": args.unit,
        "ignore": args.ignore,
        "outputs": args.patches == "outputs",
        "rtol": "0",  # a diff shows every change, whatever the workflow tolerates
    }
    comparison = connect().compare_units(args.runs, patches=args.patches, differences=True, **asked)
    if args.json:
        print_json(comparison)
    elif text := "".join(piece for unit in comparison["units"] for piece in _unit_patches(unit, args.runs)):
        _print_patch(text, sys.stdout.isatty())
    else:
        note(f"The {args.patches} are the same.")
    return 0


def _unit_patches(unit: Document, runs: Sequence[int]) -> Iterator[str]:
    point = display.point_text(unit["point"], unit["replicate"])
    files = {f"{unit['task']}/{file['path']}": file for file in unit["outputs"]}
    if "log" in unit and unit["log"]["status"] != IDENTICAL:
        files[f"the log of {unit['task']}"] = unit["log"]
    for name, file in files.items():
        name = cell(f"{name} at {point}" if point else name)
        if file["status"] in (ADDED, REMOVED):
            run = runs[1] if file["status"] == ADDED else runs[0]
            yield f"Only in run {run}: {name}\n"
        elif not file["patch"]:
            yield f"Differs, but is not shown: {name} ({cell(file.get('detail', 'ask for fewer units'))})\n"
        else:
            yield f"--- run {runs[0]}: {name}\n+++ run {runs[1]}: {name}\n{file['patch']}"
            if not file.get("complete", True):
                yield "That is a megabyte of each, from where they part; simweb logs prints the rest.\n"


def _print_patch(patch: str, watched: bool) -> None:
    if not watched:
        sys.stdout.buffer.write(patch.encode(errors="surrogateescape"))
        return
    for line in patch.split("\n")[:-1]:
        colour = next((code for start, code in _COLOURS.items() if line.startswith(start)), "0")
        print(f"\x1b[{colour}m{cell(line.expandtabs())}\x1b[0m")


def _remarks(diff: Document) -> Iterator[str]:
    if not diff["files"]:
        yield "The files are the same."
    if unread := [file["path"] for file in diff["files"] if file["binary"] is None]:
        yield f"The patch names {counted(len(unread), 'large file')} without content; use simweb checkout."
    for name in ("workflow", "environment"):
        if diff[name]:
            yield f"The {name} differs; --{name} shows how."


def configure_checkout(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("folder", metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--source", metavar="NAME", help="only this one; by default several get a folder each"
    )


def run_checkout(args: argparse.Namespace) -> int:
    files = connect().checkout(args.run, args.folder, source=args.source)
    if args.json:
        print_json({"run": args.run, "folder": args.folder, "files": files})
    else:
        print(f"Wrote {counted(len(files), 'file')} of run {args.run} to {cell(args.folder)}.")
    return 0


def configure_reproduce(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    _add_tolerances(parser)
    parser.add_argument("--timeout", type=seconds, metavar="S", help="stop waiting, with exit code 4")


def run_reproduce(args: argparse.Namespace) -> int:
    def announce(run: Document) -> None:
        note(f"Run {run['id']} repeats run {args.run}, with no cache: {run['url']}")

    client = connect()
    options = _tolerances(args)
    if not args.json and _unit_count(client.status(args.run)) > REPRODUCED_UNITS:
        options |= {"differences": True, "limit": REPRODUCED_UNITS}
    report = client.reproduce(args.run, timeout=args.timeout, submitted=announce, **options)
    if args.json:
        print_json(report)
    else:
        _print_units(report["verdict"], report)
        print(_conclusion(report))
    return _EXIT_CODES[report["check"]["result"]]


def _unit_count(run: Run) -> int:
    return sum(sum(task["counts"].values()) for task in run["tasks"])


def _conclusion(report: Document) -> str:
    original, again = report["runs"]
    check = report["check"]
    if check["result"] == "failed":
        return _with_reasons(f"Not reproduced: run {again} does not bear out run {original}.", check)
    if check["result"] == "cannot_tell":
        return _with_reasons(f"Can't tell whether run {again} reproduces run {original}.", check)
    is_close = report["counts"]["units"][CLOSE] > 0
    how = "within tolerance of" if is_close else "identical to"
    return _with_reasons(f"Reproduced: run {again} is {how} run {original}.", check)


def configure_export(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument(
        "file", metavar="FILE", help="the zip to write, a Workflow Run RO-Crate; with --cwl, a new folder"
    )
    parser.add_argument("--cwl", action="store_true", help="write its workflow and sources as CWL 1.2")
    parser.add_argument("--license", metavar="URL", help="the crate's licence, by its address or name")


def run_export(args: argparse.Namespace) -> int:
    written = connect().export(args.run, args.file, license=args.license, cwl=args.cwl)
    if args.json:
        print_json(written)
        return 0
    if args.cwl:
        command = shlex.join(["cwltool", "--outdir", "results", written["workflow"], written["inputs"]])
        print(f"Wrote run {args.run} to {cell(args.file)}. To run it: {cell(command)}")
        for message in written["notes"]:
            note(message)
        return 0
    print(f"Wrote run {args.run} to {cell(args.file)}, with {counted(written['files'], 'file')}.")
    if written["kept_on_hosts"]:
        note(f"It lacks the outputs that stayed on hosts: those of {', '.join(written['kept_on_hosts'])}.")
    return 0
