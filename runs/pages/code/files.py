"""A run's files, by the paths that a checkout gives them, and the addresses of their lines."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from django.urls import reverse

from runs.models import Run
from runs.pages.previews import spelled
from runs.store import trees
from workers.protocol.files import Entry

Sources = Sequence[Mapping[str, Any]]

# Where a host lays out a unit's sources: in a worker's slot, or in a cluster's folder for the unit.
_LAID_OUT = re.compile(r"/(?:slots|units)/[^/]+/(?:work|sources/(?P<source>[^/]+))/(?P<path>.+)")


def prefix_of(sources: Sources, name: str) -> str:
    return f"{name}/" if len(sources) > 1 else ""


@lru_cache(maxsize=4)
def in_snapshot(snapshot: str) -> Mapping[str, Entry]:
    return {entry["path"]: entry for entry in trees.entries(snapshot)}


def of_sources(sources: Sources) -> dict[str, Entry]:
    return {
        spelled(prefix_of(sources, source["name"]) + path): entry
        for source in sources
        for path, entry in in_snapshot(source["snapshot"]).items()
    }


def workflow_file(run: Run) -> str:
    return prefix_of(run.sources, run.sources[0]["name"]) + run.workflow_path if run.sources else ""


def address(run_id: int, path: str) -> str:
    """Add `&line=N#LN` for a line."""
    return f"{reverse('run-code', args=[run_id])}?path={quote(spelled(path))}"


def address_from_diff(run: Run, path: str, is_prefixed: bool) -> str:
    """A diff's paths begin with their source's name if either run has several."""
    if is_prefixed and len(run.sources) == 1:
        path = path.partition("/")[2]
    return address(run.id, path)


def workflow_address(run_id: int) -> str:
    """Which takes a line as `address` does."""
    return f"{reverse('run-workflow', args=[run_id])}?submitted"


def named_in_a_log(run: Run, names: Sequence[str]) -> dict[str, str]:
    """The run's files that a program meant by these names. A name that leaves doubt is left out."""
    if not run.sources:
        return {}
    files = of_sources(run.sources)
    first = prefix_of(run.sources, run.sources[0]["name"])
    by_base_name: dict[str, list[str]] = {}
    for path in files:
        by_base_name.setdefault(path.rpartition("/")[2], []).append(path)
    found = {}
    for name in names:
        if not name.startswith("/"):
            path = first + posixpath.normpath(posixpath.join(run.directory, name))
            if path not in files:
                path = _only_one_ending(name, by_base_name.get(name.rpartition("/")[2], []))
        elif place := _LAID_OUT.search(posixpath.normpath(name)):
            path = (f"{place['source']}/" if place["source"] else first) + place["path"]
        else:
            continue  # a file of the host's, which the run didn't freeze
        if path in files:
            found[name] = path
    return found


def _only_one_ending(name: str, paths: list[str]) -> str:
    """A compiler names a file from the folder that it ran in, which the log doesn't tell."""
    ending = re.sub(r"\A(?:\.\./)+", "", posixpath.normpath(name))
    matching = [path for path in paths if f"/{path}".endswith(f"/{ending}")]
    return matching[0] if len(matching) == 1 else ""
