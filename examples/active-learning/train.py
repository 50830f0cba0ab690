"""Adds the new labels to the model.

The error is measured first, on those labels: the model hasn't seen them, and was least sure of them.
"""

import csv
import json
import math
import os
import statistics
import sys
from pathlib import Path

from model import Model

model = Model.load(sys.argv[1])
with open(Path(sys.argv[2], "units.csv"), newline="") as table:
    labels = [
        ([float(row["params.x"]), float(row["params.y"])], float(row["summary.energy"]))
        for row in csv.DictReader(table)
    ]

error = math.sqrt(statistics.mean((model.energy(point) - energy) ** 2 for point, energy in labels))
for point, energy in labels:
    model.learn(point, energy)

out = Path(os.environ["SIMWEB_OUT"])
model.save(out)
# The wells lie at an energy of 0, and the saddle between them at the origin.
summary = {"error": error, "labels": len(model.labels), "barrier": model.energy([0, 0])}
(out / "summary.json").write_text(json.dumps(summary))
