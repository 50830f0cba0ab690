"""Gather the sweep, and hold it against the known periods."""

import csv
import json
import os
import sys
from pathlib import Path

import plot

KNOWN_PERIODS = {0.5: 6.38068, 1.0: 6.66329, 2.0: 7.62987}

with open(Path(sys.argv[1], "units.csv"), newline="") as file:
    units = list(csv.DictReader(file))
periods = sorted((float(unit["params.mu"]), float(unit["summary.period"])) for unit in units)
errors = [abs(period / KNOWN_PERIODS[mu] - 1) for mu, period in periods if mu in KNOWN_PERIODS]
summary = {
    "simulations": len(units),
    "largest_amplitude": max(float(unit["summary.amplitude"]) for unit in units),
    "worst_period_error": max(errors, default=None),
}
print(json.dumps(summary, indent=2))

out = Path(os.environ.get("SIMWEB_OUT", "."))
(out / "summary.json").write_text(json.dumps(summary))
(out / "period.svg").write_text(plot.line(periods, "mu", "period"))
