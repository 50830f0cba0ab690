"""Chooses the visited points of which the model is least sure."""

import csv
import json
import math
import os
import sys
from pathlib import Path

from model import Model

model = Model.load(sys.argv[1])
walks = sorted(Path(sys.argv[2]).glob("*/visited.json"))
candidates = [point for walk in walks for point in json.loads(walk.read_text())]
doubt = math.sqrt(max(map(model.variance, candidates)))

chosen = []
for _ in range(int(sys.argv[3])):
    chosen.append(max(candidates, key=model.variance))
    # The variance doesn't depend on the energy, so any will do to keep the next choice away from this one.
    model.learn(chosen[-1], 0)

out = Path(os.environ["SIMWEB_OUT"])
with open(out / "chosen.csv", "w", newline="") as table:
    csv.writer(table).writerows([("x", "y"), *chosen])
(out / "summary.json").write_text(json.dumps({"doubt": doubt}))
