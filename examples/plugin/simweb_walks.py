"""Two task types: one that spreads its work over the fleet, and one that runs a command."""

import math
import random
from collections import Counter
from typing import Literal

from pydantic import Field
from simweb.plugins import CommandType, ParallelType, Settings


class RandomWalk(ParallelType):
    """Walks on a line. The mean square of their end points tends to the number of steps."""

    class Settings(Settings):
        walkers: int = Field(gt=0)
        steps: int = Field(100, gt=0)
        walkers_per_unit: int = Field(1000, gt=0)

    outputs = ["histogram"]
    resources = {"cpus": 1, "time": "10m"}

    def count(self, settings, context):
        return math.ceil(settings.walkers / settings.walkers_per_unit)

    def compute(self, settings, context, part):
        walkers = min(settings.walkers_per_unit, settings.walkers - part * settings.walkers_per_unit)
        coin = random.Random(context.seed)
        ends = [2 * coin.getrandbits(settings.steps).bit_count() - settings.steps for _ in range(walkers)]
        (context.out / "ends.txt").write_text(" ".join(map(str, ends)))
        return {"walkers": walkers}

    def merge(self, settings, context, parts):
        ends = [int(word) for part in parts for word in (part.folder / "ends.txt").read_text().split()]
        rows = "".join(f"{end},{count}\n" for end, count in sorted(Counter(ends).items()))
        (context.out / "histogram" / "ends.csv").write_text("end,walkers\n" + rows)
        return {"walkers": len(ends), "mean_square": sum(end * end for end in ends) / len(ends)}


class Pack(CommandType):
    """Packs its input into one archive."""

    class Settings(Settings):
        format: Literal["tar", "tar.gz"] = "tar.gz"

    inputs = ["files"]
    outputs = ["archive"]

    def command(self, settings, context):
        archive = context.out / "archive" / f"files.{settings.format}"
        return ["tar", "--auto-compress", "-cf", archive, "-C", context.inputs["files"], "."]
