"""What git knows of a folder. Nothing here writes to the repository, not even its index."""

import hashlib
import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from simweb.client.errors import Invalid

_SUBMODULE = "160000"
_ABSENT = "000000"
# A git hook sets these, and they would point every command at its own repository.
_LOCATIONS = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_COMMON_DIR")


class Stored(NamedTuple):
    """A file as git has it."""

    mode: str
    object_id: str


class Position(NamedTuple):
    """Where a working tree stands from its last release."""

    tag: str  # empty if it has none
    distance: int  # in commits
    commit: str
    dirty: bool


@dataclass
class Checkout:
    """Paths are relative to the folder that was asked about."""

    commit: str = ""
    branch: str = ""
    remote: str = ""
    version: str = ""  # as `git describe --tags --always --dirty` gives it
    paths: set[str] = field(default_factory=set)  # tracked, or untracked and not ignored
    ignored: list[str] = field(default_factory=list)
    new: set[str] = field(default_factory=set)  # not in the commit
    changed: set[str] = field(default_factory=set)  # in the commit, and edited or deleted since
    moved: dict[str, str] = field(default_factory=dict)  # submodules on another commit than recorded
    submodules: dict[str, str] = field(default_factory=dict)  # the commit that each is on
    absent: set[str] = field(default_factory=set)  # in the commit, but outside a sparse checkout


def top_level(folder: Path) -> Path | None:
    """The working tree that holds this folder, unless it ignores the folder."""
    top = next((place for place in (folder, *folder.parents) if (place / ".git").exists()), None)
    if top is None or top == folder:
        return top
    if shutil.which("git"):
        ignored = _start(folder, "check-ignore", "--quiet", ".")
        ignored.communicate()
        return None if ignored.returncode == 0 else top
    return top


def describe(folder: Path, top: Path) -> Checkout:
    options = ["--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"]
    what = ["--untracked-files=all", "--ignored=matching", "--ignore-submodules=dirty"]
    prefix = ""
    if folder != top:
        what.append(".")
        prefix = f"{folder.relative_to(top)}/"
    with (
        _start(folder, "status", *options, *what) as status,
        _start(folder, "ls-files", "-z", "-v", "--stage") as index,
        _start(folder, "config", "-z", "--get-regexp", r"^remote\..*\.url$") as remotes,
        # Not with --dirty, which writes to the index.
        _start(folder, "describe", "--tags", "--always") as described,
    ):
        checkout = Checkout(remote=_remote(os.fsdecode(remotes.communicate()[0])))
        doubtful, submodules = _read_index(checkout, _records(index, folder), folder)
        records = _records(status, folder)
        for record in records:
            _read_status(checkout, record, prefix, doubtful)
        checkout.version = described.communicate()[0].decode(errors="replace").strip()
    for path, stored in doubtful.items():
        checkout.new.discard(path)
        if not _is_as_committed(folder / path, stored):
            checkout.changed.add(path)
    for path in [*submodules, *(path for path in checkout.new if path.endswith("/"))]:
        _add_nested(checkout, folder, path)
    is_dirty = checkout.changed or any(record.startswith("1 ") for record in records)
    if checkout.version and is_dirty:
        checkout.version += "-dirty"
    return checkout


def nearest_tag(folder: Path) -> Position | None:
    """Of the tags that hold a number. None where there is no commit yet."""
    described = _output(folder, "describe", "--tags", "--long", "--abbrev=40", "--match", "*[0-9]*")
    dirty = bool(_output(folder, "status", "--porcelain", "--untracked-files=no"))
    if described:
        tag, distance, commit = described.rsplit("-", 2)
        return Position(tag, int(distance), commit.removeprefix("g"), dirty)
    if count := _output(folder, "rev-list", "--count", "HEAD"):
        return Position("", int(count), _output(folder, "rev-parse", "HEAD"), dirty)
    return None


