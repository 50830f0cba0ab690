"""What `image: {build: FILE}` is built from: the file, and as much of its context as it can read."""

import hashlib
import json
import os
import posixpath
import re
import shutil
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workers.link.blob_cache import BlobCache
from workers.protocol.files import EMPTY_TREE, Entry, resolve_link
from workers.protocol.orders import Lease
from workers.units.variables import CannotRun

_IGNORE_FILES = (".containerignore", ".dockerignore")
# With any of these, only the builder knows which files are read: a mount of the context, a here-document,
# a step that is put off until a later stage, or another escape character.
_READS_ANYTHING = re.compile(
    r"--mount=(?!type=(cache|tmpfs|secret|ssh)\b)|<<|^[ \t]*ONBUILD\b|^\s*#\s*escape\s*=", re.I | re.M
)
_COPY = re.compile(r"^[ \t]*(?:COPY|ADD)[ \t]+((?:--\S+[ \t]+)*)(.+)$", re.I | re.M)


@dataclass(frozen=True)
class Context:
    containerfile: bytes
    entries: list[Entry]  # by their paths in the context

    @property
    def key(self) -> str:
        described = json.dumps(self.entries, sort_keys=True).encode()
        return hashlib.sha256(self.containerfile + b"\0" + described).hexdigest()[:20]

    def lay_out(self, folder: Path, lease: Lease, cache: BlobCache, stop: threading.Event | None) -> None:
        """Fills `Containerfile` and `context`. The builder is given no file that the key doesn't cover."""
        cache.fetch(lease.id, [entry["sha256"] for entry in self.entries if "link" not in entry], stop)
        root = folder / "context"
        root.mkdir()
        (folder / "Containerfile").write_bytes(self.containerfile)
        (folder / "Containerfile").chmod(0o644)
        for entry in self.entries:
            path = root / entry["path"]
            path.parent.mkdir(parents=True, exist_ok=True)
            if "link" in entry:
                path.symlink_to(entry["link"])
                continue
            with cache.open(entry["sha256"]) as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy)
            path.chmod(0o755 if entry.get("executable") else 0o644)
        # Modes go into the image, which must not depend on the worker's umask.
        for each, _, _ in os.walk(root):
            os.chmod(each, 0o755)


def read_context(lease: Lease, cache: BlobCache, stop: threading.Event | None = None) -> Context:
    """From the snapshot itself, so that no template or earlier unit has a say."""
    environment = lease.work.environment
    entries = cache.tree(lease.id, next(iter(lease.sources.values()), EMPTY_TREE), stop)
    path = posixpath.normpath(posixpath.join(lease.directory, environment.build))
    file = resolve_link(entries, path)
    if not file:
        raise CannotRun(f"The snapshot has no file {environment.build!r} to build the image from.")
    cache.fetch(lease.id, [file["sha256"]], stop)
    containerfile = cache.read(file["sha256"])

    root = environment.context or posixpath.dirname(environment.build)
    root = posixpath.normpath(posixpath.join(lease.directory, root))
    prefix = "" if root == "." else f"{root}/"
    inside: list[Entry] = []
    for entry in entries:
        if entry["path"].startswith(prefix):
            moved = entry.copy()
            moved["path"] = entry["path"].removeprefix(prefix)
            inside.append(moved)
    return Context(containerfile, files_read(containerfile.decode(errors="replace"), inside))


def files_read(containerfile: str, entries: list[Entry]) -> list[Entry]:
    """Those that its COPY and ADD lines can reach. In doubt, all of them."""
    if _READS_ANYTHING.search(containerfile):
        return entries
    sources = list(_sources(containerfile))
    if any(re.search(r"""[$"'\\\[]""", source) for source in sources):
        return entries
    patterns = [_pattern(source) for source in (*sources, *_IGNORE_FILES)]
    reached = [entry for entry in entries if any(_reaches(pattern, entry) for pattern in patterns)]
    if any("link" in entry for entry in reached):
        return entries
    return reached


def _sources(containerfile: str) -> Iterator[str]:
    lines = [line for line in containerfile.splitlines() if line.strip() and line.lstrip()[0] != "#"]
    joined = re.sub(r"\\[ \t]*\n", "", "\n".join(lines))
    for flags, arguments in _COPY.findall(joined):
        if "--from=" in flags:
            continue
        try:
            words = json.loads(arguments)
        except ValueError:
            words = None
        if not isinstance(words, list):
            words = arguments.split()
        yield from map(str, words[:-1])


def _pattern(source: str) -> list[re.Pattern[str]]:
    """One for each part of the path. All that lies below a `**` counts."""
    path = posixpath.normpath(posixpath.join("/", source.lstrip("/")))
    parts = filter(None, re.sub(r"[^/]*\*\*.*", "", path).split("/"))
    return [re.compile(re.escape(part).replace(r"\*", ".*").replace(r"\?", "."), re.S) for part in parts]


def _reaches(pattern: list[re.Pattern[str]], entry: Entry) -> bool:
    """Whether the entry is the source, lies inside it, or is a link on the way to it."""
    return all(
        wanted.fullmatch(part) for wanted, part in zip(pattern, entry["path"].split("/"), strict=False)
    )
