import re
from collections.abc import Callable

from django.http import HttpRequest, HttpResponse

from runs.core import aliases

# Styles may be inline, as the plotting library and the editor need that. Scripts may not.
PAGE_POLICY = (
    "default-src 'self'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
# What a unit wrote is shown in an origin of its own, and runs nothing.
USER_CONTENT_POLICY = "sandbox; default-src 'none'; style-src 'unsafe-inline'; img-src data:"

_NAMED_RUN = re.compile(rf"(/api/v1)?/runs/({aliases.REFERENCE})(/.*)?", re.DOTALL)
RUN_NAME = "simweb.run_name"  # in `request.META`

View = Callable[[HttpRequest], HttpResponse]


def content_security_policy(get_response: View) -> View:
    def middleware(request: HttpRequest) -> HttpResponse:
        response = get_response(request)
        response.headers.setdefault("Content-Security-Policy", PAGE_POLICY)
        return response

    return middleware


def named_runs(get_response: View) -> View:
    """Sends `runs/@NAME/…` to the route of `runs/ID/…`, with a stand-in for the number.

    The view looks the name up once it knows who asks, so that a stranger can't learn which names exist.
    """

    def middleware(request: HttpRequest) -> HttpResponse:
        if match := _NAMED_RUN.fullmatch(request.path_info):
            prefix, name, rest = match.groups("")
            request.META[RUN_NAME] = name
            request.path_info = f"{prefix}/runs/0{rest}"
        return get_response(request)

    return middleware
