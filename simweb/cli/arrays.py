"""`simweb arrays`."""

import argparse
from typing import Any

from simweb.cli.connection import add_run, connect, count, run_number
from simweb.cli.printing import note, print_csv, print_json, print_table


def configure_arrays(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("task", metavar="TASK")
    parser.add_argument("path", metavar="PATH", help="an output, such as field.h5")
    parser.add_argument(
        "array", metavar="ARRAY", nargs="?", help="print its values as CSV; without it, only list"
    )
    parser.add_argument("--unit", type=count, default=0, metavar="I", help="one unit of a sweep")
    parser.add_argument("--at", metavar="PART", help="an index or a range for each axis, such as 3,:,10:20")
    parser.add_argument(
        "--baseline", type=run_number, metavar="RUN", help="add that run's values, and the difference"
    )


def run_arrays(args: argparse.Namespace) -> int:
    found = connect().arrays(
        args.run, args.task, args.path, args.array, args.unit, at=args.at, baseline=args.baseline
    )
    if args.json:
        print_json(found)
    elif found["view"]:
        _print_values(found["view"])
    else:
        rows = [
            (one["name"], " × ".join(map(str, one["shape"])), one["type"], one["value"])
            for one in found["arrays"]
        ]
        print_table(["name", "shape", "type", "value"], rows, "No arrays.")
    return 0


def _print_values(view: dict[str, Any]) -> None:
    names = ["value"]
    series = view["values"]
    if view["difference"] is not None:
        names = ["baseline", "value", "difference"]
        series = [*series, view["difference"]]
    rows = [[*view["axes"], *names]]
    if view["kind"] == "slice":
        for row, y in enumerate(view["y"]):
            for column, x in enumerate(view["x"]):
                rows.append([y, x, *(_item(_item(values, row) or [], column) for values in series)])
    else:
        axes = [view["x"], view["y"]][: len(view["axes"])]
        rows += [[_item(values, at) for values in axes + series] for at in range(len(view["x"]))]
    print_csv(rows)
    if view["thinned"]:
        note(f"These are the extremes of each stretch of [{view['at']}]. For every value, narrow --at.")


def _item(values: list[Any], at: int) -> Any:
    """One run's array may be shorter than the other's."""
    return values[at] if at < len(values) else None
