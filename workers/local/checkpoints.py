"""Saves a unit's checkpoint folder, now and then while it runs and once more if it doesn't succeed."""

import time

from workers.launcher import Services
from workers.link.blob_cache import hashes_of
from workers.local.secrets.files import new_collection
from workers.local.secrets.spellings import Secrets
from workers.protocol.files import Entry
from workers.protocol.orders import Lease, UnitOrder
from workers.protocol.reports import Checkpointed
from workers.units.endings import FinalReport
from workers.units.folders import signature, walk
from workers.units.outputs import Collection

FIRST_LOOK_SECONDS = 1.0
# What saving is taken to cost, at the least, for each byte that has to cross the network.
SECONDS_A_BYTE = 1 / 50e6


class Checkpoints:
    """The pause between saves grows with the unit's age, and is at least 20 times what a save costs."""

    def __init__(
        self, services: Services, lease: Lease, unit: UnitOrder, home: str, adopted: bool, secrets: Secrets
    ) -> None:
        self._secrets = secrets
        self._services = services
        self._lease = lease
        self._unit = unit
        self._home = home
        self._folder = f"{home}/checkpoint"
        self._saved: list[Entry] | None = None if adopted else unit.checkpoint
        self._seen: dict[str, tuple[int, ...]] = {}
        self._started = time.monotonic()
        self._due = self._started + min(FIRST_LOOK_SECONDS, services.settings.checkpoint_interval)

    def save_if_due(self) -> None:
        now = time.monotonic()
        if now < self._due:
            return
        self._due = now + FIRST_LOOK_SECONDS
        files = self._files()
        if not files or files == self._seen or self._last_save_is_unsent():
            return
        collection = self._collect()
        size = sum(entry.get("size", 0) for entry in collection.entries)
        cost = time.monotonic() - now + size * SECONDS_A_BYTE
        # A copy made while the unit was writing could mix two checkpoints.
        if collection.failure or self._files() != files:
            self._due = now + cost * 5
            return
        self._seen = files
        if collection.entries != self._saved:
            # The server has the last save, and a week of them would overrun the cache.
            outdated = set(hashes_of(self._saved or [])) - set(hashes_of(collection.entries))
            self._services.cache.unpin(self._lease.id, outdated - self._services.spool.unsent(self._lease.id))
            self._saved = collection.entries
            event = Checkpointed(lease=self._lease.id, index=self._unit.index, files=self._saved)
            self._services.spool.add(event, collection.inline)
        pause = max((now - self._started) / 4, cost * 20, FIRST_LOOK_SECONDS)
        self._due = now + min(pause, max(self._services.settings.checkpoint_interval, cost * 2))

    def add_last_to(self, report: FinalReport) -> dict[str, bytes]:
        """The checkpoint as the unit left it. Gives the files that must go inline with the report."""
        collection = self._collect()
        report.add_checkpoint(collection, self._saved)
        return {} if report.checkpoint is None else collection.inline

    def _last_save_is_unsent(self) -> bool:
        """While it waits for the server, another would only fill the disk."""
        outbox = self._services.spool.outboxes.get(self._lease.id)
        return any(item.event.kind == "checkpointed" for item in (outbox.pending[:] if outbox else []))

    def _collect(self) -> Collection:
        collection = new_collection(
            self._services.cache, self._lease, self._secrets, may_mask=False, home=self._home
        )
        collection.add_folder(self._folder)
        return collection

    def _files(self) -> dict[str, tuple[int, ...]]:
        return {path: signature(info) for path, info in walk(self._folder)}
