"""Lays out a workflow's tasks from left to right. Sizes are CSS pixels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

WIDTH, HEIGHT = 208, 66
ACROSS, DOWN = 52, 14


@dataclass
class Graph:
    nodes: list[tuple[Any, int, int]]  # each task, with its left and top
    edges: list[str]  # SVG paths
    width: int
    height: int


def lay_out(tasks: Sequence[Any], needs: Mapping[str, Sequence[str]]) -> Graph:
    """`needs` holds the same tasks in the same order, each after those that it depends on."""
    parents = _direct(needs)
    depth: dict[str, int] = {}
    columns = defaultdict(list)
    for name in needs:
        depth[name] = max((depth[parent] + 1 for parent in parents[name]), default=0)
        columns[depth[name]].append(name)
    tops: dict[str, int] = {}
    for column in columns.values():
        wishes = {name: fmean([tops[parent] for parent in parents[name]] or [0]) for name in column}
        free = 0
        for name in sorted(column, key=wishes.__getitem__):
            tops[name] = max(free, round(wishes[name]))
            free = tops[name] + HEIGHT + DOWN
    lefts = {name: level * (WIDTH + ACROSS) for name, level in depth.items()}
    return Graph(
        [(task, lefts[name], tops[name]) for task, name in zip(tasks, needs, strict=True)],
        [_edge(lefts[p] + WIDTH, tops[p], lefts[name], tops[name]) for name in needs for p in parents[name]],
        max(lefts.values(), default=0) + WIDTH,
        max(tops.values(), default=0) + HEIGHT,
    )


def _direct(needs: Mapping[str, Sequence[str]]) -> dict[str, list[str]]:
    """Without the edges that others imply, which would only run behind the nodes."""
    ancestors: dict[str, set[str]] = {}
    direct = {}
    for name, parents in needs.items():
        implied = set().union(*(ancestors[parent] for parent in parents))
        ancestors[name] = implied.union(parents)
        direct[name] = [parent for parent in parents if parent not in implied]
    return direct


def _edge(start: int, start_top: int, end: int, end_top: int) -> str:
    y1, y2, bend = start_top + HEIGHT // 2, end_top + HEIGHT // 2, end - ACROSS // 2
    return f"M{start} {y1}H{end - ACROSS}C{bend} {y1} {bend} {y2} {end - 4} {y2}m-3 -4l5 4l-5 4"
