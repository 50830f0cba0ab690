"""`/metrics`, for Prometheus. Each figure is read from the database, so every web process gives the same."""

import shutil
from collections.abc import Iterable, Iterator
from typing import Any

from django.conf import settings
from django.db.models import Count, Min, Sum
from django.http import HttpResponse, HttpResponseBase
from django.utils import timezone
from rest_framework.request import Request

from runs.api.base import View
from runs.core.states import ACTIVE, RUN_STATES
from runs.models import Delivery, Host, Run, Task
from runs.operations import health
from runs.operations.usage import database_size
from runs.queries import objects
from workers.protocol import RELEASE

# A name, its meaning, its label if it has one, and its value for each value of that label.
Gauge = tuple[str, str, str, dict[str, Any]]


def _by_state(model: type[Run] | type[Delivery], states: Iterable[str]) -> dict[str, int]:
    counted = model._default_manager.order_by().values_list("state").annotate(Count("id"))
    return dict.fromkeys(states, 0) | dict(counted)


def _work() -> Iterator[Gauge]:
    yield "runs", "Runs, by state.", "state", _by_state(Run, RUN_STATES)
    tasks = Task.objects.filter(state__in=ACTIVE)
    sums = tasks.aggregate(*(Sum(state) for state in ACTIVE))
    yield "units", "Units that haven't ended.", "state", {s: sums[f"{s}__sum"] or 0 for s in ACTIVE}
    since = tasks.filter(started_at=None, queued__gt=0).aggregate(at=Min("ready_at"))["at"]
    waited = (timezone.now() - since).total_seconds() if since else 0
    yield "longest_wait_seconds", "Of the tasks that are ready and haven't started.", "", {"": waited}
    states = (Delivery.PENDING, Delivery.SENT, Delivery.ABANDONED)
    yield "notifications", "Notifications, by state.", "state", _by_state(Delivery, states)


def _fleet() -> Iterator[Gauge]:
    hosts = {host["name"]: host for host in objects.hosts(list(Host.objects.filter(removed=False)))}
    yield "host_online", "Whether it reports.", "host", {n: h["state"] == "online" for n, h in hosts.items()}
    yield (
        "host_trouble",
        "Whether it refuses work.",
        "host",
        {n: bool(h["trouble"]) for n, h in hosts.items()},
    )
    for name, key in (("cpus", "cpus"), ("memory_bytes", "memory"), ("gpus", "gpus")):
        offers = {n: h["capabilities"][key] for n, h in hosts.items()}
        offered = {n: len(offer) if key == "gpus" else offer for n, offer in offers.items()}
        yield f"host_{name}", "What it offers.", "host", offered
        yield f"host_used_{name}", "What is booked.", "host", {n: h["in_use"][key] for n, h in hosts.items()}


def _server() -> Iterator[Gauge]:
    yield "info", "The server's release.", "release", {RELEASE: 1}
    yield "healthy", "The parts that /healthz checks.", "part", health.parts()
    yield "disk_free_bytes", "On the data folder's disk.", "", {"": shutil.disk_usage(settings.DATA).free}
    yield "database_bytes", "The database's size.", "", {"": database_size()}


class _Collector:
    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import GaugeMetricFamily

        for name, meaning, label, values in (*_server(), *_work(), *_fleet()):
            family = GaugeMetricFamily(f"simweb_{name}", meaning, labels=[label] if label else [])
            for labelled, value in values.items():
                family.add_metric([labelled], float(value))
            yield family


class Metrics(View):
    schema = None

    def get(self, request: Request) -> HttpResponseBase:
        from prometheus_client import generate_latest  # not every server is scraped

        return HttpResponse(generate_latest(_Collector()), "text/plain; version=0.0.4; charset=utf-8")
