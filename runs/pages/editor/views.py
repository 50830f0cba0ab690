"""The editor's page, with its problems and its estimate shown as it is typed."""

import hashlib
import json
from typing import Any

from django.conf import settings
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, JsonResponse
from django.views.decorators.http import require_POST

from runs import submit
from runs.core import aliases, secret_files
from runs.core.problems import Invalid, Problem
from runs.core.query_numbers import whole
from runs.errors import NotFound, Refusal
from runs.models import Identity, Project, Run
from runs.open_files import FileState, OpenFile
from runs.pages.editor import drawing, params
from runs.pages.editor import form as forms
from runs.pages.editor.params import Form
from runs.pages.responses import page, viewer
from runs.queries import forecasts, lookup

OFFERED_RUNS = 30


def new_run(request: HttpRequest) -> HttpResponse:
    if request.method == "POST":
        return _submitted(request)
    origin = request.GET.get("from", "")
    run_id = lookup.run_number(origin) if aliases.is_reference(origin) else whole(origin)
    form = forms.with_example() if run_id is None else forms.of_run(run_id, viewer(request))
    form["reuse"] = request.GET.get("reuse", "")
    return _editor(request, form, _checked(form, viewer(request)))


def open_file(request: HttpRequest, name: str) -> HttpResponse:
    """If the server knows no such file, the page is still the editor, as the browser may hold a draft."""
    file = OpenFile(viewer(request), name)
    status = 200
    try:
        state = file.look().state
    except NotFound:
        state = FileState(path="workflow.yaml")
        status = 404
    form = forms.of_file(name, state)
    return _editor(request, form, _checked(form, viewer(request)) | {"on_disk": state}, status)


@require_POST
def check(request: HttpRequest) -> HttpResponse:
    return page(request, "new/checked.html", _checked(request.POST.dict(), viewer(request)))


def _submitted(request: HttpRequest) -> HttpResponse:
    """The page's script asks for JSON, so that the page stays whatever becomes of the request."""
    form = request.POST.dict()
    person = viewer(request)
    by_script = request.headers.get("Accept") == "application/json"
    try:
        address = _submit(form, person).get_absolute_url()
    except (Invalid, Refusal) as error:
        if by_script:
            return JsonResponse({"refusal": str(error)})
        return _editor(request, form, _checked(form, person) | _problems(error, form), 400)
    if by_script:
        return JsonResponse({"url": address})
    return HttpResponseRedirect(address)


def _submit(form: Form, person: Identity) -> Run:
    submission = forms.submission(form, person)
    # A double click, or a second try after an outage, makes one run.
    key = json.dumps([form.get("key"), submission.model_dump()]) if form.get("key") else ""
    return submit.submit(submission, person, key=key, rerun_of=whole(form.get("from")))


def _editor(request: HttpRequest, form: Form, checked: dict[str, Any], status: int = 200) -> HttpResponse:
    recent = Run.objects.filter(bisection=None).exclude(sources=[]).values_list("id", "name")[:OFFERED_RUNS]
    context = {
        "form": form,
        "draft": _draft_name(form, viewer(request)),
        "earlier": recent,
        "projects": _projects(viewer(request)),
        "most_bytes": settings.MAX_SNAPSHOT,
        "secret_name": secret_files.NAME.pattern,
        "private_key": secret_files.PRIVATE_KEY.pattern.decode(),
        "searched_bytes": secret_files.SEARCHED_BYTES,
    }
    return page(request, "new/new.html", context | checked, status)


def _draft_name(form: Form, person: Identity) -> str:
    """Several people may use one browser, and several servers one address."""
    subject = [settings.INSTALLATION, person.id, form.get("from"), form.get("reuse"), form.get("open")]
    return hashlib.sha256(json.dumps(subject).encode()).hexdigest()[:16]


def _projects(person: Identity) -> list[str]:
    open_to = Q() if person.is_admin else Q(members=None) | Q(members=person)
    return list(Project.objects.filter(open_to).distinct().values_list("name", flat=True))


def _problems(error: Exception, form: Form) -> dict[str, Any]:
    problems = error.problems if isinstance(error, Invalid) else [Problem(str(error))]
    return {"problems": problems[:50], "file": form.get("file") or "workflow.yaml"}


def _checked(form: Form, person: Identity) -> dict[str, Any]:
    checked: dict[str, Any] = {"form": form, "params": params.fields(form)}
    try:
        submission = forms.submission(form, person)
        checked |= {"source": next(iter(submission.sources or ()), None), "directory": submission.directory}
        planned = submit.check(submission, person)
        checked["estimate"] = forecasts.estimate(planned)
        submit.refuse_impossible(planned)
    except (Invalid, Refusal) as error:
        checked |= _problems(error, form)
    in_text = [each for each in checked.get("problems", ()) if each.line and each.file == checked["file"]]
    return checked | drawing.drawn(form, in_text, checked.get("estimate"))
