"""A cluster unit's `results`. Their files are copied to the worker, as the cluster may have no Python."""

import base64
import glob
import posixpath
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from workers.clusters.files.listings import Listing, read_listing
from workers.clusters.login_node import Channel, call
from workers.link.blob_cache import BlobCache
from workers.protocol.files import SHA256
from workers.protocol.orders import Lease
from workers.protocol.quantities import format_size
from workers.protocol.results import Rule, came_with_the_code, is_match, no_match, several_match
from workers.units.results.copies import on_disk
from workers.units.results.live import LiveCurves
from workers.units.results.taking import Copy, Places, Results, Taker

MAX_LIVE_BYTES = 8 * 1024**2


def _folders(lease: Lease) -> list[str]:
    return ["out", posixpath.normpath(f"work/{lease.directory}")]


def _globs(rules: Iterable[Rule]) -> list[str]:
    return list(dict.fromkeys(rule.file for rule in rules if rule.file))


def job_globs(lease: Lease) -> list[str]:
    """What the job lists before and after its unit runs, by paths in the unit's folder."""
    globs = _globs(lease.work.results.values())
    return [f"{glob.escape(folder)}/{pattern}" for pattern in globs for folder in _folders(lease)]


class ResultFile(NamedTuple):
    name: str  # as the glob matched it
    source: str  # its path in the unit's folder
    sha256: str


@dataclass
class ResultFiles:
    """For each glob of a unit's rules, its one file or why there is none."""

    found: dict[str, ResultFile] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)

    def mark_missing(self, pattern: str) -> None:
        name = self.found.pop(pattern).name
        self.problems[pattern] = f"the login node doesn't show {name} as the job wrote it"


def list_files(channel: Channel, leases: list[Lease]) -> dict[str, ResultFiles | None]:
    """By lease. None where the job's lists don't show on the login node."""
    wanting = [lease for lease in leases if job_globs(lease)]
    listed: dict[str, ResultFiles | None] = {lease.id: ResultFiles() for lease in leases}
    if not wanting:
        return listed
    answer = channel.ask("\n".join(call("list_result_files", lease.id) for lease in wanting))
    listings = {(when, lease): read_listing(base64.b64decode("".join(data))) for when, lease, *data in answer}
    for lease in wanting:
        before = listings.get(("before", lease.id))
        after = listings.get(("after", lease.id))
        listed[lease.id] = None
        if before is not None and after is not None:
            listed[lease.id] = _choose(lease, before, after)
    return listed


def unlisted(lease: Lease) -> ResultFiles:
    problem = "its files could not be listed on the cluster"
    return ResultFiles(problems=dict.fromkeys(_globs(lease.work.results.values()), problem))


def _choose(lease: Lease, before: Listing, after: Listing) -> ResultFiles:
    files = ResultFiles()
    for pattern in _globs(lease.work.results.values()):
        try:
            files.found[pattern] = _one_file(lease, pattern, before, after)
        except LookupError as error:
            files.problems[pattern] = str(error)
    return files


def _one_file(lease: Lease, pattern: str, before: Listing, after: Listing) -> ResultFile:
    problem = no_match(pattern)
    for folder in _folders(lease):
        found = {}
        for listed, facts in after.items():
            name = listed.removeprefix(f"./{folder}/")
            if name == listed or not is_match(pattern, name):
                continue
            if facts == before.get(listed):
                problem = came_with_the_code(name)
            else:
                found[name] = facts
        if len(found) > 1:
            raise LookupError(several_match(pattern, sorted(found)))
        for name, facts in found.items():
            if not SHA256.match(facts.get("hash", "")):
                raise LookupError(f"{name} can't be read, or is a link that leads out of the unit's folder")
            size = int(facts["stat"].split()[0])
            if size > lease.limits.upload:
                raise LookupError(
                    f"{name} is {format_size(size)}, which is too large to copy from the cluster"
                )
            return ResultFile(name, f"{folder}/{name}", facts["hash"])
    raise LookupError(problem)


def take(taker: Taker, cache: BlobCache, lease: Lease, files: ResultFiles, places: Places) -> Results:
    """Once the files are in the cache."""
    with on_disk(cache, [file.sha256 for file in files.found.values()]) as paths:
        copies = {pattern: Copy(problem=problem) for pattern, problem in files.problems.items()}
        for pattern, file in files.found.items():
            copies[pattern] = Copy(file.name, paths[file.sha256])
        return taker.take(lease.work.results, places.with_copies(copies))


def look(channel: Channel, lease: Lease, curves: LiveCurves, places: Places) -> None:
    """For a running unit. A file is copied whole each time, so a large one is plotted only at the end."""
    copies = {}
    with tempfile.TemporaryDirectory(prefix="simweb-results-") as folder:
        for number, pattern in enumerate(_globs(curves.rules.values())):
            copies[pattern] = Copy(pattern, f"{folder}/{number}")
            script = call("send_growing_file", lease.id, MAX_LIVE_BYTES, pattern, *_folders(lease))
            with open(copies[pattern].path, "wb") as file:
                file.writelines(channel.stream(script))
        curves.look(places.with_copies(copies))
