"""Checks the snapshots that a submission names, and lets its workflow read them."""

import posixpath
from collections.abc import Iterator, Mapping
from functools import lru_cache, partial
from typing import Any

from django.conf import settings

from runs.bodies import Source, Submission
from runs.core import notes, workflow
from runs.core.placement.types import HostView
from runs.core.problems import Invalid
from runs.core.source_notes import Suspects, find_suspects, source_notes
from runs.models import Profile, Project
from runs.reuse import requests
from runs.store import blobs, trees
from workers.protocol.files import is_inside


def workflow_context(
    submission: Submission, project: Project | None, hosts: list[HostView]
) -> workflow.Context:
    sources = submission.sources or []
    names = [source.name for source in sources]
    if len(set(names)) < len(names):
        raise Invalid("two sources have the same name")
    for source in sources:
        snapshots = [source.snapshot]
        if source.edited_from:
            snapshots.append(source.edited_from.snapshot)
        if not all(map(trees.claim_snapshot, snapshots)):
            raise Invalid(
                f'the source "{source.name}" names a snapshot that the server lacks; upload it first'
            )
        if source.times:
            _check_times(source.name, source.snapshot, source.times)
    files = _listing(sources[0].snapshot) if sources else {}
    directory = posixpath.normpath(submission.directory or ".")
    if directory == ".":
        directory = ""
    elif not is_inside(directory) or not any(path.startswith(f"{directory}/") for path in files):
        raise Invalid(f'the directory "{directory}" is not a folder of the first source')

    def read(path: str) -> bytes:
        if not files.get(path):
            raise Invalid(f"{path} is a link, or is missing; name the file itself")
        blobs.require_sound([{"path": path, "sha256": files[path]}])
        return blobs.read(files[path])

    return workflow.Context(
        sources=tuple(names),
        directory=directory,
        folder=(sources[0].folder or "") if sources else "",
        has_times=not sources or bool(sources[0].times),
        files=files,
        read=read,
        left_out={str(item.path): item.reason for item in sources[0].left_out} if sources else {},
        profiles=dict(Profile.objects.values_list("name", "resources")),
        default_resources=project.default_resources if project else {},
        task_types={name: kind for host in hosts for name, kind in host.capabilities.task_types.items()},
        earlier_task=partial(requests.earlier_task, aliases=submission.aliases),
        max_bytes=settings.MAX_WORKFLOW,
        max_depth=settings.MAX_WORKFLOW_DEPTH,
        max_nodes=settings.MAX_WORKFLOW_NODES,
        max_tasks=settings.MAX_TASKS,
        max_units=settings.MAX_UNITS,
    )


@lru_cache(maxsize=4)
def _listing(snapshot: str) -> Mapping[str, str]:
    """Each path's hash; a link has none."""
    return {entry["path"]: entry.get("sha256", "") for entry in trees.entries(snapshot)}


def notes_on_sources(sources: list[Source]) -> Iterator[notes.Note]:
    for source in sources:
        left_out = {str(item.path): item.reason for item in source.left_out}
        prefix = "" if source is sources[0] else f"{source.name}/"
        yield from source_notes(_suspects(source.snapshot), left_out, prefix)


@lru_cache(maxsize=16)
def _suspects(snapshot: str) -> Suspects:
    return find_suspects(list(trees.entries(snapshot)), lambda entry: blobs.read(entry["sha256"], 1024**2))


def _check_times(name: str, snapshot: str, times: str) -> None:
    if blobs.claim(times) is None:
        raise Invalid(f'the source "{name}" names file times that the server lacks; upload them first')
    if problem := _problem_with_times(snapshot, times):
        raise Invalid(f'the file times of the source "{name}" can\'t be used: {problem}')


@lru_cache(maxsize=64)
def _problem_with_times(snapshot: str, times: str) -> str:
    try:
        trees.file_times(times, [{"path": path} for path in _listing(snapshot)])
    except (ValueError, RecursionError) as error:
        return str(error)
    return ""


def recorded_source(source: Source) -> dict[str, Any]:
    left_out = [{"path": str(item.path), "reason": item.reason} for item in source.left_out]
    return source.model_dump() | {
        "changed_files": list(map(str, source.changed_files or ())),
        "left_out": left_out,
    }
