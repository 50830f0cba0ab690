"""Write the settings that every simulation shares."""

import json
import os
from pathlib import Path

# The first half of each trajectory is its approach to the limit cycle, and is not measured.
settings = {"v0": 0.0, "settle_fraction": 0.5}
Path(os.environ.get("SIMWEB_OUT", "."), "start.json").write_text(json.dumps(settings))
print("settings:", settings)
