"""Which input of the Ishigami function matters? SALib samples, simweb evaluates, SALib analyses.

pip install SALib; python sensitivity.py
"""

import math

import numpy
import simweb
from SALib.analyze import sobol as analysis
from SALib.sample import sobol as sampling


def ishigami(x1, x2, x3, a=7, b=0.1):
    return math.sin(x1) + a * math.sin(x2) ** 2 + b * x3**4 * math.sin(x1)


problem = {"num_vars": 3, "names": ["x1", "x2", "x3"], "bounds": [[-math.pi, math.pi]] * 3}
samples = sampling.sample(problem, 4096, calc_second_order=False, seed=1)
points = [dict(zip(problem["names"], row)) for row in samples.tolist()]

# One call takes microseconds, so each unit makes many. A real model would leave chunksize at 1.
values = simweb.Client().map(ishigami, points, chunksize=2048, group="ishigami")

indices = analysis.analyze(problem, numpy.array(values), calc_second_order=False, seed=1)
for name, first_order in zip(problem["names"], indices["S1"]):
    print(f"S1({name}) = {first_order:.3f}")
