"""Whose units get which secrets: a run's get its owner's, and only those that their task names."""

from collections.abc import Collection, Iterable

from django.db.models import Q
from django.views.decorators.debug import sensitive_variables

from runs.core.notes import Note
from runs.core.spec import TaskSpec
from runs.core.wording import listed, suggestion
from runs.errors import Conflict, Forbidden
from runs.models import Identity, Lease, Run, Secret
from runs.secrets import encryption
from runs.secrets.keeping import is_usable


def named_by(specs: Iterable[TaskSpec]) -> list[str]:
    return sorted({name for spec in specs for name in spec.work.secrets})


@sensitive_variables()
def values_for(lease: Lease) -> dict[str, str]:
    """As they were when it was leased, so a worker that restarts masks the values that its unit has."""
    person = lease.run.owner
    names = lease.task.spec.work.secrets
    if names and not person.is_active:
        raise Forbidden(f"The account of {person} is disabled.")
    then = person.secrets.filter(Q(retired_at=None) | Q(retired_at__gt=lease.leased_at))
    values = {}
    for name in names:
        if not (secret := then.filter(name=name).order_by("id").first()):
            raise Conflict(f"{person} has no secret {name} any more. Set it again, and retry the run.")
        if (value := encryption.decrypt(secret.encrypted)) is None:
            raise Conflict(f"{_undecryptable(person, name)}.")
        values[name] = value
    return values


def versions(person: int, names: Collection[str]) -> dict[str, int]:
    """Tells one value from another, and one person's from another's, without saying anything of them."""
    return dict(Secret.objects.current().filter(person=person, name__in=names).values_list("name", "id"))


def have_changed_since(earlier: Run, person: int, names: Collection[str]) -> bool:
    if not names:
        return False
    current = Secret.objects.current().filter(person=person, name__in=names)
    return earlier.owner_id != person or current.filter(set_at__gt=earlier.submitted_at).exists()


def lacks(person: Identity, names: Collection[str], earlier: Iterable[Run] = ()) -> list[str]:
    """A message for each name that their units can't be given. `earlier` are the runs that they repeat."""
    if not names:
        return []
    own = {secret.name: secret for secret in person.secrets.current()}
    messages = []
    for name in names:
        if name not in own:
            hint = suggestion(name, own) or "."
            message = f"{person} has no secret {name}{hint} Set it with `simweb secret set {name}`"
            messages.append(message + _not_passed_on(person, name, earlier))
        elif not is_usable(own[name]):
            messages.append(_undecryptable(person, name))
    return messages


def notes_on_repeat(person: Identity, specs: Iterable[TaskSpec], earlier: Run) -> list[Note]:
    names = named_by(specs)
    if not names or earlier.owner_id == person.id:
        return []
    message = (
        f"run {earlier.id} belongs to {earlier.owner}, whose secrets are not passed on. "
        f"This run's units get {person}'s own {listed(names)}"
    )
    return [Note("own_secrets", message)]


def require_for_retry(run: Run, specs: Iterable[TaskSpec], by: Identity) -> None:
    """A retry stays in its run, so it would spend the owner's secrets at someone else's word."""
    names = named_by(specs)
    if names and by.responsible.id != run.owner_id:
        raise Forbidden(
            f"Retrying run {run.id} needs {listed(names)} from the secrets of {run.owner}, which are not "
            f"passed on. Ask {run.owner} to retry it, or rerun it with secrets of your own."
        )
    if messages := lacks(run.owner, names):
        raise Conflict(f"{'. '.join(messages)}.")


def _not_passed_on(person: Identity, name: str, earlier: Iterable[Run]) -> str:
    for run in earlier:
        if run.owner_id != person.id and name in named_by(task.spec for task in run.tasks.all()):
            return f". Run {run.id} used that of {run.owner}, which is not passed on to anyone else"
    return ""


def _undecryptable(person: Identity, name: str) -> str:
    return (
        f"{person}'s secret {name} can't be decrypted, as the server no longer has its key. "
        f"Set it again with `simweb secret set {name}`, or ask an admin to put `encryption_key` back"
    )
