"""Heat spreads from a hot spot in a square plate whose edges are held at zero.

Each implicit Euler step is solved by conjugate gradients. It knows nothing of simweb.
"""

import argparse

import h5py
import numpy as np

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cells", type=int, default=64)
parser.add_argument("--diffusivity", type=float, default=1.0)
parser.add_argument("--tolerance", type=float, default=1e-10)
args = parser.parse_args()

STEPS = 100
DT = 1e-4
spacing = 1 / args.cells
x = np.linspace(0, 1, args.cells + 1)[1:-1]


def implicit_step(u):
    """The matrix of one step, times u."""
    edged = np.pad(u, 1)
    neighbours = edged[2:, 1:-1] + edged[:-2, 1:-1] + edged[1:-1, 2:] + edged[1:-1, :-2]
    return u - DT * args.diffusivity * (neighbours - 4 * u) / spacing**2


def solve(before):
    u = before.copy()
    residual = before - implicit_step(u)
    direction = residual.copy()
    iterations = 0
    while np.linalg.norm(residual) > args.tolerance * np.linalg.norm(before):
        product = implicit_step(direction)
        squared = np.vdot(residual, residual)
        length = squared / np.vdot(direction, product)
        u += length * direction
        residual -= length * product
        direction = residual + np.vdot(residual, residual) / squared * direction
        iterations += 1
    return u, iterations


u = np.exp(-((x[:, None] - 0.375) ** 2 + (x[None, :] - 0.5) ** 2) / 0.01)
print(f"{'time':>8} {'heat':>18} {'iterations':>10}")
for step in range(1, STEPS + 1):
    u, iterations = solve(u)
    print(f"{step * DT:8.4f} {u.sum() * spacing**2:18.12e} {iterations:10d}", flush=True)

with h5py.File("field.h5", "w") as file:
    file["x"] = x
    file["u"] = u
