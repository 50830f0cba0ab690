"""The editor's form: what it starts with, and the submission that it stands for."""

import posixpath
import secrets
from typing import Any

from django.template.loader import render_to_string
from pydantic import ValidationError

from runs import bodies, submit
from runs.core import aliases
from runs.core.problems import Invalid, Problem
from runs.core.query_numbers import whole
from runs.models import Identity
from runs.open_files import FileState, OpenFile
from runs.pages.code import edits
from runs.pages.editor.params import Form, overrides, typed
from runs.queries import lookup

_OPTIONS = ("file", "group", "project", "priority", "reserve", "seed", "reuse", "from_task")


def blank() -> dict[str, Any]:
    return {"key": secrets.token_hex(16), "source": "none", "file": "workflow.yaml"}


def with_example() -> dict[str, Any]:
    return blank() | {"workflow": render_to_string("new/example.yaml")}


def of_run(run_id: int, person: Identity) -> dict[str, Any]:
    again = submit.resubmission(run_id, bodies.Rerun(), person)
    return blank() | {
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


def of_file(name: str, state: FileState) -> dict[str, Any]:
    file = posixpath.basename(state.path)
    return blank() | {"open": name, "source": "open", "workflow": state.text, "file": file}


def submission(form: Form, person: Identity) -> bodies.Submission:
    given: dict[str, Any] = {name: form[name].strip() for name in _OPTIONS if form.get(name, "").strip()}
    given["previous_round"] = whole(form.get("previous_round"))
    try:
        return bodies.Submission(
            workflow=typed(form, "workflow"),
            params=overrides(form),
            **given,
            **edits.in_form(form, _source(form, person)),
        )
    except ValidationError as error:
        raise Invalid(Problem(f"{item['loc'][0]}: {item['msg']}") for item in error.errors()) from None


def _source(form: Form, person: Identity) -> dict[str, Any]:
    if form.get("source") == "open":
        state = OpenFile(person, form.get("open", "")).look().state
        if state.sources is None:
            raise Invalid(state.snapshot_problem or "The first snapshot of its folder is still being taken.")
        return {"sources": state.sources, "directory": state.directory}
    if form.get("source") == "run":
        wanted = form.get("source_run", "").strip().removeprefix("#")
        if not (whole(wanted) or aliases.is_reference(wanted)):
            raise Invalid("Give the number of the run whose snapshot to use, or its @NAME.")
        run = lookup.run(lookup.run_number(wanted))
        return {"sources": run.sources, "directory": run.directory}
    if form.get("source") == "upload":
        if not form.get("snapshot"):
            raise Invalid("Choose a folder or an archive to upload.")
        left_out = [{"path": path, "reason": "secret"} for path in typed(form, "secrets").splitlines()]
        source = {"name": "source", "snapshot": form["snapshot"], "left_out": left_out}
        source["times"] = form.get("times") or None
        return {"sources": [source], "directory": form.get("directory")}
    return {}
