"""The data folder: where it is, and the files that `simweb up` keeps in it."""

import json
import os
from pathlib import Path
from typing import IO, Any

from simweb.client.errors import Refused


def user_folder(variable: str, default: str) -> Path:
    """simweb's place in one of the XDG base folders."""
    base = os.environ.get(variable, "")
    return (Path(base) if os.path.isabs(base) else Path.home() / default) / "simweb"


class DataFolder:
    def __init__(self, given: str | os.PathLike[str] | None = None) -> None:
        chosen = given or os.environ.get("SIMWEB_DATA") or user_folder("XDG_DATA_HOME", ".local/share")
        self.path = Path(chosen).expanduser().absolute()
        self.run = self.path / "run"
        self.client_file = self.path / "client.json"
        self.demo_file = self.path / "demo.json"
        self.host_token_file = self.run / "host.token"
        self.redis_url_file = self.run / "redis.url"

    def pid_file(self, part: str) -> Path:
        return self.run / f"{part}.pid"

    def lock(self) -> IO[str]:
        """Make the folder and hold it until the returned file is closed, or this process ends."""
        import fcntl

        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if self.path.stat().st_uid == os.geteuid():
            self.path.chmod(0o700)
        self.run.mkdir(mode=0o700, exist_ok=True)
        held = (self.run / "up.lock").open("a")
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            held.close()
            url = read_document(self.client_file).get("url")
            raise Refused(
                f"simweb is already running on {self.path} (process {read_text(self.pid_file('up'))}"
                f"{f', at {url}' if url else ''}). Stop that one, or give another --data."
            ) from None
        return held


def read_text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except FileNotFoundError:
        return ""


def read_document(path: Path) -> dict[str, Any]:
    """A file's JSON object; empty if the file is missing or damaged."""
    try:
        document = json.loads(read_text(path))
    except ValueError:
        return {}
    return document if isinstance(document, dict) else {}


def write_private(path: Path, text: str) -> None:
    """Only its owner can read the file, and nobody ever sees half of it."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(text)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
