"""Webhooks: where they may go, how they are signed, and sending one."""

import hmac
import re
import time
from urllib.parse import unquote, urlsplit

from django.utils.crypto import salted_hmac

from runs.core.problems import Invalid
from runs.models import Identity, WebhookAddress
from workers.protocol import RELEASE

TIMEOUT_SECONDS = 10
_PORTS = {"http": 80, "https": 443}
# Only what every URL parser reads alike, so that the address that is checked is the one that is called.
_PLAIN = re.compile(
    r"https?://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?([/?][\w.~!$&'()*+,;=:@%/?-]*)?",
    re.ASCII | re.IGNORECASE,
)


class Undelivered(Exception):
    """The receiver didn't take it, and may yet."""


def _place(url: str) -> list[object] | None:
    """The scheme, host, port and each part of the path. None if the address isn't plain."""
    if not _PLAIN.fullmatch(url):
        return None
    try:
        parts = urlsplit(url)
        origin = [parts.scheme, parts.hostname, parts.port or _PORTS[parts.scheme]]
    except ValueError:
        return None
    if any(step.partition(";")[0] in (".", "..") for step in re.split(r"[/\\]", unquote(parts.path))):
        return None
    return [*origin, *parts.path.rstrip("/").split("/")[1:]]


def check_address(url: str) -> None:
    if not (place := _place(url)):
        raise Invalid('A webhook address starts with http:// or https://, and has no password, "#" or "..".')
    prefixes = list(WebhookAddress.objects.values_list("prefix", flat=True))
    if not any(place[: len(allowed)] == allowed for allowed in filter(None, map(_place, prefixes))):
        raise Invalid('Webhooks may not go there. Ask an admin to add it to "Allowed webhook addresses".')


def secret_of(identity: Identity) -> str:
    """It follows from the server's secret key, so the database doesn't hold it."""
    return salted_hmac("webhook secret", str(identity.id), algorithm="sha256").hexdigest()


def signature(secret: str, timestamp: str, body: bytes) -> str:
    return "sha256=" + hmac.digest(secret.encode(), timestamp.encode() + b"." + body, "sha256").hex()


def post(url: str, identity: Identity, delivery_id: int, body: bytes) -> None:
    import httpx  # the server needs it for nothing else

    check_address(url)
    timestamp = str(int(time.time()))
    headers = {
        "Content-Type": "application/json",
        "User-Agent": f"simweb/{RELEASE}",
        "X-Simweb-Delivery": str(delivery_id),
        "X-Simweb-Timestamp": timestamp,
        "X-Simweb-Signature": signature(secret_of(identity), timestamp, body),
    }
    try:
        # As a stream, so that the reply's body is never read. A redirect could lead off the allowed list.
        with httpx.stream(
            "POST", url, content=body, headers=headers, timeout=TIMEOUT_SECONDS, follow_redirects=False
        ) as reply:
            if not reply.is_success:
                raise Undelivered(f"it answered {reply.status_code}")
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise Undelivered(str(error) or type(error).__name__) from None
