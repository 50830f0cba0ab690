"""The seam between a worker and its way of running units: as local processes, or on a cluster."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from workers.link.blob_cache import BlobCache
from workers.link.http import ServerApi
from workers.link.spool import Recovered, Spool
from workers.protocol.capabilities import Capabilities
from workers.protocol.orders import Lease, Peek, Recall, Stop
from workers.settings import Settings
from workers.units.results.taking import Taker


@dataclass(frozen=True)
class Services:
    """What the worker lends its launcher. All of it is safe to use from any thread."""

    settings: Settings
    spool: Spool  # events, logs and notes go in; the worker gets them to the server
    cache: BlobCache  # snapshots and inputs come out; outputs and checkpoints go in
    environ: Mapping[str, str]  # the worker's own, less simweb's settings and secrets
    rebooted: bool = False  # since the last worker on this data folder, whose last writes may be gone
    instance: str = ""  # random, and the same for every worker on this data folder
    taker: Taker = field(default_factory=Taker)
    server: ServerApi | None = None  # to ask for a lease's secrets


@dataclass(frozen=True)
class Status:
    capabilities: Capabilities
    trouble: str = ""  # why it can take no new work now
    load: float | None = None
    memory_used: int | None = None


class Launcher(Protocol):
    """Runs leases, and tells what becomes of them by adding events to the spool.

    The spool knows which leases are held: each from `start` until the server accepts its `Closed`.
    `start`, `stop`, `recall`, `peek` and `forget` must return at once, and never raise. They may name a
    lease that has just closed, which `stop` and `forget` ignore.
    """

    name: str  # the host's name, unless `--name` gives one; empty leaves it to the token

    def recover(self, leases: Sequence[Recovered]) -> None:
        """Go on with the leases that the last worker left open. Called once, before any order."""

    def status(self, check_paths: Sequence[str]) -> Status:
        """Called about once a heartbeat, and when `check_paths` changes. It may take a moment."""

    def start(self, lease: Lease) -> None:
        """A lease that is new, and already in the spool."""

    def stop(self, order: Stop) -> None: ...

    def recall(self, order: Recall) -> None:
        """Always answered with `Released`."""

    def peek(self, order: Peek) -> None:
        """Always answered with `Peeked`."""

    def forget(self, lease: str) -> None:
        """The server has no use for this lease: kill it. The spool already ignores its events."""

    def shut_down(self, end_units: bool) -> None:
        """Return within a few seconds, having ended the units as `preempted` or left them for `recover`."""
