"""What a run's units get of its working trees beside the files, and which tasks that can matter to.

File times and the version are no part of a snapshot's id. They count for a task that shows signs of
reading them, and for no other, so that a fresh clone or a new commit needn't miss the cache.
"""

import posixpath
import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

from runs.core.workflow import builds
from runs.errors import Damaged, NotFound
from runs.models import Host, Run, Task, prepared
from runs.store import blobs, trees
from workers.protocol.file_times import folders_of
from workers.protocol.files import Entry
from workers.protocol.orders import Work, WorkingTree

# How much source is searched. With more, times and the version are taken to count.
SEARCHED_FILES = 20_000
SEARCHED_BYTES = 64 * 1024**2
LARGEST_SCRIPT = 1024**2

_PROSE = (".md", ".rst", ".tex", ".html", ".lock")
_NAMES_PYTHON = re.compile(r"python|\.py\b|/bin/|\buv\b|conda")


class Reads(NamedTuple):
    times: bool
    version: bool


def of(run: Run) -> dict[str, WorkingTree]:
    """For a lease. The runs of earlier releases have recorded little of this."""
    return {
        source["name"]: WorkingTree(
            **{key: source[key] for key in WorkingTree.model_fields if source.get(key)}
        )
        for source in run.sources
    }


def what_counts(run: Run, task: Task, counting: frozenset[str]) -> dict[str, object]:
    """What counts beside content, for a task to whose result these files of the first source count."""
    reads = reads_of(run, task)
    parts: dict[str, object] = {}
    dated = tuple((source["snapshot"], source.get("times") or "") for source in run.sources)
    if reads.times and any(times for _, times in dated):
        parts["order"] = _order_of_times(dated, counting)
    if task.spec.cache_files is None and (empty := _empty_folders(dated)):
        parts["folders"] = empty
    if reads.version:
        parts["versions"] = [
            [tree.commit, tree.version, *(p.version for p in tree.projects)] for tree in of(run).values()
        ]
    return parts


def has_old_worker(host_id: int) -> bool:
    """One that lays out a snapshot's content and nothing more."""
    host = prepared.get(Host, host_id)
    return host is not None and not host.capabilities.restores_working_trees


def old_worker_warning(run: Run, task: Task) -> str:
    """Empty unless such a worker could give this task another result than its working tree would."""
    if not any(source.get("times") for source in run.sources):
        return ""
    work = task.spec.work
    reads = reads_of(run, task)
    risks = []
    if reads.times:
        risks.append("its files all had one time, so a build may have kept what was out of date")
    if reads.version:
        risks.append("it wasn't told the source's version")
    runs_python = work.call or work.environment.setup or _NAMES_PYTHON.search(builds.command_text(work))
    if runs_python and any(source.get("projects") for source in run.sources):
        risks.append("a package installed with `pip install -e` came from its working tree, not the snapshot")
    if not risks:
        return ""
    return f"It ran under an older worker: {'; '.join(risks)}. Upgrade simweb on that host."


def reads_of(run: Run, task: Task) -> Reads:
    work: Work = task.spec.work
    command = builds.command_text(work)
    try:
        in_files = [_files_read(source["snapshot"], posixpath.basename(run.file)) for source in run.sources]
    except (Damaged, NotFound):
        return Reads(times=True, version=True)
    return Reads(
        times=builds.reads_times(command, has_makefile=True) or any(reads.times for reads in in_files),
        version=builds.reads_version(command) or any(reads.version for reads in in_files),
    )


@lru_cache(maxsize=64)
def _files_read(snapshot: str, workflow_file: str) -> Reads:
    """What any of its scripts may read. The workflow's file is passed over: it speaks of other tasks."""
    entries = list(trees.entries(snapshot))
    has_makefile = any(builds.is_makefile(entry["path"]) for entry in entries)
    scripts = [entry for entry in entries if _may_be_script(entry, workflow_file)]
    if len(scripts) > SEARCHED_FILES or sum(entry["size"] for entry in scripts) > SEARCHED_BYTES:
        return Reads(times=True, version=True)
    times = False
    version = False
    for entry in scripts:
        content = blobs.read(entry["sha256"])
        text = content.decode("latin-1")
        version = version or builds.reads_version(text)
        # A makefile does nothing until something else runs make.
        if not times and b"\0" not in content and not builds.is_makefile(entry["path"]):
            times = builds.reads_times(text, has_makefile)
    return Reads(times, version)


def _may_be_script(entry: Entry, workflow_file: str) -> bool:
    name = posixpath.basename(entry["path"])
    return 0 < entry.get("size", 0) <= LARGEST_SCRIPT and name != workflow_file and not name.endswith(_PROSE)


@lru_cache(maxsize=16)
def _order_of_times(dated: tuple[tuple[str, str], ...], counting: frozenset[str]) -> list[int]:
    """Each file's rank by age. A build goes by which file is newer, not by how much."""
    moments = []
    for position, (snapshot, times) in enumerate(dated):
        entries = list(trees.entries(snapshot))
        files: Iterable[int] = trees.file_times(times, entries).files if times else [0] * len(entries)
        for entry, moment in zip(entries, files, strict=True):
            if "link" not in entry and (position > 0 or entry["path"] in counting):
                moments.append(moment)
    ranks = {moment: rank for rank, moment in enumerate(sorted(set(moments)))}
    return [ranks[moment] for moment in moments]


@lru_cache(maxsize=64)
def _empty_folders(dated: tuple[tuple[str, str], ...]) -> list[tuple[int, str]]:
    """Each with the position of its source."""
    empty = []
    for position, (snapshot, times) in enumerate(dated):
        if times:
            entries = list(trees.entries(snapshot))
            holding_files = folders_of([entry["path"] for entry in entries])
            folders = trees.file_times(times, entries).folders.keys() - holding_files
            empty += [(position, folder) for folder in sorted(folders)]
    return empty
