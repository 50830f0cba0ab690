"""The only code that changes the state of runs, tasks, units and leases.

Every change happens inside `changing()`: one transaction, which takes its turn among all others,
writes its events with it, and sends its notices after the commit.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, transaction

from runs.models import Identity
from runs.transitions.change import Change
from runs.transitions.consequences import settle

_LOCK = 0x73696D776562  # "simweb" in ASCII: the key of PostgreSQL's advisory lock


@contextmanager
def changing(actor: Identity | None = None) -> Iterator[Change]:
    with transaction.atomic():
        # SQLite has one writer at a time. PostgreSQL gets the same rule, so that neither can deadlock.
        if connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute("SELECT pg_advisory_xact_lock(%s)", [_LOCK])
        change = Change(actor.name if actor else "")
        yield change
        settle(change)
        change.write()
        transaction.on_commit(change.announce)
