"""A Gaussian process: the energy at a point, and how unsure it is of that."""

import json
import math
from pathlib import Path

LENGTH = 1.0  # over which the energy is taken to vary
JITTER = 1e-8  # keeps the Cholesky factor real where labels lie close together


def kernel(a, b):
    return math.exp(-(math.dist(a, b) ** 2) / (2 * LENGTH**2))


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=False))


class Model:
    def __init__(self):
        self.labels = []  # each a point and its energy
        self.factor = []  # the rows of the kernel matrix's Cholesky factor
        self.weights = []

    @classmethod
    def load(cls, folder):
        """In round 0 the folder is empty, and the model knows nothing."""
        model = cls()
        for file in Path(folder).glob("model.json"):
            for point, energy in json.loads(file.read_text()):
                model.learn(point, energy)
        return model

    def save(self, folder):
        Path(folder, "model.json").write_text(json.dumps(self.labels))

    def learn(self, point, energy):
        row = self._projection(point)
        diagonal = math.sqrt(max(1 - dot(row, row), 0) + JITTER)
        self.weights.append((energy - dot(row, self.weights)) / diagonal)
        self.factor.append([*row, diagonal])
        self.labels.append((point, energy))

    def energy(self, point):
        return dot(self._projection(point), self.weights)

    def variance(self, point):
        row = self._projection(point)
        return 1 - dot(row, row)

    def _projection(self, point):
        found = []
        for (known, _), row in zip(self.labels, self.factor, strict=True):
            found.append((kernel(point, known) - dot(row, found)) / row[-1])
        return found
