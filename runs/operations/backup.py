"""A backup of a live server: one tar file, which holds, in this order,

backup.json          the format's version, the release, and the migration that the tables follow
secret_key
tables/TABLE.jsonl   as they all were at one moment
logs/RUN/NAME        read after that moment, so none is shorter than the tables say
blobs/AB/SHA256      all that the tables refer to
end.json             a hash of all but the blobs, and the runs that were deleted meanwhile
"""

import fcntl
import hashlib
import io
import json
import os
import tarfile
import tempfile
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import IO

from django.apps import apps
from django.conf import settings
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.utils import timezone

from runs.core.problems import Invalid
from runs.errors import Damaged, NotFound
from runs.models import Run
from runs.operations import references, table_dump
from runs.store import blobs, logs
from runs.store.storage import files_in, sync_folder
from workers.protocol import RELEASE

FORMAT = 1
DRAFT = ".simweb-part"


class Hashing:
    """A file whose content goes into a digest as it is read."""

    def __init__(self, file: IO[bytes], digest: "hashlib._Hash") -> None:
        self.file, self.digest = file, digest

    def read(self, size: int = -1, /) -> bytes:
        self.digest.update(data := self.file.read(size))
        return data


class _Writer:
    def __init__(self, archive: tarfile.TarFile, scratch: Path) -> None:
        self.archive, self.scratch, self.digest = archive, scratch, hashlib.sha256()

    def add(self, name: str, file: IO[bytes], digest: "hashlib._Hash | None" = None) -> None:
        member = tarfile.TarInfo(name)
        member.size, member.mode, member.mtime = file.seek(0, io.SEEK_END), 0o600, int(time.time())
        file.seek(0)
        if not digest:
            self.digest.update(f"{name} {member.size}\n".encode())
        self.archive.addfile(member, Hashing(file, digest or self.digest))
        self.archive.members.clear()  # type: ignore[attr-defined]  # or it would remember every one

    def add_lines(self, name: str, lines: Iterable[bytes]) -> None:
        with tempfile.SpooledTemporaryFile(8 * blobs.CHUNK, dir=str(self.scratch)) as file:
            for line in lines:
                file.write(line)
            self.add(name, file)

    def add_json(self, name: str, document: object) -> None:
        self.add(name, io.BytesIO(json.dumps(document).encode() + b"\n"))


def write(path: Path) -> tuple[Path, list[str]]:
    """The file appears whole or not at all. Returns it, and what was damaged or missing on the server."""
    migration = _migration()
    if path.exists() and path.stat().st_size and not _is_backup(path):
        raise Invalid(f"{path} exists, and is not a simweb backup. Give another name, or remove it.")
    _clear_abandoned_drafts(path.parent)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.", suffix=DRAFT) as draft:
        fcntl.flock(draft, fcntl.LOCK_EX)
        mode = "w|gz" if path.suffix in (".gz", ".tgz") else "w|"
        with (
            references.holding_files(),
            tarfile.open(fileobj=draft, mode=mode, copybufsize=blobs.CHUNK) as archive,  # type: ignore[call-overload]
        ):
            problems = _fill(_Writer(archive, path.parent), migration)
        draft.flush()
        os.fsync(draft.fileno())
        if problems and path.exists():  # the earlier backup may hold the only sound copies
            path = path.with_name(f"faulty-{path.name}")
        os.replace(draft.name, path)
        Path(draft.name).touch()  # for its context to remove
    sync_folder(path.parent)
    return path, problems


def _clear_abandoned_drafts(folder: Path) -> None:
    """Those of backups that were killed, under whatever name. One that is being written is locked."""
    for path in folder.glob(f".*{DRAFT}"):
        with suppress(OSError), path.open("r+b") as draft:
            fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # An empty one may be so new that it isn't locked yet.
            if path.stat().st_size or path.stat().st_mtime < time.time() - 60:
                path.unlink()


def _is_backup(path: Path) -> bool:
    try:
        with tarfile.open(path, "r|*") as archive:
            return getattr(archive.next(), "name", None) == "backup.json"
    except tarfile.TarError:
        return False


def _migration() -> str:
    executor = MigrationExecutor(connection)
    [latest] = executor.loader.graph.leaf_nodes("runs")
    known = executor.loader.graph.nodes
    later = [key for key in executor.loader.applied_migrations if key[0] == "runs" and key not in known]
    if later or executor.migration_plan([latest]):
        raise Invalid(
            f"The database is empty, or belongs to a release other than {RELEASE}. Check --data and "
            "SIMWEB_DATABASE_URL, and back it up with the release that last served it."
        )
    return latest[1]


def _fill(writer: _Writer, migration: str) -> list[str]:
    head = {"format": FORMAT, "release": RELEASE, "migration": migration, "at": timezone.now().isoformat()}
    writer.add_json("backup.json", head)
    writer.add_lines("secret_key", [settings.SECRET_KEY.encode()])
    needed: dict[str, bool] = {}
    with references.one_moment():
        for model in apps.get_app_config("runs").get_models(include_auto_created=True):
            writer.add_lines(f"tables/{model._meta.db_table}.jsonl", table_dump.dump(model))
        runs = set(Run.objects.values_list("id", flat=True))
        for found in references.all_references():
            needed[found.sha256] = found.required or needed.get(found.sha256, False)
    faults = {run: _add_logs(writer, run) for run in sorted(runs)}
    deleted = runs.difference(Run.objects.values_list("id", flat=True))  # and their logs with them
    problems = [problem for run in sorted(runs - deleted) for problem in faults[run]]
    problems += [p for sha256, required in needed.items() if (p := _add_blob(writer, sha256, required))]
    writer.add_json("end.json", {"sha256": writer.digest.hexdigest(), "deleted_runs": sorted(deleted)})
    return problems


def _add_logs(writer: _Writer, run: int) -> list[str]:
    """What is wrong with them. A damaged log goes in with its seal, which goes on saying so."""
    entries = [entry for entry, _ in files_in(logs.run_folder(run))]
    # Seals go first, or one could describe a log that was still growing when it was copied.
    for entry in sorted(entries, key=lambda entry: not entry.name.endswith(logs.SEALS)):
        if file := _open_if_there(entry.path):
            with file:
                writer.add(f"logs/{run}/{entry.name}", file)
    return [f"{log.name} is {fault}" for log in logs.sealed(run) if (fault := log.fault())]


def _open_if_there(path: str) -> IO[bytes] | None:
    with suppress(FileNotFoundError):
        return open(path, "rb")
    return None


def _add_blob(writer: _Writer, sha256: str, required: bool) -> str:
    """What is wrong with it, if anything. A file that is known to be damaged stays out of the backup."""
    name = f"blobs/{blobs.name_of(sha256)}"
    digest = hashlib.sha256()
    try:
        with blobs.open_blob(sha256) as file:
            writer.add(name, file, digest)
    except NotFound:
        return f"{name} is missing" if required else ""
    except Damaged as error:
        return f"{name} is {error.fault}"
    return "" if digest.hexdigest() == sha256 else f"{name} is damaged"
