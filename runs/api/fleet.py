from django.conf import settings
from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from runs.api.base import PAGING, View, route
from runs.core.placement import priorities
from runs.errors import NotFound
from runs.hosts import lifecycle
from runs.models import Event, Host, Token
from runs.queries import forecasts, lookup, objects, shapes
from runs.queries.licences import describe as describe_pools
from runs.scheduling import licences, run_priority
from workers.protocol import RELEASE


class Me(View):
    @route("me", "Who the token belongs to", {200: shapes.Me})
    def get(self, request: Request) -> HttpResponseBase:
        me = self.caller
        return Response(
            {
                "name": me.name,
                "kind": "agent" if me.is_agent else "person",
                "person": me.responsible.name,
                "admin": me.is_admin,
                "read_only": isinstance(request.auth, Token) and request.auth.read_only,
                "priority": priorities.entitled(run_priority.standing(me)),
                "release": RELEASE,
                "limits": {"snapshot": settings.MAX_SNAPSHOT, "upload": settings.MAX_UPLOAD},
            }
        )


class Hosts(View):
    @route("list_hosts", "The hosts, by name", {200: shapes.page_of(shapes.Host)}, query=PAGING)
    def get(self, request: Request) -> HttpResponseBase:
        return self.slice(Host.objects.filter(removed=False), objects.hosts)


class Drain(View):
    @route("drain", "Give a host no new work", {200: shapes.Host})
    def post(self, request: Request, name: str) -> HttpResponseBase:
        return self.set_draining(name, draining=True)

    def set_draining(self, name: str, *, draining: bool) -> Response:
        if not (host := name.isprintable() and Host.objects.filter(name=name, removed=False).first()):
            raise NotFound(f'There is no host "{name}".')
        lifecycle.set_draining(host.id, draining, self.caller)
        host.refresh_from_db()
        return Response(objects.hosts([host])[0])


class Resume(Drain):
    @route("resume", "Let a drained host take work again", {200: shapes.Host})
    def post(self, request: Request, name: str) -> HttpResponseBase:
        return self.set_draining(name, draining=False)


class Queue(View):
    @route(
        "queue",
        "Waiting tasks, in the order that they will run",
        {200: shapes.page_of(shapes.Queued)},
        query=PAGING,
    )
    def get(self, request: Request) -> HttpResponseBase:
        return self.slice(forecasts.queue_in_order(), forecasts.describe_queue)


class Licences(View):
    @route(
        "list_licences",
        "The licence pools, and who holds their seats",
        {200: shapes.page_of(shapes.LicencePool)},
        query=PAGING,
    )
    def get(self, request: Request) -> HttpResponseBase:
        return self.slice(list(licences.pools().values()), describe_pools)


class Events(View):
    @route(
        "list_events",
        "The audit trail, newest first",
        {200: shapes.page_of(shapes.Event)},
        query={"run": str} | PAGING,
    )
    def get(self, request: Request) -> HttpResponseBase:
        events = Event.objects.all()
        if run := request.query_params.get("run"):
            events = events.filter(run=lookup.run_number(run))
        if not self.caller.is_admin:
            events = events.exclude(kind__startswith="sign_in.")
        return self.page(events, "-id", lambda listed: [objects.event(event) for event in listed])
