"""Whether the cluster answers, and when to try again if it doesn't."""

import logging
import time

from workers.clusters.transports.ssh import is_refusal

log = logging.getLogger(__name__)

MAX_PAUSE = 300
# Sites lock an account, or ban an address, after a few refused logins.
REFUSED_PAUSE = 60


class Reach:
    def __init__(self) -> None:
        self.trouble = ""
        self.retry_at = 0.0
        self._last_contact: float | None = None
        self._failing_since: float | None = None

    def succeeded(self) -> None:
        self.trouble, self._failing_since, self._last_contact = "", None, time.time()

    def failed(self, what: str, cause: str) -> None:
        """A dropped connection is no trouble if the next login works."""
        now, first = time.monotonic(), self._failing_since is None
        self._failing_since = self._failing_since or now
        least = REFUSED_PAUSE if is_refusal(cause) else 0 if first else 1
        self.retry_at = now + min(max((now - self._failing_since) / 2, least), MAX_PAUSE)
        if first and self._last_contact and not least:
            log.info("Logging in to the cluster again (%s).", cause)
            return
        contact = "no contact yet"
        if self._last_contact:
            contact = time.strftime("last contact %Y-%m-%d %H:%M:%S UTC", time.gmtime(self._last_contact))
        self.trouble = f"{what} ({contact}): {cause}"
