"""Whether the database and Redis can serve simweb, so that a start is refused with the reason."""

import redis
from django.db import Error, connection

from runs.core.problems import Invalid
from runs.messaging import notices

# The first with `resetchannels`, which keeps a host from hearing the server's notices.
OLDEST_REDIS = (6, 2)


def require_usable() -> None:
    _require_database()
    _require_redis()


def _require_database() -> None:
    try:
        connection.ensure_connection()  # Django checks the version here
    except Error as error:
        raise Invalid(f"The database can't be used: {str(error).strip()}") from None


def _require_redis() -> None:
    try:
        version = str(notices.client().info("server")["redis_version"])
    except redis.AuthenticationError as error:
        raise Invalid(f"Redis refuses the password of SIMWEB_REDIS_URL: {error}") from None
    except redis.RedisError:
        return  # it may start later, or not allow INFO; a host's registration then tells what is wrong
    if tuple(map(int, version.split(".")[:2])) < OLDEST_REDIS:
        oldest = ".".join(map(str, OLDEST_REDIS))
        raise Invalid(
            f"This Redis is version {version}, and simweb needs {oldest} or later, or Valkey. "
            "Install one (`conda install -c conda-forge redis-server`), or set SIMWEB_REDIS_URL to one."
        )
