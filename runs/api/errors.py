"""Every refusal as `{"detail": ..., "errors": [...]}`."""

import errno
import logging
from dataclasses import asdict
from typing import Any

from django.core.exceptions import RequestDataTooBig
from django.db import InterfaceError, OperationalError, connection
from django.http import HttpRequest, HttpResponse, UnreadablePostError
from rest_framework.response import Response
from rest_framework.views import exception_handler

from runs.core.problems import Invalid
from runs.core.strict_json import strict_json
from runs.errors import DiskFull, Refusal, TooLarge, Unavailable

logger = logging.getLogger(__name__)


def _as_refusal(error: Exception) -> Exception:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFull()
    if isinstance(error, UnreadablePostError):
        return Invalid("the request broke off")
    if isinstance(error, RequestDataTooBig):
        return TooLarge("The request is too large (SIMWEB_MAX_REQUEST).")
    if isinstance(error, OperationalError | InterfaceError):
        logger.error("The database failed a request: %s", error, exc_info=error)
        if "disk is full" in str(error) or "No space left" in str(error):
            return DiskFull()
        connection.close_if_unusable_or_obsolete()
        return Unavailable("The database is not answering. Try again; the server's log has the cause.")
    return error


def handle(error: Exception, context: dict[str, Any]) -> Response | None:
    error = _as_refusal(error)
    if isinstance(error, Invalid):
        return Response(
            {"detail": str(error), "errors": [asdict(problem) for problem in error.problems]}, 400
        )
    if isinstance(error, Refusal):
        return Response({"detail": str(error), "errors": []}, error.status)
    if response := exception_handler(error, context):
        response.data = {"detail": str(response.data.get("detail", response.data)), "errors": []}
    return response


def no_such_route(request: HttpRequest) -> HttpResponse:
    hint = "See /api/v1/docs/." if request.path.endswith("/") else "Routes end with a slash."
    body = strict_json({"detail": f"There is no such route. {hint}", "errors": []})
    return HttpResponse(body, status=404, content_type="application/json")
