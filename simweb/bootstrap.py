"""`python -P -m simweb.bootstrap`: prepares the database for `simweb up`.

It reads the tokens of the last start as JSON on standard input, and prints those to use now.
"""

import json
import os
import socket
import sys
from datetime import timedelta

import django


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "simweb.settings")
    django.setup()
    from runs import accounts
    from runs.core.problems import Invalid
    from runs.models import Identity, Token
    from runs.operations import migrate, services

    try:
        services.require_usable()
        migrate.prepare()
    except Invalid as error:
        sys.exit(str(error))
    known = json.loads(sys.stdin.read() or "{}")

    token = accounts.authenticate_token(known.get("token", ""))
    if not (token and (admin := token.identity) and admin.is_admin):
        first = Identity.objects.filter(is_admin=True, is_active=True).order_by("id").first()
        admin = first or accounts.ensure_identity(_unused("admin"), admin=True)
        known["token"] = accounts.create_token(admin, label="simweb up")[1]
    host_token = known.get("host_token", "")
    if Token.objects.filter(prefix=host_token[: accounts.PREFIX_LENGTH]).exclude(revoked_at=None).exists():
        known["host_token"] = ""  # an admin shut this host out, and a restart must not undo that
    elif "--no-worker" not in sys.argv and not accounts.authenticate_token(host_token):
        host = accounts.ensure_host(socket.gethostname().partition(".")[0] or "local")
        known["host_token"] = accounts.create_token(host, label="simweb up")[1]
    link = accounts.make_sign_in_link(admin, lasts=timedelta(days=1))
    print(json.dumps({"host_token": "", **known, "admin": admin.name, "sign_in_path": link}))


def _unused(name: str) -> str:
    """Somebody who was given this name as an ordinary person must not become an admin by it."""
    from runs.models import Identity

    return _unused(f"{name}_") if Identity.objects.filter(name__iexact=name).exists() else name


if __name__ == "__main__":
    main()
