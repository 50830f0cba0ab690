"""The hosts, the queue and the audit trail."""

import re
import shlex
from collections import defaultdict
from typing import Any
from urllib.parse import urlsplit

from django.contrib import messages
from django.db.models import Q
from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.views.decorators.http import require_POST

from runs import accounts
from runs.core.problems import Invalid
from runs.errors import Forbidden, NotFound
from runs.hosts import lifecycle
from runs.models import Event, Host, Run, Task, Token
from runs.pages import once
from runs.pages.place import server_url
from runs.pages.responses import back, page, paged, viewer
from runs.queries import forecasts, objects, search, why_waiting
from runs.queries.licences import describe as describe_pools
from runs.scheduling import host_removal, licences

EVENT_KINDS = {
    "": "All",
    "run": "Runs",
    "task": "Tasks",
    "attempt": "Attempts",
    "host": "Hosts",
    "token": "Tokens",
    "identity": "People",
}
HOSTS_A_PAGE = 30


def _host(host_id: int) -> Host:
    if not (host := Host.objects.filter(id=host_id, removed=False).first()):
        raise NotFound("There is no such host. It may have been removed.")
    return host


def host_list(request: HttpRequest) -> HttpResponse:
    shown = paged(request, Host.objects.filter(removed=False), HOSTS_A_PAGE)
    described = objects.hosts(list(shown))
    busy = {lease["run"] for host in described for lease in host["leases"]}
    names = dict(Run.objects.filter(id__in=busy).values_list("id", "name"))
    shut_out = _shut_out(list(shown))
    rows = [
        host
        | {
            "id": row.id,
            "shut_out": shut_out.get(row.id),
            "uses": _uses(host["leases"], names),
            "gauges": _gauges(host),
        }
        for row, host in zip(shown, described, strict=True)
    ]
    return page(request, "fleet/hosts.html", {"page": shown, "hosts": rows})


def _shut_out(hosts: list[Host]) -> dict[int | None, str]:
    """For each host that has tokens and none that works, what became of its newest."""
    tokens = list(Token.objects.filter(host__in=hosts).order_by("id"))
    admitted = {token.host_id for token in tokens if token.status == "active"}
    return {token.host_id: token.status for token in tokens if token.host_id not in admitted}


def _uses(leases: list[dict[str, Any]], names: dict[int, str]) -> list[dict[str, Any]]:
    by_task = defaultdict(list)
    for lease in leases:
        by_task[lease["run"], lease["task"]].append(lease)
    return [
        {
            "run": run,
            "name": names.get(run, ""),
            "task": task,
            "slots": len(own),
            "cpus": sum(lease["cpus"] for lease in own),
            "memory": sum(lease["memory"] for lease in own),
            "gpus": sorted({gpu for lease in own for gpu in lease["gpus"]}),
        }
        for (run, task), own in by_task.items()
    ]


def _gauges(host: dict[str, Any]) -> list[tuple[str, float, float]]:
    """The name of each resource, how much is handed out, and how much there is."""
    has, used = host["capabilities"], host["in_use"]
    if has["cluster"]:
        found = [("Jobs", len(host["leases"]), has["max_units"])]
    else:
        found = [("CPUs", used["cpus"], has["cpus"]), ("Memory", used["memory"], has["memory"])]
        found += [("GPUs", used["gpus"], len(has["gpus"]))]
    return [gauge for gauge in found if gauge[2]]


def add_host(request: HttpRequest) -> HttpResponse:
    admin, server = viewer(request), server_url(request)
    if not admin.is_admin:
        raise Forbidden("Only an admin can add a host.")
    on_loopback = urlsplit(server).hostname in ("127.0.0.1", "localhost", "::1")
    context: dict[str, Any] = {"on_loopback": on_loopback, "once": once.new_mark()}
    context["name"] = name = request.POST.get("name", request.GET.get("name", "")).strip()
    if request.method == "POST":
        once.refuse_repeat(request)
        try:
            if Host.objects.filter(name=name.replace("\0", ""), removed=False, online=True).exists():
                raise Invalid(f"A host named {name} is online already. Each machine needs a name of its own.")
            host = accounts.ensure_host(name, by=admin)
            _, secret = accounts.create_token(host, by=admin)
            once.note_sent(request)
            context |= {
                "host": host,
                "command": f"SIMWEB_TOKEN={secret} simweb worker --url {shlex.quote(server)}",
            }
        except Invalid as error:
            context["problem"] = str(error)
    return page(request, "fleet/add_host.html", context)


def arrival(request: HttpRequest, host: int) -> HttpResponse:
    return page(request, "fleet/arrival.html", {"host": _host(host)})


@require_POST
def drain(request: HttpRequest, host: int) -> HttpResponse:
    lifecycle.set_draining(_host(host).id, request.POST.get("draining") == "true", viewer(request))
    return back(request, reverse("hosts"))


@require_POST
def remove(request: HttpRequest, host: int) -> HttpResponse:
    found = _host(host)
    stranded = host_removal.remove(found, viewer(request))
    messages.success(request, f"{found} is removed.")
    if stranded:
        messages.error(request, stranded)
    return back(request, reverse("hosts"))


def queue(request: HttpRequest) -> HttpResponse:
    shown = paged(request, forecasts.queue_in_order())
    demands = list(shown)
    outlooks = why_waiting.outlooks(list(Task.objects.filter(id__in=[demand.task for demand in demands])))
    rows = [
        described | {"outlook": outlooks.get(demand.task), "resources": demand.resources}
        for demand, described in zip(demands, forecasts.describe_queue(demands), strict=True)
    ]
    pools = describe_pools(licences.pools().values())
    return page(request, "fleet/queue.html", {"page": shown, "rows": rows, "pools": pools})


def events(request: HttpRequest) -> HttpResponse:
    found = (
        Event.objects.all()
        if viewer(request).is_admin
        else Event.objects.exclude(kind__startswith="sign_in.")
    )
    if kind := request.GET.get("kind", ""):
        in_the_panel = Q(kind__startswith="admin.", message__regex=rf'^\S+ \w+ {re.escape(kind)} "')
        found = found.filter(Q(kind__startswith=f"{kind}.") | in_the_panel)
    for word in request.GET.get("search", "").split()[:10]:
        found = found.filter(search.holding("message", word) | Q(actor=word) | Q(host=word))
    return page(
        request, "fleet/events.html", {"page": paged(request, found), "kinds": EVENT_KINDS, "kind": kind}
    )
