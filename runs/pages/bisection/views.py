"""A bisection's page, and the buttons that start, stop and use one."""

from django import forms
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict
from django.views.decorators.http import require_POST, require_safe
from pydantic import ValidationError

from runs.bisection import actions
from runs.bisection.planning import Question
from runs.core.bisection.plan import Plan
from runs.core.problems import Invalid
from runs.errors import Refusal
from runs.pages.bisection.story import Story
from runs.pages.responses import page, viewer


class QuestionForm(forms.Form):
    """Reads what a browser sends. The limits are those of `Question`."""

    baseline = forms.IntegerField()
    other = forms.IntegerField()
    key = forms.CharField(required=False, strip=False)
    rtol = forms.CharField(required=False)
    atol = forms.CharField(required=False)
    max_trials = forms.IntegerField(required=False)
    repeat_unrestartable = forms.BooleanField(required=False)


def _question(sent: QueryDict) -> Question:
    form = QuestionForm(sent)
    if not form.is_valid():
        raise Invalid("; ".join(f"{name}: {errors[0]}" for name, errors in form.errors.items()))
    fields = {name: value for name, value in form.cleaned_data.items() if value not in ("", None)}
    fields["runs"] = [fields.pop("baseline"), fields.pop("other")]
    if key := fields.pop("key", None):
        fields["keys"] = [key]
        fields["noise"] = key in sent.getlist("replicated")
    try:
        return Question.model_validate(fields)
    except ValidationError as error:
        raise Invalid("; ".join(f"{one['loc'][0]}: {one['msg']}" for one in error.errors())) from None


@require_safe
def estimate(request: HttpRequest) -> HttpResponse:
    """A dry run, as the words beside the button."""
    try:
        planned = actions.dry_run(_question(request.GET), viewer(request))
    except (Invalid, Refusal) as refusal:
        return page(request, "bisection/estimate.html", {"refusal": refusal})
    context = {"plan": Plan.model_validate(planned.plan), "change_count": len(planned.changes)}
    return page(request, "bisection/estimate.html", context)


@require_POST
def start(request: HttpRequest) -> HttpResponse:
    # The form's own key makes a double click one bisection.
    started = actions.start(_question(request.POST), viewer(request), key=request.POST.get("once", ""))
    return HttpResponseRedirect(started.get_absolute_url())


@require_safe
def show(request: HttpRequest, bisection: int) -> HttpResponse:
    found = actions.get(bisection)
    context = {
        "bisection": found,
        "story": Story(found),
        "may_change": found.can_be_changed_by(viewer(request)),
    }
    return page(request, "bisection/bisection.html", context)


@require_POST
def cancel(request: HttpRequest, bisection: int) -> HttpResponse:
    return HttpResponseRedirect(actions.cancel(bisection, viewer(request)).get_absolute_url())


@require_POST
def run_without_cause(request: HttpRequest, bisection: int) -> HttpResponse:
    run = actions.run_without_cause(bisection, viewer(request), key=request.POST.get("once", ""))
    return HttpResponseRedirect(run.get_absolute_url())
