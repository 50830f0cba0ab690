"""Viscosity against the logarithm of the shear rate, as an SVG with a curve for each state point."""

import csv
import math
import sys
from collections import defaultdict
from html import escape
from itertools import cycle
from pathlib import Path

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7"]

averages, heading, out = sys.argv[1:]
curves = defaultdict(list)
with open(Path(averages, "units.csv")) as table:
    for row in csv.DictReader(table):
        label = f"T = {row['params.temperature']}, ρ = {row['params.density']}"
        curves[label].append((float(row["params.rate"]), float(row["summary.viscosity"])))
sheared_at = sorted({rate for curve in curves.values() for rate, _ in curve})
highest = max(viscosity for curve in curves.values() for _, viscosity in curve)


def x(rate):
    span = math.log(sheared_at[-1] / sheared_at[0]) or 1
    return 70 + 380 * math.log(rate / sheared_at[0]) / span


def y(viscosity):
    return 320 - 270 * viscosity / highest


parts = [
    f'<text x="70" y="24" font-size="16">{escape(heading)}</text>',
    '<path d="M60 40V320H460" fill="none" stroke="black"/>',
    '<text x="230" y="358">shear rate</text>',
]
for rate in sheared_at:
    parts.append(f'<text x="{x(rate):.1f}" y="338" text-anchor="middle">{rate:g}</text>')
for viscosity in (0, highest / 2, highest):
    parts.append(f'<text x="52" y="{y(viscosity):.1f}" text-anchor="end">{viscosity:.2f}</text>')
for line, (colour, (label, curve)) in enumerate(zip(cycle(COLOURS), curves.items())):
    points = " ".join(f"{x(rate):.1f},{y(viscosity):.1f}" for rate, viscosity in sorted(curve))
    parts.append(f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="2"/>')
    parts.append(f'<text x="475" y="{60 + 20 * line}" fill="{colour}">{label}</text>')
start = '<svg xmlns="http://www.w3.org/2000/svg" width="640" height="370" font-family="sans-serif">'
Path(out, "viscosity.svg").write_text("\n".join([start, *parts, "</svg>"]), encoding="utf-8")
