"""`python -P -m simweb.web`: the web server, on SIMWEB_BIND and SIMWEB_PORT."""

import os
import resource
from contextlib import suppress

import uvicorn
from django.conf import settings


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "simweb.settings")
    # Each transfer holds a socket and a file, and the usual limit would stop them at about 500.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    uvicorn.run(
        "simweb.asgi:application",
        host=settings.BIND,
        port=settings.PORT,
        workers=settings.WEB_PROCESSES,
        forwarded_allow_ips=settings.TRUSTED_PROXIES,
        ws="websockets-sansio",  # the one that makes a sender wait for a slow viewer
        ws_per_message_deflate=False,  # compression put 50 viewers seconds behind
        ws_max_size=4096,
        ws_ping_timeout=120,
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
        server_header=False,
        access_log=False,
        log_config=None,
    )


if __name__ == "__main__":
    main()
