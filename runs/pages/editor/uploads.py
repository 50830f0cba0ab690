"""What an upload holds: its workflows, and the folder that units should start in."""

import posixpath
import re
from collections.abc import Collection

from django.conf import settings
from django.http import HttpRequest, JsonResponse

from runs.core import yaml_tree
from runs.core.problems import Invalid
from runs.core.query_numbers import whole
from runs.errors import NotFound
from runs.models import Run
from runs.store import blobs, trees

MOST_READ = 500  # of its YAML and JSON files, those nearest to its top
MOST_OFFERED = 30
_SUFFIXES = (".yaml", ".yml", ".json")
_HIDDEN = re.compile(r"(^|/)(\.|__MACOSX/)")


def survey(request: HttpRequest, snapshot: str) -> JsonResponse:
    """The query has the editor's `file`, its `directory`, the run that it is `from`, and `archive`."""
    if not (snapshot.isalnum() and trees.claim_snapshot(snapshot)):
        raise NotFound("The server has no such snapshot.")
    files = {entry["path"]: entry.get("sha256", "") for entry in trees.entries(snapshot)}
    earlier = Run.objects.filter(id=whole(request.GET.get("from")) or 0).first()
    directory = _starting_folder(files, earlier, request.GET.get("directory", ""), "archive" in request.GET)
    file = request.GET.get("file", "")

    def likelihood(path: str) -> tuple[bool, bool, bool, int, str]:
        folder, name = posixpath.split(path)
        return name != file, not name.startswith("workflow."), folder != directory, path.count("/"), path

    named = [path for path in files if path.lower().endswith(_SUFFIXES) and not _HIDDEN.search(path)]
    workflows: list[dict[str, str]] = []
    for path in sorted(named, key=likelihood)[:MOST_READ]:
        if len(workflows) < MOST_OFFERED and files[path] and (text := _workflow_in(files[path])):
            workflows.append({"path": path, "text": text})
    return JsonResponse({"workflows": workflows, "directory": directory})


def _workflow_in(sha256: str) -> str | None:
    """A file is one if it has tasks, even if it has mistakes too. An environment.yml has none."""
    content = blobs.read(sha256, settings.MAX_WORKFLOW + 1)
    if len(content) > settings.MAX_WORKFLOW:
        return None
    try:
        text = yaml_tree.decode(content)
    except Invalid:
        return None
    if "tasks" not in text:
        return None
    try:
        root, _ = yaml_tree.compose(text, max_bytes=settings.MAX_WORKFLOW)
        has_tasks = isinstance(root.value, dict) and "tasks" in root.value
    except Invalid:
        has_tasks = bool(re.search(r'(?m)^tasks *:|"tasks" *:', text))
    return re.sub(r"\r\n?", "\n", text) if has_tasks else None


def _starting_folder(paths: Collection[str], earlier: Run | None, before: str, is_archive: bool) -> str:
    """An archive often wraps the code in one more folder, and an uploaded folder has lost its own name."""
    own = [path for path in paths if not path.startswith("__MACOSX/")]
    known = set()
    if earlier and earlier.sources:
        before = earlier.directory
        prefix = posixpath.join(before, "")
        held = [entry["path"] for entry in trees.entries(earlier.sources[0]["snapshot"])]
        known = {path.removeprefix(prefix) for path in held if path.startswith(prefix)}
    steps = before.strip("/").split("/")
    tails = ["/".join(steps[start:]) for start in range(len(steps) + 1)]
    tops = {path.partition("/")[0] for path in own}
    candidates = tails
    if is_archive and len(tops) == 1:
        top = tops.pop()
        candidates = [posixpath.join(top, tail).rstrip("/") for tail in tails] + tails
    folders = [name for name in candidates if not name or any(path.startswith(f"{name}/") for path in own)]
    return max(folders, key=lambda folder: sum(posixpath.join(folder, name) in paths for name in known))
