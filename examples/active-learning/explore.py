"""A Metropolis walk on the model's energy, which finds where the model will be used."""

import json
import math
import os
import random
import sys
from pathlib import Path

from model import Model

STEPS = 600
STEP_SIZE = 0.5
WALL = 1.5

model = Model.load(sys.argv[1])
temperature = float(sys.argv[2])
generator = random.Random(int(sys.argv[3]))

point = [0.0, 0.0]
energy = model.energy(point)
visited = []
for _ in range(STEPS):
    trial = [coordinate + generator.gauss(0, STEP_SIZE) for coordinate in point]
    if max(map(abs, trial)) > WALL:
        continue
    trial_energy = model.energy(trial)
    if generator.random() < math.exp(min((energy - trial_energy) / temperature, 0)):
        point = trial
        energy = trial_energy
        visited.append(point)

out = Path(os.environ["SIMWEB_OUT"])
(out / "visited.json").write_text(json.dumps(visited))
(out / "summary.json").write_text(json.dumps({"acceptance": len(visited) / STEPS}))