def without_credentials(url: str) -> str:
    """A user name can be a token too, so over HTTP all of it goes; SSH needs its account's name."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return re.sub(r"^([^/:@]+):[^/]*@(?=[^/]*:)", r"\1@", url)
    account, _, place = rest.rpartition("@")
    kept = f"{account.partition(':')[0]}@" if account and "ssh" in scheme else ""
    return f"{scheme}://{kept}{re.split('[?#]', place)[0]}"


def _start(folder: Path, *arguments: str) -> subprocess.Popen[bytes]:
    env = {name: value for name, value in os.environ.items() if name not in _LOCATIONS}
    argv = ["git", "--no-optional-locks", *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe)


def _output(folder: Path, *arguments: str) -> str:
    """Empty if git has no answer."""
    return _start(folder, *arguments).communicate()[0].decode(errors="replace").strip()


def _records(process: subprocess.Popen[bytes], folder: Path) -> list[str]:
    output, complaint = process.communicate()
    if process.returncode:
        raise Invalid(f"git can't read {folder}: {complaint.decode(errors='replace').strip()}")
    return os.fsdecode(output).split("\0")[:-1]


def _remote(config: str) -> str:
    urls = dict(record.partition("\n")[::2] for record in config.split("\0") if record)
    return without_credentials(urls.get("remote.origin.url") or next(iter(urls.values()), ""))


def _read_index(checkout: Checkout, records: list[str], folder: Path) -> tuple[dict[str, Stored], set[str]]:
    """The files that git has been told not to look at, and the submodules."""
    unwatched = {}
    submodules = set()
    for record in records:
        details, _, path = record.partition("\t")
        checkout.paths.add(path)
        if not details.startswith("H 10"):
            flag, mode, object_id, _ = details.split()
            if flag in "Ss" and not os.path.lexists(folder / path):
                checkout.absent.add(path)
            elif mode == _SUBMODULE:
                submodules.add(path)
            elif flag in "hSs":
                unwatched[path] = Stored(mode, object_id)
    return unwatched, submodules


def _read_status(checkout: Checkout, record: str, prefix: str, doubtful: dict[str, Stored]) -> None:
    kind, _, rest = record.partition(" ")
    if kind == "#":
        name, _, value = rest.partition(" ")
        if name == "branch.oid" and value != "(initial)":
            checkout.commit = value
        elif name == "branch.head" and value != "(detached)":
            checkout.branch = value
    elif kind == "!":
        checkout.ignored.append(rest.removeprefix(prefix))
    elif kind == "?":
        checkout.paths.add(rest.removeprefix(prefix))
        checkout.new.add(rest.removeprefix(prefix))
    elif kind == "u":
        checkout.changed.add(rest.split(" ", 9)[9].removeprefix(prefix))
    elif kind == "1":
        states, _, mode, _, _, object_id, _, path = rest.split(" ", 7)
        staged = states[0]
        on_disk = states[1]
        path = path.removeprefix(prefix)
        if on_disk == "D":
            checkout.paths.discard(path)
        if mode == _ABSENT:
            checkout.new.add(path)
        elif "." not in (staged, on_disk) or staged == "D":
            # Changed in the index and changed again on disk, which may be a change back.
            doubtful[path] = Stored(mode, object_id)
        else:
            checkout.changed.add(path)


def _is_as_committed(path: Path, stored: Stored) -> bool:
    """Hashes it as git would, without writing an object."""
    digest = hashlib.new("sha1" if len(stored.object_id) == 40 else "sha256")
    if path.is_symlink():
        mode = "120000"
        target = os.fsencode(os.readlink(path))
        digest.update(b"blob %d\0" % len(target) + target)
    elif path.is_file():
        status = path.stat()
        mode = "100755" if status.st_mode & 0o100 else "100644"
        digest.update(b"blob %d\0" % status.st_size)
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    else:
        return False
    return Stored(mode, digest.hexdigest()) == stored


def _add_nested(checkout: Checkout, folder: Path, listed: str) -> None:
    """Replace a submodule, or a repository that merely lies inside this one, with its files."""
    path = listed.rstrip("/")
    if not (folder / path / ".git").exists():
        return
    inner = describe(folder / path, folder / path)
    checkout.paths.discard(listed)
    checkout.paths.update(f"{path}/{name}" for name in inner.paths)
    checkout.ignored += [f"{path}/{name}" for name in inner.ignored]
    checkout.new.update(f"{path}/{name}" for name in inner.new)
    checkout.changed.update(f"{path}/{name}" for name in inner.changed)
    checkout.moved.update({f"{path}/{name}": commit for name, commit in inner.moved.items()})
    checkout.absent.update(f"{path}/{name}" for name in inner.absent)
    checkout.submodules.update({f"{path}/{name}": commit for name, commit in inner.submodules.items()})
    if inner.commit:
        checkout.submodules[path] = inner.commit
    if listed in checkout.changed or listed in checkout.new:
        checkout.moved[path] = inner.commit
