"""Integrate one oscillator, and measure its limit cycle."""

import argparse
import csv
import json
import os
from pathlib import Path

import plot
import solver


def integrate(mu, state, dt, steps):
    def slope(y):
        return [y[1], mu * (1 - y[0] * y[0]) * y[1] - y[0]]

    with open(os.environ.get("SIMWEB_PROGRESS", os.devnull), "a", buffering=1) as progress:
        for n in range(steps + 1):
            yield (n * dt, *state)
            if n % max(steps // 200, 1) == 0:
                print(json.dumps({"t": n * dt, "x": state[0], "v": state[1]}), file=progress)
            if n % max(steps // 10, 1) == 0:
                print(f"t = {n * dt:6.1f}   x = {state[0]:+.5f}   v = {state[1]:+.5f}")
            state = solver.step(slope, state, dt)


def measure(rows):
    rises = [t - x * (u - t) / (y - x) for (t, x, _), (u, y, _) in zip(rows, rows[1:]) if x < 0 <= y]
    if len(rises) < 2:
        raise SystemExit("There is no whole cycle to measure; use a smaller dt or a longer duration.")
    return {"amplitude": max(abs(x) for _, x, _ in rows), "period": (rises[-1] - rises[0]) / (len(rises) - 1)}


parser = argparse.ArgumentParser(description=__doc__)
for name in ("--mu", "--x0", "--dt", "--duration"):
    parser.add_argument(name, type=float, required=True)
parser.add_argument("start", type=Path, help="the folder that holds start.json")
args = parser.parse_args()

start = json.loads((args.start / "start.json").read_text())
rows = list(integrate(args.mu, [args.x0, start["v0"]], args.dt, round(args.duration / args.dt)))
summary = measure(rows[int(len(rows) * start["settle_fraction"]) :])
print(f"{solver.step.__name__}: amplitude {summary['amplitude']:.5f}, period {summary['period']:.5f}")

out = Path(os.environ.get("SIMWEB_OUT", "."))
(out / "summary.json").write_text(json.dumps(summary))
(out / "phase.svg").write_text(plot.line([(x, v) for _, x, v in rows[::2]], "x", "v"))
with open(out / "trajectory.csv", "w", newline="") as file:
    csv.writer(file).writerows([("t", "x", "v"), *((round(t, 9), x, v) for t, x, v in rows)])
