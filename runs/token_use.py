"""When each token was last used. A request only notes it, so that reading never waits for a writer."""

from datetime import datetime

from django.db import transaction

from runs.models import Token

_unrecorded: dict[int, datetime] = {}


def note(token: Token, now: datetime) -> None:
    _unrecorded[token.id] = now


def is_due() -> bool:
    return bool(_unrecorded)


def record() -> None:
    noted = _unrecorded.copy()
    with transaction.atomic():
        for token_id, moment in noted.items():
            Token.objects.filter(id=token_id).update(last_used_at=moment)
    for token_id in noted:
        del _unrecorded[token_id]
