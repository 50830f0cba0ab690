"""Takes results anew from the files of a cached unit, so that changing `results` repeats no simulation."""

import logging
import os
import threading

from workers.link.blob_cache import BlobCache, Unavailable
from workers.protocol.orders import Lease, UnitOrder
from workers.protocol.reports import Reused
from workers.units.results.copies import on_disk
from workers.units.results.taking import Copy, Places, Taker

log = logging.getLogger(__name__)


def reuse(
    cache: BlobCache,
    taker: Taker,
    lease: Lease,
    unit: UnitOrder,
    result: str,
    stop: threading.Event | None = None,
) -> Reused | None:
    """The event for reusing that offered result. None if its files can't be had, so the unit must run."""
    event = Reused(lease=lease.id, index=unit.index, result=result)
    kept = unit.kept.get(result)
    if not kept:
        return event
    hashes = [entry["sha256"] for entry in (*kept.files.values(), kept.log) if entry]
    try:
        cache.fetch(lease.id, hashes, stop)
        with on_disk(cache, hashes) as paths:
            places = Places(
                log=paths[kept.log["sha256"]] if kept.log else os.devnull,
                log_lacks_end=kept.log_lacks_end,
                copies={glob: Copy(file["path"], paths[file["sha256"]]) for glob, file in kept.files.items()},
            )
            found = taker.take({name: lease.work.results[name] for name in kept.names}, places)
    except (Unavailable, OSError) as error:
        log.warning("Unit %s of run %s runs again, as %s", unit.index, lease.run, error)
        return None
    return event.model_copy(
        update={"taken_from": kept.attempt, "results": found.taken, "curves": found.curves}
    )
