"""Makes a server's data from a backup, of this release or an earlier one, on either database."""

import hashlib
import json
import os
import re
import shutil
import tarfile
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader

from runs.core.problems import Invalid
from runs.operations import references, table_dump
from runs.operations.backup import FORMAT, Hashing
from runs.store import blobs
from workers.protocol import RELEASE

_MEMBER = re.compile(
    r"(backup|end)\.json|secret_key|tables/\w+\.jsonl|logs/\d+/[\w-][\w.-]*|blobs/[0-9a-f]{2}/[0-9a-f]{64}",
    re.ASCII,
)


def read(path: Path) -> None:
    """A backup that is refused leaves the data folder and the database as they were."""
    _require_empty()
    with tempfile.TemporaryDirectory(dir=settings.DATA, prefix=".restoring-") as name:
        staged = Path(name)
        try:
            head, end = _unpack(path, staged)
        except (tarfile.TarError, zlib.error, EOFError, ValueError, KeyError) as error:
            raise Invalid(f"{path} is not a whole simweb backup ({error}). Nothing was restored.") from None
        _load(staged, head["migration"], end["deleted_runs"])
    call_command("migrate", verbosity=0, interactive=False, skip_checks=True)


def mend(path: Path) -> int:
    """Take from a backup each file that this server needs and lacks a sound copy of. Returns how many."""
    with references.one_moment():
        needed = {found.sha256 for found in references.all_references()}
    lost = {sha256 for sha256 in needed if blobs.fault(sha256, afresh=True)}
    count = 0
    try:
        with tarfile.open(path, "r|*", bufsize=blobs.CHUNK // 16) as archive:
            while lost and (member := archive.next()):
                archive.members.clear()  # type: ignore[attr-defined]  # or it would remember every one
                sha256 = member.name.rpartition("/")[2]
                if sha256 in lost and (content := archive.extractfile(member)):
                    with suppress(Invalid):  # the backup's copy is damaged too
                        blobs.put(blobs.chunks_of(content), sha256)
                        count += 1
    except (tarfile.TarError, zlib.error, EOFError) as error:
        raise Invalid(f"{path} is not a whole simweb backup ({error}).") from None
    # A list of files that has come back may name more that are lost.
    if count:
        count += mend(path)
    return count


def _folders() -> dict[str, Path]:
    return {"blobs": Path(blobs.storage().location), "logs": settings.LOGS}


def _require_empty() -> None:
    used = any(any(folder.glob("*")) for folder in _folders().values())
    with connection.cursor() as cursor:
        for table in {"runs_identity", "runs_host"}.intersection(connection.introspection.table_names()):
            cursor.execute(f"SELECT count(*) FROM {table}")
            used |= bool(cursor.fetchone()[0])
    if used:
        raise Invalid(
            f"{settings.DATA}, or its database, holds a server's data already. "
            "Restore into an empty folder (--data), and on PostgreSQL into an empty database."
        )


def _unpack(path: Path, staged: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    digest = hashlib.sha256()
    head: dict[str, Any] = {}
    with tarfile.open(path, "r|*", bufsize=blobs.CHUNK // 16) as archive:
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or it would remember every one
            content = archive.extractfile(member) if member.isfile() else None
            if not (content and _MEMBER.fullmatch(member.name) and (head or member.name == "backup.json")):
                raise ValueError(f"it holds {member.name!r}")
            if member.name == "end.json":
                if (end := json.load(content))["sha256"] != digest.hexdigest():
                    raise ValueError("its content has changed since it was written")
                return head, end
            (target := staged / member.name).parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(target, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                if member.name.startswith("blobs/"):  # `verify` checks each against its name
                    shutil.copyfileobj(content, file, blobs.CHUNK)
                else:
                    digest.update(f"{member.name} {member.size}\n".encode())
                    shutil.copyfileobj(Hashing(content, digest), file, blobs.CHUNK)
            head = head or _readable(json.loads(target.read_bytes()))
    raise ValueError("it ends too soon")


def _readable(head: dict[str, Any]) -> dict[str, Any]:
    if head["format"] > FORMAT or ("runs", head["migration"]) not in MigrationLoader(None).graph.nodes:
        raise Invalid(f"This backup is from simweb {head['release']}, and this is {RELEASE}. Upgrade first.")
    return head


def _load(staged: Path, migration: str, deleted_runs: list[int]) -> None:
    call_command("migrate", "runs", migration, verbosity=0, interactive=False, skip_checks=True)
    then = MigrationLoader(None).project_state(("runs", migration)).apps
    with transaction.atomic():
        for model in then.get_app_config("runs").get_models(include_auto_created=True):
            with (staged / "tables" / f"{model._meta.db_table}.jsonl").open("rb") as lines:
                table_dump.load(model, lines)
        for run in deleted_runs:
            then.get_model("runs", "Run").objects.filter(id=run).delete()
        connection.check_constraints()
        for name, folder in _folders().items():
            folder.mkdir(exist_ok=True)
            for part in list(staged.glob(f"{name}/*")):
                shutil.move(part, folder)
        os.replace(staged / "secret_key", settings.DATA / "secret_key")
        os.sync()  # the files, before the rows that refer to them
