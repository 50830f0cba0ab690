"""Making the database, or bringing it up to this release."""

from django.conf import settings
from django.core.management import call_command
from django.db import connection

from runs.core.problems import Invalid
from runs.models import Run
from runs.store import blobs, logs


def exists() -> bool:
    return Run._meta.db_table in connection.introspection.table_names()


def prepare() -> None:
    # To a new database all stored files are unused, so its first cleanup would remove them.
    if not exists() and (logs.folders() or any(blobs.storage().files())):
        raise Invalid(
            f"{settings.DATA} holds the files of earlier runs, but the database is empty. "
            "Set SIMWEB_DATABASE_URL as it was, restore a backup, or give another --data."
        )
    call_command("migrate", verbosity=0, interactive=False, skip_checks=True)
