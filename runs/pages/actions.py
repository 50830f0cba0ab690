"""What the buttons on a run, or on a selection of runs, do."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.views.decorators.http import require_POST

from runs import actions, submit
from runs.core.problems import Invalid
from runs.core.whole_numbers import whole
from runs.core.wording import listed
from runs.errors import Conflict, Refusal
from runs.models import Identity
from runs.pages.responses import back, viewer
from runs.queries import lookup
from runs.scheduling import run_priority

MOST_SELECTED = 200


def _cancel(run_id: int, by: Identity) -> None:
    if not actions.cancel(run_id, by).cancel_requested:
        raise Conflict(f"Run {run_id} had ended already.")


_ACTIONS = {
    "cancel": (_cancel, "Cancelled"),
    "retry": (actions.retry, "Retrying"),
    "delete": (actions.delete, "Deleted"),
}


class Annotation(forms.Form):
    note = forms.CharField(max_length=10_000, required=False)
    tags = forms.CharField(max_length=2000, required=False)
    group = forms.CharField(max_length=200, required=False)
    starred = forms.BooleanField(required=False)
    priority = forms.IntegerField(min_value=-1_000_000, max_value=1_000_000, required=False)


@require_POST
def on_runs(request: HttpRequest) -> HttpResponse:
    """One run's refusal doesn't hold up the others."""
    ids = sorted(set(filter(None, map(whole, request.POST.getlist("run")))))
    name = request.POST.get("action", "")
    if not 0 < len(ids) <= MOST_SELECTED or name not in (*_ACTIONS, "compare"):
        raise Invalid(f"Select from 1 to {MOST_SELECTED} runs, and what to do with them.")
    if name == "compare":
        return HttpResponseRedirect(f"/compare/?runs={','.join(map(str, ids))}")
    (action, verb), done, refusals = _ACTIONS[name], [], []
    for run_id in ids:
        try:
            action(run_id, viewer(request))
            done.append(str(run_id))
        except (Refusal, Invalid) as refusal:
            refusals.append(str(refusal))
    if done:
        messages.success(request, f"{verb} run{'s' * (len(done) > 1)} {listed(done)}.")
    if refusals:
        more = [f"{len(refusals) - 3} more were refused."] * (len(refusals) > 3)
        messages.error(request, "\n".join(refusals[:3] + more))
    page_is_gone = name == "delete" and any(f"/runs/{i}/" in request.headers.get("Referer", "") for i in done)
    return HttpResponseRedirect("/") if page_is_gone else back(request)


@require_POST
def rerun(request: HttpRequest, run: int) -> HttpResponse:
    return HttpResponseRedirect(submit.rerun(run, submit.Rerun(), viewer(request)).get_absolute_url())


@require_POST
def annotate(request: HttpRequest, run: int) -> HttpResponse:
    """Changes only the fields that were sent."""
    if not (form := Annotation(request.POST)).is_valid():
        raise Invalid("; ".join(f"{name}: {errors[0]}" for name, errors in form.errors.items()))
    given: dict[str, Any] = {name: value for name, value in form.cleaned_data.items() if name in request.POST}
    if "tags" in given:
        given["tags"] = given["tags"].split(",")
    if "note" in given:
        given["note"] = given["note"].replace("\r\n", "\n")
    if "priority" in given:
        run_priority.set_priority(run, given.pop("priority"), viewer(request))
    actions.annotate(run, viewer(request), **given)
    return back(request, lookup.run(run).get_absolute_url())
