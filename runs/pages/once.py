"""Forms that make a secret act once, though a reload sends them again."""

import secrets

from django.http import HttpRequest

from runs.errors import Conflict

FIELD = "once"
_SESSION_KEY = "forms_sent"
_REMEMBERED = 50


def new_mark() -> str:
    """For the form's hidden field."""
    return secrets.token_hex(8)


def refuse_repeat(request: HttpRequest) -> None:
    if request.POST.get(FIELD) in request.session.get(_SESSION_KEY, []):
        raise Conflict(
            "This form was sent already, so nothing more was made. What it made is shown only once."
        )


def note_sent(request: HttpRequest) -> None:
    if mark := request.POST.get(FIELD):
        request.session[_SESSION_KEY] = [*request.session.get(_SESSION_KEY, []), mark][-_REMEMBERED:]
