"""Setting, listing and deleting a person's secrets."""

from typing import Any

from django.db.models import Exists, OuterRef
from django.views.decorators.debug import sensitive_variables

from runs.core.problems import Invalid
from runs.core.wording import suggestion
from runs.errors import Conflict, Forbidden, NotFound
from runs.models import Identity, Lease, Secret
from runs.secrets import encryption
from runs.transitions import changing
from workers.protocol.secrets import name_problem, value_problem

MOST_FOR_A_PERSON = 200


def secrets_of(who: Identity) -> list[Secret]:
    """An agent has its person's."""
    return list(Secret.objects.current().filter(person=who.responsible).select_related("set_by"))


def describe(secret: Secret) -> dict[str, Any]:
    return {
        "name": secret.name,
        "set_by": secret.set_by.name if secret.set_by else None,
        "set_at": secret.set_at,
        "usable": is_usable(secret),
    }


def is_usable(secret: Secret) -> bool:
    return encryption.decrypt(secret.encrypted) is not None


@sensitive_variables()
def set_secret(name: str, value: str, by: Identity) -> Secret:
    """Setting the value that it has changes nothing, so cached results that were made with it still count."""
    if problem := name_problem(name) or value_problem(value):
        raise Invalid(problem)
    encrypted = encryption.encrypt(value)
    person = by.responsible
    with changing(by) as change:
        own = {secret.name: secret for secret in secrets_of(by)}
        if earlier := own.get(name):
            _require_right_to_change(earlier, by)
            if encryption.decrypt(earlier.encrypted) == value:
                return earlier
            Secret.objects.filter(id=earlier.id).update(retired_at=change.now)
        elif len(own) >= MOST_FOR_A_PERSON:
            raise Conflict(f"{person} has {MOST_FOR_A_PERSON} secrets, which is the most. Delete one first.")
        secret = Secret.objects.create(
            person=person, name=name, encrypted=encrypted, set_by=by, set_at=change.now
        )
        change.note("secret.set", f"{by} set the secret {name} of {person}")
        drop_retired()
    return secret


def delete_secret(name: str, by: Identity) -> None:
    if problem := name_problem(name):
        raise Invalid(problem)
    with changing(by) as change:
        own = {secret.name: secret for secret in secrets_of(by)}
        if name not in own:
            raise NotFound(f"{by.responsible} has no secret {name}{suggestion(name, own) or '.'}")
        _require_right_to_change(own[name], by)
        Secret.objects.filter(id=own[name].id).update(retired_at=change.now)
        change.note("secret.deleted", f"{by} deleted the secret {name} of {by.responsible}")
        drop_retired()


def drop_retired() -> None:
    """Those that no lease can still ask for."""
    needing = Lease.objects.filter(
        state__in=(Lease.OPEN, Lease.LOST),
        run__owner=OuterRef("person"),
        leased_at__lt=OuterRef("retired_at"),
        order__contains=OuterRef("name"),
    )
    Secret.objects.exclude(retired_at=None).exclude(Exists(needing)).delete()


def _require_right_to_change(secret: Secret, by: Identity) -> None:
    if by.is_agent and secret.set_by_id != by.id:
        raise Forbidden(
            f"An agent may replace or delete only the secrets that it set. Ask {by.responsible} "
            f"to change {secret.name}."
        )
