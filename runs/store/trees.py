"""Trees of files: snapshots, and the inputs of tasks."""

from collections.abc import Iterable, Iterator, Sequence

from django.conf import settings
from django.utils import timezone

from runs.core.problems import Invalid, Problem
from runs.errors import Damaged, NotFound, TooLarge
from runs.models import Snapshot
from runs.store import blobs
from workers.protocol.file_times import FileTimes, read_times
from workers.protocol.files import Entry, manifest_lines, read_manifest, tree_problems
from workers.protocol.quantities import format_size

SHOWN = 20
# Ample for a file's time and its share of the folders' names.
BYTES_A_TIME = 200


def put(entries: Iterable[Entry]) -> str:
    return blobs.put(manifest_lines(entries))[0]


def entries(tree: str) -> Iterator[Entry]:
    """Whatever names a tree has stored its manifest, so one that is absent raises `Damaged` too."""
    what = f"the list of files {tree}"
    try:
        manifest = blobs.open_blob(tree)
    except NotFound:
        raise Damaged(what, "missing") from None
    except Damaged as error:
        raise Damaged(what, error.fault) from None
    with manifest:
        yield from read_manifest(manifest)


def first_fault(tree: str) -> Damaged | None:
    """Of its manifest, or of one of its files."""
    try:
        blobs.require_sound(entries(tree))
    except Damaged as error:
        return error
    return None


def file_times(times: str, files: Sequence[Entry]) -> FileTimes:
    """Raises ValueError unless that blob holds the times of these files."""
    most_bytes = BYTES_A_TIME * settings.MAX_SNAPSHOT_FILES
    return read_times(blobs.read(times, most_bytes), files)


def check_snapshot_size(count: int, size: int) -> None:
    hint = "List what the run doesn't need in .simwebignore, or leave large files on the hosts as `data`."
    if count > settings.MAX_SNAPSHOT_FILES:
        limit = f"{settings.MAX_SNAPSHOT_FILES:,} files (SIMWEB_MAX_SNAPSHOT_FILES)"
        raise TooLarge(f"A snapshot may have at most {limit}. {hint}")
    if size > settings.MAX_SNAPSHOT:
        limit = f"{format_size(settings.MAX_SNAPSHOT)} (SIMWEB_MAX_SNAPSHOT)"
        raise TooLarge(f"A snapshot may have at most {limit}. {hint}")


def make_snapshot(files: list[Entry]) -> Snapshot:
    """From entries whose content has been uploaded. Their sizes are the server's own measure."""
    check_snapshot_size(len(files), 0)
    require_valid(files)
    problems = []
    for entry in files:
        if "link" in entry:
            continue
        if (size := blobs.claim(entry["sha256"])) is None:
            problems.append(f"the content of {entry['path']!r} hasn't been uploaded")
        entry["size"] = size or 0
    if problems:
        raise Invalid(map(Problem, problems[:SHOWN]))
    return save_snapshot(files)


def require_valid(files: list[Entry]) -> None:
    if problems := list(tree_problems(files)):
        raise Invalid(map(Problem, problems[:SHOWN]))


def save_snapshot(files: list[Entry]) -> Snapshot:
    """From valid entries whose content has been claimed, by itself or as that of another snapshot."""
    total = sum(entry.get("size", 0) for entry in files)
    check_snapshot_size(len(files), total)
    snapshot = Snapshot(put(sorted(files, key=lambda entry: entry["path"])), len(files), total)
    Snapshot.objects.bulk_create(
        [snapshot], update_conflicts=True, update_fields=["used_at"], unique_fields=["id"]
    )
    return snapshot


def claim_snapshot(snapshot_id: str) -> Snapshot | None:
    """The snapshot, which cleanup will now spare for a while."""
    snapshot = Snapshot.objects.filter(id=snapshot_id).first()
    now = timezone.now()
    stale = snapshot and (now - snapshot.used_at).total_seconds() > 60
    if stale and not Snapshot.objects.filter(id=snapshot_id).update(used_at=now):
        return None
    return snapshot
