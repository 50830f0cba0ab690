"""`simweb usage` and `cleanup`."""

import argparse
from typing import Any

from simweb.cli.connection import connect, count
from simweb.cli.printing import print_json, print_table, size, span
from workers.protocol.quantities import format_size, parse_time

FIGURES = ["SIZE", "CODE", "OUTPUTS", "LOGS", "CPU TIME"]
SHOWN = 30


def configure_usage(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--group", metavar="G", help="only this group and its runs")
    parser.add_argument("--limit", type=count, default=20, metavar="N", help="the N largest (default 20)")


def configure_cleanup(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "A run must match every filter. With no filter, no run is deleted. Starred runs never are."
    )
    parser.add_argument("--older-than", type=_time, metavar="TIME", help="ended longer ago, such as 90d")
    parser.add_argument("--group", metavar="G")
    parser.add_argument("--state", metavar="S", help="succeeded, failed or cancelled; several with commas")
    parser.add_argument("--trials", action="store_const", const=True, help="trials of bisections that ended")
    parser.add_argument(
        "--grace", type=_time, metavar="TIME", help="spare files used within this time (default 1h)"
    )
    parser.add_argument("--dry-run", action="store_true", help="say what would go, and change nothing")


def run_usage(args: argparse.Namespace) -> int:
    usage = connect().transport.get("usage/", group=args.group, limit=args.limit)
    if args.json:
        print_json(usage)
        return 0
    totals = (f"{name} {format_size(usage[name])}" for name in ("files", "logs", "database", "free"))
    print(f"On the server: {', '.join(totals)}.")
    if usage["runs"]:
        print()
        groups = ([g["group"] or "(none)", g["runs"], *_figures(g)] for g in usage["groups"])
        print_table(["GROUP", "RUNS", *FIGURES], groups)
        print()
        runs = (
            [r["id"], r["name"], r["group"], "yes" if r["starred"] else "", *_figures(r)]
            for r in usage["runs"]
        )
        print_table(["RUN", "NAME", "GROUP", "STARRED", *FIGURES], runs)
    return 0


def run_cleanup(args: argparse.Namespace) -> int:
    names = ("older_than", "group", "state", "trials", "grace", "dry_run")
    asked = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    done = connect().transport.send("POST", "cleanup/", asked, repeatable=args.dry_run)
    if args.json:
        print_json(done)
        return 0
    deleted, freed = ("Would delete", "Would free") if args.dry_run else ("Deleted", "Freed")
    print(f"{deleted} {_runs(done['runs'])}.")
    if done["starred"]:
        print(f"Spared for their stars: {_runs(done['starred'])}.")
    if done.get("built_on"):
        print(f"Spared, as later runs use their units: {_runs(done['built_on'])}.")
    if done.get("named"):
        print(f"Spared for their names: {_runs(done['named'])}.")
    print(f"{freed} {format_size(done['freed'])}.")
    if done["recent"]:
        print(f"Another {format_size(done['recent'])} was used too recently; a later cleanup will free it.")
    return 0


def _time(text: str) -> float:
    """Always with a unit: a bare 30, meant as days, would delete nearly everything."""
    try:
        return parse_time(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _figures(item: dict[str, Any]) -> list[str]:
    return [*(size(item[name]) for name in ("size", "code", "outputs", "logs")), span(item["cpu_seconds"])]


def _runs(ids: list[int]) -> str:
    if not ids:
        return "no run"
    if len(ids) == 1:
        return f"run {ids[0]}"
    text = f"runs {', '.join(map(str, ids[:SHOWN]))}"
    if len(ids) > SHOWN:
        text += f" and {len(ids) - SHOWN:,} more"
    return text
