from typing import Any

from django.apps import AppConfig
from django.db.backends.signals import connection_created


class RunsConfig(AppConfig):
    name = "runs"
    verbose_name = "simweb"

    def ready(self) -> None:
        connection_created.connect(_adapt_to_pooler)


def _adapt_to_pooler(connection: Any, **_: Any) -> None:
    """Behind PgBouncer each transaction may get another session, so no cursor can stay on the server.

    A pooler makes up the process id that it tells its clients.
    """
    if connection.vendor == "postgresql":
        session = connection.connection
        (pid,) = session.execute("SELECT pg_backend_pid()").fetchone()
        if pid != session.info.backend_pid:
            connection.settings_dict["DISABLE_SERVER_SIDE_CURSORS"] = True
