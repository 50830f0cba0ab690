"""What the buttons on a run, or on a selection of runs, do."""

from urllib.parse import unquote, urlsplit

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect
from django.urls import Resolver404, resolve, reverse
from django.views.decorators.http import require_POST
from pydantic import ValidationError

from runs import actions, bodies, submit
from runs.core.problems import Invalid
from runs.core.query_numbers import whole
from runs.core.wording import listed
from runs.errors import Conflict, Refusal
from runs.models import Identity, Run
from runs.pages.place import find_unit
from runs.pages.responses import back, viewer
from runs.queries import lookup
from runs.reuse import rounds

MOST_SELECTED = 200
SHOWN_REFUSALS = 3


def cancel_once(run_id: int, by: Identity) -> None:
    """Refuses where the API would quietly change nothing, so that no one is told of a second cancellation."""
    before = rounds.latest(lookup.run(run_id))
    actions.cancel(run_id, by)
    if before.cancel_requested:
        raise Conflict(f"Run {run_id} had been cancelled already.")
    if not before.is_active:
        raise Conflict(f"Run {run_id} had ended already.")


_ACTIONS = {
    "cancel": (cancel_once, "Cancelled"),
    "retry": (actions.retry, "Retrying"),
    "delete": (actions.delete, "Deleted"),
}


class EditForm(forms.Form):
    """Reads what a browser sends. The limits are those of `bodies.Changes`."""

    note = forms.CharField(required=False)
    tags = forms.CharField(required=False)
    group = forms.CharField(required=False)
    alias = forms.CharField(required=False)
    starred = forms.BooleanField(required=False)
    priority = forms.IntegerField(required=False)

    def clean_note(self) -> str:
        return self.cleaned_data["note"].replace("\r\n", "\n")

    def clean_tags(self) -> list[str]:
        return [tag.strip() for tag in self.cleaned_data["tags"].split(",") if tag.strip()]

    def changes(self) -> bodies.Changes:
        """Of the fields that were sent, and no others."""
        if not self.is_valid():
            raise Invalid("; ".join(f"{name}: {errors[0]}" for name, errors in self.errors.items()))
        sent = {name: value for name, value in self.cleaned_data.items() if name in self.data}
        if self.data.get("priority", "") == self.data.get("shown_priority"):
            sent.pop("priority", None)  # saved untouched
        try:
            return bodies.Changes.model_validate(sent)
        except ValidationError as error:
            raise Invalid(
                "; ".join(
                    f"{found['loc'][0]}: {found['msg'].removeprefix('Value error, ')}"
                    for found in error.errors()
                )
            ) from None


@require_POST
def on_runs(request: HttpRequest) -> HttpResponse:
    """One run's refusal doesn't hold up the others."""
    ids = sorted(set(filter(None, map(whole, request.POST.getlist("run")))))
    name = request.POST.get("action", "")
    if not 0 < len(ids) <= MOST_SELECTED or name not in (*_ACTIONS, "compare"):
        raise Invalid(f"Select from 1 to {MOST_SELECTED} runs, and what to do with them.")
    if name == "compare":
        return HttpResponseRedirect(f"{reverse('compare')}?runs={','.join(map(str, ids))}")
    action, verb = _ACTIONS[name]
    done = []
    refusals = []
    for run_id in ids:
        try:
            action(run_id, viewer(request))
            done.append(str(run_id))
        except (Refusal, Invalid) as refusal:
            refusals.append(str(refusal))
    if done:
        noun = "run" if len(done) == 1 else "runs"
        messages.success(request, f"{verb} {noun} {listed(done)}.")
    if refusals:
        shown = refusals[:SHOWN_REFUSALS]
        if len(refusals) > len(shown):
            shown.append(f"{len(refusals) - len(shown)} more were refused.")
        messages.error(request, "\n".join(shown))
    came_from = request.headers.get("Referer", "")
    if name == "delete" and any(reverse("run", args=[run_id]) in came_from for run_id in done):
        return redirect("runs")  # the page that it came from is gone
    if name == "delete" and _is_an_emptied_group(came_from):
        return redirect("groups")
    return back(request)


def _is_an_emptied_group(address: str) -> bool:
    try:
        page = resolve(unquote(urlsplit(address).path))
    except (Resolver404, ValueError):
        return False
    return page.url_name == "group" and not Run.objects.filter(group=page.kwargs["name"]).exists()


@require_POST
def cancel_unit(request: HttpRequest, run: int, task: str, index: int) -> HttpResponse:
    place = find_unit(request, run, task, index)
    actions.cancel_unit(place.run.id, place.task.id, place.unit.index, viewer(request))
    return back(request, place.path)


@require_POST
def rerun(request: HttpRequest, run: int) -> HttpResponse:
    return HttpResponseRedirect(submit.rerun(run, bodies.Rerun(), viewer(request)).get_absolute_url())


@require_POST
def annotate(request: HttpRequest, run: int) -> HttpResponse:
    edited = actions.edit(run, EditForm(request.POST).changes(), viewer(request))
    return back(request, edited.get_absolute_url())
