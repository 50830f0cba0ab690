"""Writing a workflow in the browser, with its problems and its estimate shown as it is typed."""

import hashlib
import json
import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.db.models import Q
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.loader import render_to_string
from django.views.decorators.http import require_POST
from pydantic import ValidationError

from runs import bodies, submit
from runs.core import aliases, secret_files, yaml_tree
from runs.core.problems import Invalid, Problem
from runs.core.query_numbers import whole
from runs.core.workflow.values import text_of
from runs.errors import Refusal
from runs.models import Identity, Project, Run
from runs.pages import graph
from runs.pages.responses import page, viewer
from runs.queries import forecasts, lookup

Form = Mapping[str, Any]

OFFERED_RUNS = 30


def new_run(request: HttpRequest) -> HttpResponse:
    person, status = viewer(request), 200
    if request.method != "POST":
        origin = request.GET.get("from", "")
        form = _first_form(
            lookup.run_number(origin) if aliases.is_reference(origin) else whole(origin), person
        )
        form = {**form, "reuse": request.GET.get("reuse", "")}
        checked = _checked(form, person)
    else:
        form = request.POST.dict()
        try:
            return HttpResponseRedirect(_submit(form, person).get_absolute_url())
        except (Invalid, Refusal) as error:
            checked, status = _checked(form, person) | _problems(error, form), 400
    recent = Run.objects.filter(bisection=None).exclude(sources=[]).values_list("id", "name")[:OFFERED_RUNS]
    context = {
        "form": form,
        "earlier": recent,
        "projects": _projects(person),
        "most_bytes": settings.MAX_SNAPSHOT,
        "secret_name": secret_files.NAME.pattern,
        "private_key": secret_files.PRIVATE_KEY.pattern.decode(),
        "searched_bytes": secret_files.SEARCHED_BYTES,
    }
    return page(request, "new/new.html", context | checked, status)


@require_POST
def check(request: HttpRequest) -> HttpResponse:
    return page(request, "new/checked.html", _checked(request.POST.dict(), viewer(request)))


def _projects(person: Identity) -> list[str]:
    open_to = Q() if person.is_admin else Q(members=None) | Q(members=person)
    return list(Project.objects.filter(open_to).distinct().values_list("name", flat=True))


def _first_form(run_id: int | None, person: Identity) -> Form:
    form = {"key": secrets.token_hex(16), "source": "none", "file": "workflow.yaml"}
    if run_id is None:
        return form | {"workflow": render_to_string("new/example.yaml")}
    again = submit.resubmission(run_id, bodies.Rerun(), person)
    return form | {
        "from": str(run_id),
        "workflow": again.workflow,
        "file": again.file,
        "source": "run" if again.sources else "none",
        "source_run": str(run_id),
        "group": again.group or "",
        "project": again.project or "",
        "reserve": again.reserve or "",
        "seed": again.seed or "",
        "previous_round": str(again.previous_round or ""),
        **{f"param.{name}": text for name, text in (again.params or {}).items()},
    }


def _text(form: Form, name: str) -> str:
    # A browser sends every line end as CRLF.
    return form.get(name, "").replace("\r\n", "\n")


def _defaults(form: Form) -> dict[str, str]:
    """The workflow's `params`. While its YAML can't be read, the ones that the form had."""
    try:
        root, _ = yaml_tree.compose(_text(form, "workflow"), max_bytes=settings.MAX_WORKFLOW)
    except Invalid:
        return {key.removeprefix("default."): _text(form, key) for key in form if key.startswith("default.")}
    node = root.value.get("params") if isinstance(root.value, dict) else None
    written = node.value if node and isinstance(node.value, dict) else {}
    defaults = {}
    for name, child in written.items():
        with suppress(ValueError):  # the check of the workflow says what is wrong with it
            defaults[name] = text_of(child)
    return defaults


def _overrides(form: Form) -> dict[str, str]:
    """A field counts once it differs from the default that it was shown with."""
    return {
        name: _text(form, f"param.{name}")
        for name in _defaults(form)
        if f"param.{name}" in form and form[f"param.{name}"] != form.get(f"default.{name}")
    }


def _source(form: Form) -> dict[str, Any]:
    if form.get("source") == "run":
        wanted = form.get("source_run", "").strip().removeprefix("#")
        if not (whole(wanted) or aliases.is_reference(wanted)):
            raise Invalid("Give the number of the run whose snapshot to use, or its @NAME.")
        run = lookup.run(lookup.run_number(wanted))
        return {"sources": run.sources, "directory": run.directory}
    if form.get("source") == "upload":
        if not form.get("snapshot"):
            raise Invalid("Choose a folder or an archive to upload.")
        left_out = [{"path": path, "reason": "secret"} for path in _text(form, "secrets").splitlines()]
        source = {"name": "source", "snapshot": form["snapshot"], "left_out": left_out}
        source["times"] = form.get("times") or None
        return {"sources": [source], "directory": form.get("directory")}
    return {}


def _submission(form: Form) -> bodies.Submission:
    given: dict[str, Any] = {
        name: form[name].strip()
        for name in ("file", "group", "project", "priority", "reserve", "seed", "reuse", "from_task")
        if form.get(name, "").strip()
    }
    given["previous_round"] = whole(form.get("previous_round"))
    try:
        return bodies.Submission(
            workflow=_text(form, "workflow"), params=_overrides(form), **given, **_source(form)
        )
    except ValidationError as error:
        raise Invalid(Problem(f"{item['loc'][0]}: {item['msg']}") for item in error.errors()) from None


def _submit(form: Form, person: Identity) -> Run:
    submission = _submission(form)
    # A double click, or a reload, makes one run.
    key = json.dumps([form.get("key"), submission.model_dump()]) if form.get("key") else ""
    return submit.submit(submission, person, key=key, rerun_of=whole(form.get("from")))


def _problems(error: Exception, form: Form) -> dict[str, Any]:
    problems = error.problems if isinstance(error, Invalid) else [Problem(str(error))]
    return {"problems": problems[:50], "file": form.get("file") or "workflow.yaml"}


def _checked(form: Form, person: Identity) -> dict[str, Any]:
    overrides = _overrides(form)
    checked: dict[str, Any] = {
        # A field whose default changes gets another id, so that the page replaces it.
        "params": [
            (
                name,
                overrides.get(name, default),
                default,
                hashlib.sha256(f"{name}={default!r}".encode()).hexdigest()[:12],
            )
            for name, default in _defaults(form).items()
        ]
    }
    try:
        planned = submit.check(_submission(form), person)
        estimate = checked["estimate"] = forecasts.estimate(planned)
        checked["graph"] = graph.lay_out(
            estimate["tasks"], {task["id"]: task["depends_on"] for task in estimate["tasks"]}
        )
        submit.refuse_impossible(planned)
    except (Invalid, Refusal) as error:
        checked |= _problems(error, form)
    return checked
