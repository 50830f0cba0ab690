"""Turn the time constant that ngspice measured into the unit's summary."""

import json
import os
import re
import sys
from pathlib import Path

found = re.search(r"^tau\s*=\s*(\S+)", Path(sys.argv[1]).read_text(), re.MULTILINE)
if not found:
    raise SystemExit("ngspice measured no time constant; its log is above.")
tau = float(found[1])
expected = float(os.environ["SIMWEB_PARAM_r"]) * float(os.environ["SIMWEB_PARAM_c"])
summary = {"tau": tau, "relative_error": abs(tau / expected - 1)}
Path(os.environ["SIMWEB_OUT"], "summary.json").write_text(json.dumps(summary))
