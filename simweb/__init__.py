"""simweb runs simulations on a lab's machines, and says what changed between runs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simweb.client.errors import (
    Damaged,
    Invalid,
    NotFound,
    Refused,
    RunFailed,
    SimwebError,
    TimedOut,
    Unreachable,
)
from workers.protocol import RELEASE as __version__

if TYPE_CHECKING:
    from simweb.client.api import Client

__all__ = [
    "Client",
    "Damaged",
    "Invalid",
    "NotFound",
    "Refused",
    "RunFailed",
    "SimwebError",
    "TimedOut",
    "Unreachable",
    "__version__",
]


def __getattr__(name: str) -> Any:
    # The server and the workers import this package too, and have no use for the client.
    if name == "Client":
        return import_module("simweb.client.api").Client
    raise AttributeError(f"module 'simweb' has no attribute {name!r}")
