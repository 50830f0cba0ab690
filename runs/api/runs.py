from typing import Any

from django.http import HttpResponseBase
from rest_framework.request import Request
from rest_framework.response import Response

from runs import actions, submit
from runs.api.base import PAGING, View, route
from runs.bodies import Changes, Rerun, Submission
from runs.core.problems import Invalid
from runs.models import Run
from runs.queries import forecasts, lookup, loops, objects, search, shapes
from runs.reuse import rounds


class RunView(View):
    def show(self, run: Run, status: int = 200) -> Response:
        return Response(objects.runs([run], self.base_url)[0], status)

    @property
    def idempotency_key(self) -> str:
        return self.request.META.get("HTTP_IDEMPOTENCY_KEY", "")

    def submission(self) -> Submission:
        if "yaml" not in self.request.content_type:
            return self.body(Submission, spelled=True)
        try:
            return Submission(workflow=self.read().decode())
        except ValueError:
            raise Invalid("the workflow is not UTF-8 text") from None

    def estimate(self, submission: Submission) -> Response:
        checked = submit.check(submission, self.caller)
        submit.refuse_impossible(checked)
        return Response(forecasts.estimate(checked))


_FILTERS: dict[str, Any] = dict.fromkeys(search.RunFilter.base_filters, str) | {"starred": bool}


class Runs(RunView):
    @route("list_runs", "List runs, newest first", {200: shapes.page_of(shapes.Run)}, query=_FILTERS | PAGING)
    def get(self, request: Request) -> HttpResponseBase:
        return self.page(
            search.runs_matching(request.query_params), "-id", lambda runs: objects.runs(runs, self.base_url)
        )

    @route("submit", "Submit a workflow", {201: shapes.Run, 200: shapes.Estimate}, Submission)
    def post(self, request: Request) -> HttpResponseBase:
        submission = self.submission()
        if submission.dry_run:
            return self.estimate(submission)
        return self.show(submit.submit(submission, self.caller, key=self.idempotency_key), 201)


class Validate(RunView):
    only_reads = True

    @route("validate", "Check a workflow", {200: shapes.Validation}, Submission)
    def post(self, request: Request) -> HttpResponseBase:
        return Response({"valid": True} | forecasts.outline(submit.check(self.submission(), self.caller)))


class Estimate(RunView):
    only_reads = True

    @route("estimate", "Say where a workflow would run, and for how long", {200: shapes.Estimate}, Submission)
    def post(self, request: Request) -> HttpResponseBase:
        return self.estimate(self.submission())


class OneRun(RunView):
    @route("get_run", "A run", {200: shapes.Run})
    def get(self, request: Request, run: int) -> HttpResponseBase:
        return self.show(lookup.run(run))

    @route(
        "change_run", "Change a run's note, tags, star, alias, group or priority", {200: shapes.Run}, Changes
    )
    def patch(self, request: Request, run: int) -> HttpResponseBase:
        return self.show(actions.edit(run, self.body(Changes), self.caller))

    @route("delete_run", "Delete a run that has ended", {204: None})
    def delete(self, request: Request, run: int) -> HttpResponseBase:
        actions.delete(run, self.caller)
        return Response(status=204)


class Wait(RunView):
    """`runs.live.long_poll` holds the request until it is time to answer, so it needs no thread."""

    @route(
        "wait",
        "A run, or its loop's latest round, as soon as it ends or the timeout passes",
        {200: shapes.Run},
        query={"timeout": float},
    )
    def get(self, request: Request, run: int) -> HttpResponseBase:
        self.number("timeout", float)
        return self.show(rounds.latest(lookup.run(run)))


class Why(View):
    @route("why", "Why a run is waiting, or why it failed", {200: shapes.Why})
    def get(self, request: Request, run: int) -> HttpResponseBase:
        return Response(objects.why(lookup.run(run)))


class Rounds(View):
    @route("get_rounds", "The rounds of a run's loop, with their results", {200: loops.Loop})
    def get(self, request: Request, run: int) -> HttpResponseBase:
        return Response(loops.document(lookup.run(run), self.base_url))


class Workflow(View):
    @route("get_workflow", "A run's workflow, as submitted and as resolved", {200: shapes.RunWorkflow})
    def get(self, request: Request, run: int) -> HttpResponseBase:
        found = lookup.run(run)
        tasks = [task.spec.model_dump() for task in objects.tasks_of(found)]
        resolved = {"name": found.name, "params": found.params, "seed": found.seed, "tasks": tasks}
        return Response({"file": found.file, "text": found.text, "resolved": resolved})


class Cancel(RunView):
    @route("cancel", "Cancel a run", {200: shapes.Run})
    def post(self, request: Request, run: int) -> HttpResponseBase:
        return self.show(actions.cancel(run, self.caller))


class Retry(RunView):
    @route("retry", "Run again what did not succeed, in the same run", {200: shapes.Run})
    def post(self, request: Request, run: int) -> HttpResponseBase:
        return self.show(actions.retry(run, self.caller))


class RunAgain(RunView):
    @route("rerun", "Make a new run from the same snapshots", {201: shapes.Run}, Rerun)
    def post(self, request: Request, run: int) -> HttpResponseBase:
        changes = self.body(Rerun, spelled=True)
        return self.show(submit.rerun(run, changes, self.caller, key=self.idempotency_key), 201)
