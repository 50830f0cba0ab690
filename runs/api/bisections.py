"""`bisections/`."""

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from runs.api.base import BYTES, PAGING, route, user_content
from runs.api.runs import RunView
from runs.bisection import actions, objects
from runs.bisection.objects import BisectionBrief, WholeBisection
from runs.bisection.planning import Question
from runs.models import Bisection
from runs.queries import lookup, shapes


class Bisections(RunView):
    @route(
        "list_bisections",
        "List bisections, newest first",
        {200: shapes.page_of(BisectionBrief)},
        query={"run": str} | PAGING,
    )
    def get(self, request: Request) -> HttpResponseBase:
        found = Bisection.objects.select_related("owner", "agent").defer("changes")
        if text := request.query_params.get("run"):
            run = lookup.run_number(text)
            found = found.filter(baseline=run) | found.filter(other=run)
        return self.page(found, "-id", lambda rows: [objects.brief(row, self.base_url) for row in rows])

    @route(
        "bisect",
        "Find which of the changes between two runs moved a result",
        {201: WholeBisection, 200: WholeBisection},
        Question,
    )
    def post(self, request: Request) -> HttpResponseBase:
        question = self.body(Question)
        if question.dry_run:
            return Response(objects.whole(actions.dry_run(question, self.caller), self.base_url))
        started = actions.start(question, self.caller, key=self.idempotency_key)
        return Response(objects.whole(started, self.base_url), 201)


class OneBisection(RunView):
    @route("get_bisection", "A bisection, with its trials and causes", {200: WholeBisection})
    def get(self, request: Request, bisection: int) -> HttpResponseBase:
        return Response(objects.whole(actions.get(bisection), self.base_url))


class Cancel(RunView):
    @route("cancel_bisection", "Stop a bisection and its trials", {200: WholeBisection})
    def post(self, request: Request, bisection: int) -> HttpResponseBase:
        return Response(objects.whole(actions.cancel(bisection, self.caller), self.base_url))


class Patch(RunView):
    @route("get_bisection_patch", "The causes as one patch", {(200, "text/x-diff"): BYTES})
    def get(self, request: Request, bisection: int) -> HttpResponseBase:
        patch = actions.patch(actions.get(bisection))
        name = f"cause-{bisection}.patch"
        return user_content(iter([patch]), "text/x-diff", name, size=len(patch), download=True)


class RunWithoutCause(RunView):
    @route("run_without_cause", "Run the second run again without the causes", {201: shapes.Run})
    def post(self, request: Request, bisection: int) -> HttpResponseBase:
        return self.show(actions.run_without_cause(bisection, self.caller, key=self.idempotency_key), 201)
