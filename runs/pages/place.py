"""What an address names."""

from dataclasses import dataclass

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse

from runs.core.query_numbers import whole
from runs.models import Attempt, Run, Task, Unit
from runs.queries import lookup


def server_url(request: HttpRequest) -> str:
    return settings.PUBLIC_URL or request.build_absolute_uri("/").rstrip("/")


def find_task(run: int, task: str) -> Task:
    parent = lookup.run(run)
    found = lookup.task(parent, task)
    found.run = parent
    return found


def task_path(task: Task) -> str:
    return reverse("task", args=[task.run_id, task.name])


@dataclass
class Place:
    """A unit, and the attempt asked for: by default the one that counts, if any has begun."""

    run: Run
    task: Task
    unit: Unit
    attempt: Attempt | None

    @property
    def path(self) -> str:
        return reverse("unit", args=[self.run.id, self.task.name, self.unit.index])


def find_unit(request: HttpRequest, run: int, task: str, index: int) -> Place:
    parent = find_task(run, task)
    unit = lookup.unit(parent, index)
    return Place(parent.run, parent, unit, lookup.attempt(unit, whole(request.GET.get("attempt"))))
