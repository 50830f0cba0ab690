"""Which server to talk to, and as whom. A saved token only ever goes to the address it was saved for."""

import json
import os
from pathlib import Path

from simweb.client.errors import Refused, Unreachable
from simweb.up.folder import DataFolder, read_document, user_folder, write_private


def find(url: str | None = None, token: str | None = None, *, local_admin: bool = True) -> tuple[str, str]:
    """The arguments, else the environment, else the saved login, else the local server's admin."""
    url = url or os.environ.get("SIMWEB_URL")
    token = token or os.environ.get("SIMWEB_TOKEN")
    if not (url and token):
        inside_a_unit = "SIMWEB_RUN" in os.environ
        known = _known(local_admin and not inside_a_unit)
        url = url or next(iter(known), None)
        if not url:
            start = ", or start one here with: simweb up" if local_admin and not inside_a_unit else ""
            raise Unreachable(
                f"No server is known. Set SIMWEB_URL and SIMWEB_TOKEN, run simweb login URL{start}"
            )
        token = token or known.get(url.rstrip("/"))
        if not token:
            raise Refused(f"No token for {url} is known. Set SIMWEB_TOKEN, or run: simweb login {url}")
    return url, token.strip()


def save(url: str, token: str) -> Path:
    """Remember the token, and make this server the default."""
    others = {known: saved for known, saved in _known(local_admin=False).items() if known != url}
    path = _login_file()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private(path, json.dumps({"tokens": {url: token} | others}, indent=2) + "\n")
    return path


def _known(local_admin: bool) -> dict[str, str]:
    """Tokens by address, the default server first."""
    tokens = dict(read_document(_login_file()).get("tokens", {}))
    local_file = DataFolder().client_file
    if local_admin and os.access(local_file, os.R_OK) and "token" in (local := read_document(local_file)):
        tokens.setdefault(local["url"], local["token"])
    return tokens


def _login_file() -> Path:
    return user_folder("XDG_CONFIG_HOME", ".config") / "login.json"
