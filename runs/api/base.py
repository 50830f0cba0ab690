"""What the API's views share: reading a request, paging, and describing a route."""

import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import IO, Any, NoReturn, Self, TypeVar, cast

from django.conf import settings
from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiParameter, extend_schema
from pydantic import BaseModel, ValidationError
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param
from rest_framework.views import APIView

from runs.core.problems import Invalid, Problem
from runs.core.wording import suggestion
from runs.errors import TooLarge
from runs.middleware import RUN_NAME, USER_CONTENT_POLICY
from runs.models import Identity
from runs.queries import lookup, shapes
from runs.store import arrivals
from workers.protocol.quantities import format_size

B = TypeVar("B", bound=BaseModel)
T = TypeVar("T")

BYTES = OpenApiTypes.BINARY
DEFAULT_LIMIT, MAX_LIMIT = 100, 1000
PAGING: dict[str, type] = {"limit": int, "cursor": int}


def route(
    name: str, summary: str, replies: dict[Any, Any], body: Any = None, query: dict[str, type] | None = None
) -> Callable[[T], T]:
    """Describes a view's method in the OpenAPI schema."""
    refusals = dict.fromkeys((400, 401, 403, 404, 409, 413, 429, 503, 507), shapes.Error)
    parameters = [OpenApiParameter(key, kind) for key, kind in (query or {}).items()]
    schema = extend_schema(
        name, summary=summary, request=body, responses=refusals | replies, parameters=parameters
    )
    return cast(Callable[[T], T], schema)


class WrittenFloat(float):
    """A JSON number that remembers its spelling, since a parameter is the text that the user wrote."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __repr__(self) -> str:
        return self.text

    __str__ = __repr__


def _not_json(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


class View(APIView):
    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super().initial(request, *args, **kwargs)  # which checks who asks
        if "run" in kwargs and (name := request.META.get(RUN_NAME)):
            self.kwargs["run"] = lookup.run_number(name)  # the handler is called with these

    @property
    def caller(self) -> Identity:
        return cast(Identity, self.request.user)

    @property
    def base_url(self) -> str:
        return settings.PUBLIC_URL or f"{self.request.scheme}://{self.request.get_host()}"

    def receive(self, make_sink: Callable[[], arrivals.S]) -> "closing[arrivals.S]":
        """The body, in a sink. Change nothing before calling this: a view may be run up to here twice."""
        chunked = "HTTP_TRANSFER_ENCODING" in self.request.META  # Django would read none of it
        body = self.request.META["wsgi.input"] if chunked else self.request._request
        return closing(arrivals.receive(self.request.META, cast(IO[bytes], body), make_sink))

    @property
    def length(self) -> int:
        stated = self.request.META.get("CONTENT_LENGTH") or ""
        return int(stated) if stated.isdecimal() else 0

    def read(self, limit: int | None = None) -> bytes:
        most = limit or settings.DATA_UPLOAD_MAX_MEMORY_SIZE

        def check(size: int) -> None:
            if size > most:
                raise TooLarge(f"This request may have at most {format_size(most)} (SIMWEB_MAX_REQUEST).")

        check(self.length)
        with self.receive(lambda: arrivals.Spool(check)) as spool:
            return spool.file.read()

    def body(self, model: type[B], *, spelled: bool = False, limit: int | None = None) -> B:
        """JSON whatever its content type, as `curl -d` calls it a form. None counts as `{}`."""
        try:
            data = self.read(limit).strip() or b"{}"
            document = json.loads(
                data, parse_float=WrittenFloat if spelled else None, parse_constant=_not_json
            )
        except (ValueError, RecursionError) as error:
            raise Invalid(f"the body is not valid JSON: {str(error)[:200]}") from None
        try:
            return model.model_validate(document)
        except ValidationError as error:
            raise Invalid(_problem(model, found) for found in error.errors()[:20]) from None

    def number(self, name: str, kind: Callable[[str], Any] = int, low: float = 0, high: float = 2**62) -> Any:
        if not (text := self.request.query_params.get(name)):
            return None
        try:
            value = kind(text)
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            what = "a whole number" if kind is int else "a number"
            raise Invalid(
                f"{name} must be {what}"
                + (f" of at least {low}" if low > -(2**62) else "")
                + f', not "{text[:40]}"'
            )
        return value

    def page(self, found: QuerySet, key: str, present: Callable[[list[Any]], Sequence[Any]]) -> Response:
        """By a unique key, so that a page costs the same however far in it is. `-key` descends."""
        name = key.removeprefix("-")
        if (cursor := self.number("cursor", high=2**31 - 1 if name == "index" else 2**62)) is not None:
            found = found.filter(**{f"{name}__{'lt' if key.startswith('-') else 'gt'}": cursor})
        listed = list(found.order_by(key)[: self.limit + 1])
        return self._paged(listed, present, lambda: getattr(listed[self.limit - 1], name))

    def slice(self, found: Iterable[Any], present: Callable[[list[Any]], Sequence[Any]] = list) -> Response:
        start = self.number("cursor") or 0
        end = start + self.limit + 1
        listed = found[start:end] if isinstance(found, list) else list(islice(found, start, end))
        return self._paged(listed, present, lambda: start + self.limit)

    @property
    def limit(self) -> int:
        return min(self.number("limit", low=1) or DEFAULT_LIMIT, MAX_LIMIT)

    def _paged(
        self, listed: list[Any], present: Callable[[list[Any]], Sequence[Any]], cursor: Callable[[], int]
    ) -> Response:
        more = len(listed) > self.limit
        url = replace_query_param(self.request.build_absolute_uri(), "cursor", cursor()) if more else None
        return Response({"results": present(listed[: self.limit]) if listed else [], "next": url})


def _problem(model: type[BaseModel], found: Any) -> Problem:
    place = ".".join(str(part) for part in found["loc"] if "[" not in str(part)) or "the body"
    if found["type"] == "extra_forbidden":
        hint = "" if "." in place else suggestion(place, list(model.model_fields))
        return Problem(f'unknown field "{place}"{hint}')
    if found["type"] == "model_type":
        return Problem(f"{place} must be a JSON object")
    return Problem(f"{place}: {found['msg'].removeprefix('Value error, ')}")


def user_content(
    chunks: Iterator[bytes],
    content_type: str,
    name: str = "",
    *,
    size: int | None = None,
    download: bool = False,
) -> StreamingHttpResponse:
    """What a unit or a user wrote. A browser runs none of it, and gives it an origin of its own.

    The chunks are read after the view has returned, when the database is out of reach.
    """
    response = StreamingHttpResponse(chunks, content_type=content_type)
    response["Content-Security-Policy"] = USER_CONTENT_POLICY
    if size is not None:
        response["Content-Length"] = size
    if name:
        plain = "".join(c if c.isprintable() else "_" for c in name)
        response["Content-Disposition"] = content_disposition_header(download, plain) or ""
    return response
