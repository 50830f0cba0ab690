"""How a page is answered: rendered, refused, or downloaded."""

from collections.abc import Callable, Iterable
from functools import wraps
from http import HTTPStatus
from typing import Any, cast

from django.contrib import messages
from django.core.paginator import Page, Paginator
from django.http import (
    HttpRequest,
    HttpResponse,
    HttpResponseBase,
    HttpResponseNotAllowed,
    HttpResponseRedirect,
    StreamingHttpResponse,
)
from django.template.loader import render_to_string
from django.urls import reverse
from django.utils.http import content_disposition_header, url_has_allowed_host_and_scheme

from runs.core import csv_writer
from runs.core.problems import Invalid
from runs.errors import Refusal
from runs.middleware import RUN_NAME
from runs.models import Identity
from runs.queries import lookup
from runs.store.spooling import Spooled

View = Callable[..., HttpResponseBase]

PAGE_SIZE = 50


def page(request: HttpRequest, template: str, context: dict[str, Any], status: int = 200) -> HttpResponse:
    # A file's name or a summary can hold half a surrogate pair, which UTF-8 can't carry.
    body = render_to_string(template, context, request).encode(errors="replace")
    return HttpResponse(body, status=status, headers={"Cache-Control": "no-store"})


def explained(view: View) -> View:
    """Show a refusal: as a page of its own, or after a POST as a message on the page that sent it."""

    @wraps(view)
    def wrapper(request: HttpRequest, **arguments: Any) -> HttpResponseBase:
        try:
            if "%00" in request.get_full_path():
                raise Invalid("This address holds a NUL character.")
            if name := request.META.get(RUN_NAME):
                arguments["run"] = lookup.run_number(name)
            response = view(request, **arguments)
        except (Refusal, Invalid) as error:
            if request.method == "POST" and "Referer" in request.headers:
                messages.error(request, str(error))
                return back(request)
            status = HTTPStatus(getattr(error, "status", 400))
            return page(
                request, "error.html", {"heading": status.phrase.capitalize(), "detail": error}, status
            )
        if isinstance(response, HttpResponseNotAllowed):  # where signing in leads after a POST
            detail = "If you had to sign in first, go back and press the button again."
            return page(request, "error.html", {"heading": "Nothing was done", "detail": detail}, 405)
        return response

    return wrapper


def safe_address(request: HttpRequest, address: str | None, fallback: str = "") -> str:
    own = url_has_allowed_host_and_scheme(address, {request.get_host()}, require_https=request.is_secure())
    if own and address:
        return address
    return fallback or reverse("runs")


def back(request: HttpRequest, fallback: str = "") -> HttpResponseRedirect:
    return HttpResponseRedirect(safe_address(request, request.headers.get("Referer"), fallback))


def viewer(request: HttpRequest) -> Identity:
    return cast(Identity, request.user)


def paged(request: HttpRequest, items: Any, size: int = PAGE_SIZE) -> Page:
    return Paginator(items, size).get_page(request.GET.get("page"))


def csv_download(name: str, rows: Iterable[Iterable[Any]]) -> StreamingHttpResponse:
    headers = {"Content-Disposition": content_disposition_header(True, name) or ""}
    body = Spooled(csv_writer.encoded(csv_writer.lines(rows, end="\r\n")))
    return StreamingHttpResponse(body.chunks(), content_type="text/csv; charset=utf-8", headers=headers)
