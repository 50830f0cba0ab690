"""Asks the server for a lease's secrets, which are then only ever in memory."""

import threading

from workers.link.blob_cache import Interrupted, Unavailable
from workers.link.http import Refused, ServerApi, Unreachable
from workers.protocol.backoff import Backoff
from workers.protocol.orders import Lease


def fetch_secrets(server: ServerApi, lease: Lease, stop: threading.Event) -> dict[str, str]:
    """Waits out any outage of the server, until `stop` is set. A lease always gets the same values."""
    backoff = Backoff(first=0.1, longest=2)
    while True:
        try:
            return server.secrets(lease.id)
        except Refused as error:
            raise Unavailable(f"it was not given its secrets. {error}") from None
        except Unreachable:
            if stop.wait(backoff.next_pause()):
                raise Interrupted from None
