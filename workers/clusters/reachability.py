"""Whether the cluster answers, and when to log in again if it doesn't."""

import logging
import time

from workers.clusters.transports.ssh import is_refusal
from workers.protocol.backoff import OutageBackoff

log = logging.getLogger(__name__)

MAX_PAUSE = 300
# Sites lock an account, or ban an address, after a few refused logins.
REFUSED_PAUSE = 60


def shortest_pause(cause: str, usual: float) -> float:
    if is_refusal(cause):
        return REFUSED_PAUSE
    return usual


class Reachability:
    def __init__(self, longest_pause: float = MAX_PAUSE) -> None:
        self.trouble = ""  # for the host's page; empty while the cluster answers
        self._backoff = OutageBackoff(longest_pause)
        self._last_contact: float | None = None

    @property
    def retry_at(self) -> float:
        return self._backoff.retry_at

    def succeeded(self) -> None:
        self.trouble = ""
        self._last_contact = time.time()
        self._backoff.reset()

    def failed(self, what: str, cause: str) -> None:
        is_first_failure = self._backoff.failing_since is None
        self._backoff.failed(shortest_pause(cause, usual=0 if is_first_failure else 1))
        if is_first_failure and self._last_contact and not is_refusal(cause):
            # Connections drop now and then. It is only worth reporting if the next login fails too.
            log.info("Logging in to the cluster again (%s).", cause)
            return
        contact = "no contact yet"
        if self._last_contact:
            contact = time.strftime("last contact %Y-%m-%d %H:%M:%S UTC", time.gmtime(self._last_contact))
        self.trouble = f"{what} ({contact}): {cause}"
