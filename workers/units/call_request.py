"""What the harness is told, for `call` tasks and plugins' task types."""

from pathlib import Path
from typing import Any

from workers.units.variables import UnitView

# One file that needs only the standard library. `PYTHON harness.py REQUEST.json` runs one unit.
HARNESS = Path(__file__).with_name("harness.py")
# What serves the calls of `map` and `executor`. It needs a copy of the harness beside it.
CALL_SERVER = Path(__file__).with_name("call_server.py")
# Tried in this order, on the unit's PATH.
PYTHONS = ("python3", "python")


def call_request(view: UnitView) -> dict[str, Any]:
    """The harness runs in the unit's starting folder, and reads the rest from its `SIMWEB_*` variables."""
    return {"call": view.lease.work.call, "params": view.params}
