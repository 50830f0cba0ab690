"""Whether the cluster answers, and when to try again if it doesn't."""

import logging
import time

from workers.clusters.transports.ssh import is_refusal

log = logging.getLogger(__name__)

MAX_PAUSE = 300
# Sites lock an account, or ban an address, after a few refused logins.
REFUSED_PAUSE = 60


class Backoff:
    """The longer something has been failing, the longer the pause before the next try."""

    def __init__(self) -> None:
        self.retry_at = 0.0
        self.failing_since: float | None = None

    def reset(self) -> None:
        self.retry_at, self.failing_since = 0.0, None

    def failed(self, cause: str, least: float) -> None:
        now = time.monotonic()
        self.failing_since = self.failing_since or now
        least = REFUSED_PAUSE if is_refusal(cause) else least
        self.retry_at = now + min(max((now - self.failing_since) / 2, least), MAX_PAUSE)


class Reach:
    def __init__(self) -> None:
        self.trouble = ""
        self._backoff = Backoff()
        self._last_contact: float | None = None

    @property
    def retry_at(self) -> float:
        return self._backoff.retry_at

    def succeeded(self) -> None:
        self.trouble, self._last_contact = "", time.time()
        self._backoff.reset()

    def failed(self, what: str, cause: str) -> None:
        """A dropped connection is no trouble if the next login works."""
        first = self._backoff.failing_since is None
        self._backoff.failed(cause, 0 if first else 1)
        if first and self._last_contact and not is_refusal(cause):
            log.info("Logging in to the cluster again (%s).", cause)
            return
        contact = "no contact yet"
        if self._last_contact:
            contact = time.strftime("last contact %Y-%m-%d %H:%M:%S UTC", time.gmtime(self._last_contact))
        self.trouble = f"{what} ({contact}): {cause}"
