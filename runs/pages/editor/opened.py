"""What the editor's script asks about a file that `simweb open` holds."""

import hashlib
from difflib import unified_diff

from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_POST
from pydantic import ValidationError

from runs.errors import Conflict
from runs.open_files import OpenFile
from runs.pages.editor.params import typed
from runs.pages.responses import viewer

MOST_COMPARED_LINES = 3000
MOST_SHOWN_LINES = 200


def state(request: HttpRequest, name: str) -> JsonResponse:
    """The text is left out if the query names its `version`. With an `order`, any answer to that."""
    file = OpenFile(viewer(request), name)
    answer = file.answer_to(request.GET["order"]) if request.GET.get("order") else None
    found, is_open = file.look()
    snapshot = found.model_dump_json(include={"sources", "snapshot_problem"})
    document = {
        "isOpen": is_open,
        "version": found.version,
        "text": None if request.GET.get("version") == found.version else found.text,
        "problem": found.problem,
        "snapshot": hashlib.sha256(snapshot.encode()).hexdigest(),
        "answer": answer and answer.model_dump(),
    }
    return JsonResponse(document, headers={"Cache-Control": "no-store"})


@require_POST
def order(request: HttpRequest, name: str) -> JsonResponse:
    fields = {key: typed(request.POST, key) for key in ("do", "text", "version")}
    try:
        return JsonResponse({"order": OpenFile(viewer(request), name).order(**fields)})
    except Conflict as error:
        return JsonResponse({"refusal": str(error)})
    except ValidationError as error:
        first = error.errors()[0]
        return JsonResponse({"refusal": f"{first['loc'][0]}: {first['msg']}"})


@require_POST
def difference(request: HttpRequest, name: str) -> JsonResponse:
    """From the editor's `text` to the file's."""
    ours = typed(request.POST, "text").split("\n")
    theirs = OpenFile(viewer(request), name).look().state.text.split("\n")
    if max(len(ours), len(theirs)) > MOST_COMPARED_LINES:
        return JsonResponse({"lines": ["They are too long to compare here."]})
    lines = list(unified_diff(ours, theirs, "in the editor", "on disk", lineterm="", n=1))
    if len(lines) > MOST_SHOWN_LINES:
        lines[MOST_SHOWN_LINES:] = [f"… and {len(lines) - MOST_SHOWN_LINES:,} more lines"]
    return JsonResponse({"lines": lines})
