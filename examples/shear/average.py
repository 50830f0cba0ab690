"""The mean viscosity of one point's seeds, and its standard error."""

import csv
import json
import statistics
import sys
from pathlib import Path

seeds, out = map(Path, sys.argv[1:])
with open(seeds / "units.csv") as table:
    values = [float(row["summary.viscosity"]) for row in csv.DictReader(table)]
summary = {"viscosity": statistics.mean(values), "seeds": len(values)}
if len(values) > 1:
    summary["error"] = statistics.stdev(values) / len(values) ** 0.5
(out / "summary.json").write_text(json.dumps(summary))
