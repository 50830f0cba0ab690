"""The true energy of a bent double well. It stands for a costly calculation, such as one by DFT."""

import json
import math
import os
import sys
from pathlib import Path

x, y = map(float, sys.argv[1:])
energy = (x**2 - 1) ** 2 + (y - 0.5 * math.sin(2 * x)) ** 2
Path(os.environ["SIMWEB_OUT"], "summary.json").write_text(json.dumps({"energy": energy}))
