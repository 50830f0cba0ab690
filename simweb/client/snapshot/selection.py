"""Which files of a folder belong in its snapshot, and why the others don't."""

import glob
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from runs.core import secret_files
from simweb.client.errors import Invalid
from simweb.client.snapshot import git
from workers.protocol.file_times import folders_of, parents

_SERVER_MARK = "run/up.lock"
Matcher = Callable[[str], bool]


@dataclass
class Selection:
    root: Path
    checkout: git.Checkout | None = None
    paths: set[str] = field(default_factory=set)
    new: set[str] = field(default_factory=set)  # in no commit
    asked_for: set[str] = field(default_factory=set)  # named by `include`, so never taken for a secret
    left_out: dict[str, str] = field(default_factory=dict)
    excluded: Matcher | None = None  # by .simwebignore

    def leave_out(self, path: str, reason: str, listed_as: str = "") -> None:
        self.paths.discard(path)
        self.left_out[listed_as or path] = reason


def select(root: Path, include: Sequence[str] = (), directory: str = "") -> Selection:
    """`include` holds globs, relative to `directory` within the root."""
    excluded = _patterns(root / ".simwebignore")
    selection = Selection(root, excluded=excluded)
    top = git.top_level(root)
    if top and shutil.which("git"):
        checkout = selection.checkout = git.describe(root, top)
        selection.paths = set(checkout.paths)
        selection.new = set(checkout.new)
        selection.left_out = dict.fromkeys(checkout.ignored, "ignored")
        _leave_out_absent(selection, checkout.absent)
    else:
        ignored = _patterns(root / ".gitignore") if top else None
        selection.paths = set(_walk(selection, "", excluded, lambda path: _is_clutter(root, path, ignored)))
        selection.new = set(selection.paths)
    for pattern in include:
        _include(selection, pattern, directory, excluded)
    if excluded:
        _exclude(selection, excluded)
    _leave_out_secrets(selection)
    return selection


def _leave_out_absent(selection: Selection, absent: set[str]) -> None:
    """What a sparse checkout lacks, listed by the highest folder that has nothing else."""
    if not absent:
        return
    present = folders_of(list(selection.paths - absent))
    for path in absent:
        missing = [f"{folder}/" for folder in parents(path) if folder not in present]
        selection.leave_out(path, "sparse", missing[-1] if missing else path)


def _patterns(file: Path) -> Matcher | None:
    if not file.is_file():
        return None
    from pathspec import GitIgnoreSpec

    try:
        text = file.read_text(encoding="utf-8-sig", errors="surrogateescape")
        return GitIgnoreSpec.from_lines(text.splitlines()).match_file
    except ValueError as error:
        raise Invalid(f"{file}: {error}") from None


def _is_clutter(root: Path, path: str, ignored: Matcher | None) -> bool:
    """What git would surely have been told to ignore."""
    if ignored and ignored(path):
        return True
    caches = ("/__pycache__/", "/.ipynb_checkpoints/")
    return path.endswith("/") and (f"/{path}".endswith(caches) or os.path.exists(root / path / "pyvenv.cfg"))


def _walk(
    selection: Selection, start: str, excluded: Matcher | None, ignored: Matcher | None
) -> Iterator[str]:
    folders = [start]
    while folders:
        folder = folders.pop()
        try:
            entries = list(os.scandir(selection.root / folder))
        except PermissionError:
            raise Invalid(f"{selection.root / folder} can't be read; list it in .simwebignore.") from None
        for entry in entries:
            path = folder + entry.name + ("/" if entry.is_dir(follow_symlinks=False) else "")
            if entry.name == ".git":
                continue
            if excluded and excluded(path):
                selection.left_out[path] = "simwebignore"
            elif ignored and ignored(path):
                selection.left_out[path] = "ignored"
            elif path.endswith("/"):
                folders.append(path)
            else:
                yield path


def _include(selection: Selection, pattern: str, directory: str, excluded: Matcher | None) -> None:
    root = selection.root
    full = os.path.normpath(os.path.join(glob.escape(directory), pattern))
    if f"{full}/".startswith(("/", "../")):
        raise Invalid(f'include: "{pattern}" lies outside {root}; give it as "data", or as another --source.')
    literal = os.path.normpath(os.path.join(directory, pattern))
    is_literal = os.path.lexists(root / literal)
    matches = [literal] if is_literal else glob.glob(full, root_dir=root, recursive=True, include_hidden=True)
    if not matches:
        raise Invalid(f'include: nothing matches "{pattern}" in {root / directory}. Is it still to be built?')
    for path in map(os.path.normpath, matches):
        parent = (root / path).parent
        if path != "." and parent.resolve() != parent:
            if is_literal:
                raise Invalid(f'include: "{pattern}" lies behind a link; give it as "data" instead.')
        elif ".git" not in path.split("/"):
            # A wildcard doesn't show that the user meant to share this very file.
            _add(selection, path, excluded, by_name=is_literal)


def _add(selection: Selection, path: str, excluded: Matcher | None, by_name: bool) -> None:
    found = {path}
    if (selection.root / path).is_dir() and not (selection.root / path).is_symlink():
        folder = "" if path == "." else f"{path}/"
        for inside in [name for name in selection.left_out if name.startswith(folder)]:
            del selection.left_out[inside]
        found = set(_walk(selection, folder, excluded, None))
    elif by_name:
        selection.asked_for.add(path)
    selection.left_out.pop(path, None)
    selection.new |= found - selection.paths
    selection.paths |= found


def _exclude(selection: Selection, excluded: Matcher) -> None:
    for path in list(filter(excluded, selection.paths)):
        folders = (path[: slash.end()] for slash in re.finditer("/", path))
        selection.leave_out(path, "simwebignore", next(filter(excluded, folders), path))


def _leave_out_secrets(selection: Selection) -> None:
    candidates = (selection.new & selection.paths) - selection.asked_for
    marks = [path for path in candidates if f"/{path}".endswith(f"/{_SERVER_MARK}")]
    servers = [path.removesuffix(_SERVER_MARK) for path in marks]
    for path in candidates:
        server = next((folder for folder in servers if path.startswith(folder)), None) if servers else None
        if server is not None or secret_files.NAME.search(path):
            selection.leave_out(path, "secret", server or path)
