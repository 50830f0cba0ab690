from dataclasses import asdict
from datetime import timedelta
from typing import Annotated, Any, Literal

from django.http import HttpResponseBase
from pydantic import BeforeValidator, Field
from rest_framework.request import Request
from rest_framework.response import Response

from runs.api.base import View, route
from runs.bodies import Body, Label
from runs.core.problems import Invalid
from runs.operations import cleanup, usage
from runs.queries.shapes import Shape
from workers.protocol.quantities import parse_time


def _in_seconds(value: Any) -> Any:
    return parse_time(value) if isinstance(value, str) else value


def _as_list(value: Any) -> Any:
    return value.split(",") if isinstance(value, str) else value


Seconds = Annotated[float, Field(ge=0, le=10**10, strict=True), BeforeValidator(_in_seconds)]
Endings = Annotated[list[Literal["succeeded", "failed", "cancelled"]], BeforeValidator(_as_list)]


class Cleanup(Body):
    older_than: Seconds | None = None
    group: Label | None = Field(None, min_length=1)
    state: Endings | None = None
    trials: bool = False
    grace: Seconds = cleanup.GRACE.total_seconds()
    dry_run: bool = False


class Cleaned(Shape):
    dry_run: bool
    runs: list[int]
    starred: list[int]
    built_on: list[int]
    named: list[int]
    files: int
    freed: int
    recent: int


class Figures(Shape):
    group: str | None
    size: int
    code: int
    outputs: int
    logs: int
    cpu_seconds: float


class GroupUsage(Figures):
    runs: int


class RunUsage(Figures):
    id: int
    name: str
    state: str
    starred: bool


class Usage(Shape):
    files: int
    logs: int
    database: int
    free: int
    groups: list[GroupUsage]
    runs: list[RunUsage]


class UsageView(View):
    @route("usage", "What takes up the server's disk", {200: Usage}, query={"group": str, "limit": int})
    def get(self, request: Request) -> HttpResponseBase:
        if "\0" in (group := request.query_params.get("group", "")):
            raise Invalid("a group's name has no NUL character")
        return Response(usage.report(group or None, self.limit))


class CleanupView(View):
    @route("cleanup", "Delete chosen runs, and the files that nothing refers to", {200: Cleaned}, Cleanup)
    def post(self, request: Request) -> HttpResponseBase:
        asked = self.body(Cleanup)
        if (grace := timedelta(seconds=asked.grace)) < cleanup.LEAST_GRACE:
            raise Invalid("grace must be at least 5 minutes, or a file could vanish as it comes into use")
        outcome = cleanup.clean(
            self.caller,
            older_than=None if asked.older_than is None else timedelta(seconds=asked.older_than),
            group=asked.group,
            states=None if asked.state is None else list(asked.state),
            trials=asked.trials,
            grace=grace,
            dry_run=asked.dry_run,
        )
        return Response(asdict(outcome))
