"""Tells people that a run has ended. A `Delivery` row holds each notice until it is sent or given up."""

import logging
import socket
from datetime import timedelta

from django.conf import settings
from django.core.mail import send_mail
from django.utils import timezone

from runs.core.problems import Invalid
from runs.core.strict_json import strict_json
from runs.models import Delivery, Event, Run, prepared
from runs.operations.notifications import webhooks
from runs.queries import objects

logger = logging.getLogger(__name__)

# The pause after each failure: about a day in all.
PAUSES = [timedelta(seconds=s) for s in (5, 30, 120, 600, 1800, 3600, 7200, 14400, 28800, 28800)]
QUEUED_FOR = timedelta(seconds=30)  # then its message counts as lost, as it is when Redis is wiped
SENDING_FOR = timedelta(minutes=3)  # then its sender counts as dead
BATCH = 50

_any_pending = prepared.Prepared(
    lambda: Delivery.objects.filter(state=Delivery.PENDING).order_by().values_list("id")
)


def take_due() -> list[tuple[int, int]]:
    """The id and tries so far of each delivery to attempt now."""
    if not _any_pending(limit=1):
        return []
    now = timezone.now()
    due = Delivery.objects.filter(state=Delivery.PENDING, due_at__lte=now)
    taken = list(due.order_by("due_at").values_list("id", "tries")[:BATCH])
    if taken:
        due.filter(id__in=[key for key, _ in taken]).update(due_at=now + QUEUED_FOR)
    return taken


def attempt(delivery_id: int, tries: int) -> None:
    row = Delivery.objects.filter(id=delivery_id, state=Delivery.PENDING)
    # Filtered on the tries, so that of two copies of a message only one sends.
    if not row.filter(tries=tries).update(tries=tries + 1, due_at=timezone.now() + SENDING_FOR):
        return
    if not (delivery := row.select_related("run", "identity").first()):
        return
    try:
        _send(delivery)
    except (Invalid, webhooks.Undelivered, OSError, ValueError) as error:  # SMTP's errors are OSErrors
        if isinstance(error, Invalid) or tries >= len(PAUSES):
            _abandon(delivery, str(error))
        else:
            row.update(error=repr(str(error))[1:-1], due_at=timezone.now() + PAUSES[tries])
    else:
        row.update(state=Delivery.SENT, error="")


def _abandon(delivery: Delivery, reason: str) -> None:
    reason = reason if reason.isprintable() else ascii(reason)
    Delivery.objects.filter(id=delivery.id).update(state=Delivery.ABANDONED, error=reason)
    message = f"The {delivery.channel} to {delivery.identity} was given up: {reason}"
    Event.objects.create(kind="notification.abandoned", run=delivery.run_id, message=message)
    logger.warning("Run %s: %s", delivery.run_id, message)


def _send(delivery: Delivery) -> None:
    run, identity = delivery.run, delivery.identity
    later = run.deliveries.filter(id__gt=delivery.id, identity=identity, channel=delivery.channel)
    if run.is_active or later.exists():
        raise Invalid("the run was started again, and its next ending is told instead")
    if not identity.is_enabled:
        raise Invalid(f"{identity} is disabled")
    shown = objects.runs([run], _server_url())[0]
    if delivery.channel == Delivery.WEBHOOK:
        body = {"event": "run.ended", "text": f"{_headline(run)}: {shown['url']}", "run": shown}
        webhooks.post(delivery.address, identity, delivery.id, strict_json(body))
    elif settings.EMAIL_HOST:
        send_mail(f"[simweb] {_headline(run)}", _letter(shown), None, [delivery.address])
    else:
        raise Invalid("the server has no SIMWEB_EMAIL_HOST")


def _server_url() -> str:
    host = socket.gethostname() if settings.BIND in ("0.0.0.0", "::") else settings.BIND
    return settings.PUBLIC_URL or f"http://{f'[{host}]' if ':' in host else host}:{settings.PORT}"


def _headline(run: Run) -> str:
    verb = "was cancelled" if run.state == "cancelled" else run.state
    return f"Run {run.id} ({' '.join(run.name.split())}) {verb}"


def _letter(run: objects.Object) -> str:
    tasks = [
        f"{task['id']}: {', '.join(f'{n:,} {state}' for state, n in task['counts'].items()) or task['state']}"
        for task in run["tasks"]
    ]
    return "\n\n".join(filter(None, [run["message"], "\n".join(tasks), run["url"]])) + "\n"
