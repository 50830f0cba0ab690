"""Who is calling, and may they?"""

import threading
import time
from typing import Any

from django.conf import settings
from drf_spectacular.extensions import OpenApiAuthenticationExtension
from rest_framework.authentication import BaseAuthentication, SessionAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from runs import accounts
from runs.models import Identity, Token


def bearer_secret(header: str) -> str | None:
    scheme, _, secret = header.partition(" ")
    return secret.strip() if scheme.lower() == "bearer" else None


class Bearer(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[Identity | None, Token] | None:
        if (secret := bearer_secret(request.META.get("HTTP_AUTHORIZATION", ""))) is None:
            return None
        if not (token := accounts.authenticate_token(secret)):
            raise AuthenticationFailed("This token is unknown, expired or revoked.")
        return token.identity, token

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class Session(SessionAuthentication):
    """A browser's, which must pass the CSRF check to change anything."""

    def enforce_csrf(self, request: Request) -> None:
        super().enforce_csrf(request._request)  # type: ignore[arg-type]  # DRF's own would parse an upload


class BearerScheme(OpenApiAuthenticationExtension):
    target_class, name = Bearer, "token"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class SessionScheme(OpenApiAuthenticationExtension):
    target_class, name = Session, "session"

    def get_security_definition(self, auto_schema: Any) -> dict[str, str]:
        return {"type": "apiKey", "in": "cookie", "name": settings.SESSION_COOKIE_NAME}


class IsIdentity(BasePermission):
    """A view whose POST changes nothing sets `only_reads`."""

    def has_permission(self, request: Request, view: Any) -> bool:
        if not isinstance(request.user, Identity):
            self.message = "A host's token is for its worker alone."
            return False
        self.message = "This token is read-only."
        reads = request.method in SAFE_METHODS or getattr(view, "only_reads", False)
        return reads or not (isinstance(request.auth, Token) and request.auth.read_only)


class IsHost(BasePermission):
    message = "This needs a host's token: `simweb admin token create NAME --host`."

    def has_permission(self, request: Request, view: Any) -> bool:
        return isinstance(request.auth, Token) and request.auth.host_id is not None


class RateLimit(BaseThrottle):
    """A token bucket for each identity in each web process, which costs no round trip."""

    BURST_SECONDS = 10
    _lock = threading.Lock()
    _paid_until: dict[Any, float] = {}

    def allow_request(self, request: Request, view: Any) -> bool:
        if not settings.MAX_REQUEST_RATE:
            return True
        now = time.monotonic()
        with self._lock:
            until = max(self._paid_until.get(request.user.pk, 0), now) + 1 / settings.MAX_REQUEST_RATE
            self._wait = until - now - self.BURST_SECONDS
            if self._wait <= 0:
                self._paid_until[request.user.pk] = until
        return self._wait <= 0

    def wait(self) -> float:
        return self._wait
