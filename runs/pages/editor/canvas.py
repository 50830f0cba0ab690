"""Places the editor's cards from left to right, with a wire to each input. Sizes are CSS pixels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

# These are also in static/css/drawing.css.
WIDTH, HEAD, PORT = 184, 72, 24
ACROSS, DOWN = 48, 16


class Wire(NamedTuple):
    source: str
    target: str
    port: int
    path: str  # for SVG
    closes_cycle: bool


@dataclass
class Canvas:
    corners: dict[str, tuple[int, int]]  # each card's left and top
    wires: list[Wire]
    width: int
    height: int


def lay_out(ports: Mapping[str, Sequence[str]], starts: Mapping[tuple[str, int], int]) -> Canvas:
    """`ports` has each card's ports, as the keys of the cards that feed them. Any other key feeds nothing.

    A wire starts at its source's head, unless `starts` gives a row of the source for its card and port.
    """
    levels = _levels(ports)
    heights = {key: HEAD + PORT * len(sources) for key, sources in ports.items()}
    columns = defaultdict(list)
    for key in ports:
        columns[levels[key]].append(key)
    reach = dict(levels)  # the last column that a card's wires go to
    for key, sources in ports.items():
        for source in filter(ports.__contains__, sources):
            reach[source] = max(reach[source], levels[key])

    tops: dict[str, int] = {}
    lanes: dict[tuple[str, int], int] = {}  # the height at which a card's wires leave a column
    for level in sorted(columns):
        # Wires that pass this column get a lane between its cards, rather than run behind them.
        wishes: dict[str, float] = {key: lanes[key, level - 1] for key in tops if reach[key] > level}
        for key in columns[level]:
            wishes[key] = fmean([tops[source] for source in ports[key] if source in tops] or [0])
        free = 0
        for key in sorted(wishes, key=wishes.__getitem__):
            top = max(free, round(wishes[key]))
            if levels[key] == level:
                tops[key] = top
                lanes[key, level] = top + HEAD // 2
                free = top + heights[key] + DOWN
            else:
                lanes[key, level] = top
                free = top + DOWN

    wires = []
    for key, sources in ports.items():
        for port, source in enumerate(sources):
            if source in ports:
                passed = range(levels[source], max(levels[key], levels[source] + 1))
                route = {level: lanes[source, level] for level in passed}
                if (key, port) in starts:
                    route[levels[source]] = tops[source] + _middle_of(starts[key, port])
                path = _path(route, (_left(levels[key]), tops[key] + _middle_of(port)))
                wires.append(Wire(source, key, port, path, levels[source] >= levels[key]))
    bottoms = [*(tops[key] + heights[key] for key in ports), *lanes.values()]
    corners = {key: (_left(levels[key]), tops[key]) for key in ports}
    return Canvas(corners, wires, _left(max(columns, default=0)) + WIDTH, max(bottoms, default=0))


def _middle_of(row: int) -> int:
    return HEAD + PORT * row + PORT // 2


def _left(level: int) -> int:
    return level * (WIDTH + ACROSS)


def _levels(ports: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """A typed workflow may have a cycle. Its first task in the file then goes first."""
    levels: dict[str, int] = {}
    while waiting := [key for key in ports if key not in levels]:
        ready = [key for key in waiting if all(name in levels or name not in ports for name in ports[key])]
        for key in ready or waiting[:1]:
            levels[key] = max((levels[name] + 1 for name in ports[key] if name in levels), default=0)
    return levels


def _path(lanes: dict[int, int], end: tuple[int, int]) -> str:
    first, *others = lanes
    height = lanes[first]
    right = _left(first) + WIDTH
    path = f"M{right} {height}"
    for level in others:
        path += _curve((right, height), (_left(level), lanes[level]))
        height = lanes[level]
        right = _left(level) + WIDTH
        path += f"H{right}"
    return path + _curve((right, height), end)


def _curve(start: tuple[int, int], end: tuple[int, int]) -> str:
    pull = ACROSS * 2 // 3
    return f"C{start[0] + pull} {start[1]} {end[0] - pull} {end[1]} {end[0]} {end[1]}"
