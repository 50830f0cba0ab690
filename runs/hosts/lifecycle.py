"""A host's life: it registers, may be drained, and is removed."""

from django.utils import timezone

from runs import accounts
from runs.core.states import ACTIVE
from runs.errors import Conflict, Forbidden
from runs.messaging import broker, notices
from runs.models import Host, Identity, Lease, Task, Token
from runs.transitions import changing, consequences, leases
from runs.transitions.change import Change
from workers.protocol import RELEASE, SILENT_SECONDS, VERSION
from workers.protocol.reports import Hello, Report, Welcome


def register(token: Token, hello: Hello) -> Welcome:
    if hello.version != VERSION:
        older = "this worker" if hello.version < VERSION else "the server"
        raise Conflict(
            f"This worker speaks protocol {hello.version} and the server (simweb {RELEASE}) "
            f"speaks {VERSION}. Upgrade {older}."
        )
    assert token.host_id
    with changing() as change:
        host = Host.objects.get(id=token.host_id)
        if host.instance and host.instance != hello.instance:
            _replace_worker(change, host)
        if hello.name and hello.name != host.name:
            change.note("host.renamed", f"Host {host} is now called {hello.name}", host=hello.name[:100])
            host.name = hello.name
            accounts.validated(host)
        # Inside the transaction, so that a revocation can't slip between the check and the new user.
        if not Token.objects.filter(id=token.id, revoked_at=None).exists():
            raise Forbidden("This token has been revoked.")
        redis_url = broker.admit(host.id, token.digest)
        change.track(host).instance = hello.instance
        host.capabilities_json = hello.capabilities.model_dump_json()
        mark_heard(change, host)
        change.groups.add(notices.HOSTS)
        change.wake = True
    return Welcome(
        name=host.name, release=RELEASE, redis_url=redis_url, key_prefix=broker.key_prefix(host.id)
    )


def _replace_worker(change: Change, host: Host) -> None:
    if host.last_contact and (timezone.now() - host.last_contact).total_seconds() < SILENT_SECONDS:
        raise Conflict(
            f"Another worker is running as {host} with this token. Each host needs its own: "
            "`simweb admin token create NAME --host`."
        )
    lose_work(change, host, f"the worker on {host} started again with a new data folder")


def mark_heard(change: Change, host: Host) -> None:
    host.last_contact = change.now
    if not host.online:
        host.online = change.wake = True
        change.note("host.online", f"Host {host} is online", host=host.name)
        change.groups.add(notices.HOSTS)


def note_load(host: Host, report: Report) -> None:
    if report.load is not None:
        host.load = report.load
        host.memory_used = report.memory_used


def lose_work(change: Change, host: Host, reason: str) -> None:
    for lease in Lease.objects.filter(host=host, state=Lease.OPEN).defer("order"):
        leases.lose(change, change.track(lease), reason)


def set_draining(host_id: int, draining: bool, by: Identity) -> None:
    """A draining host finishes its running units and gets no more."""
    require_admin(by)
    with changing(by) as change:
        host = change.track(Host.objects.get(id=host_id))
        if host.draining != draining:
            host.draining = draining
            kind, words = (
                ("host.drained", "takes no new work") if draining else ("host.resumed", "takes work again")
            )
            change.note(kind, f"Host {host} {words}", host=host.name)
            change.groups.add(notices.HOSTS)
            change.wake = True
        if draining:
            Lease.objects.filter(host=host, state=Lease.OPEN, pending__gt=1).update(keep=0)


def remove(host_id: int, by: Identity) -> None:
    """Revoke its tokens and give its work to other hosts. Its past attempts keep its name."""
    require_admin(by)
    with changing(by) as change:
        host = change.track(Host.objects.get(id=host_id))
        host.removed, host.online, host.reserved_by = True, False, None
        host.tokens.filter(revoked_at=None).update(revoked_at=change.now)
        stranded = Task.objects.filter(state__in=ACTIVE, bound_host=host) | Task.objects.filter(
            state__in=ACTIVE, run__reserve=host
        )
        lose_work(change, host, f"{host} was removed")
        for task_id in stranded.values_list("id", flat=True):
            consequences.fail_unstarted(
                change, change.task(task_id), f"it can run only on {host}, which was removed"
            )
        change.note("host.removed", f"Host {host} was removed", host=host.name)
        change.groups.add(notices.HOSTS)
        change.afterwards.append(lambda: broker.expel(host_id))
        change.wake = True


def require_admin(by: Identity) -> None:
    if not by.is_admin:
        raise Forbidden("Only an admin can change a host.")
