"""How two trees differ, file by file, and that as a patch that `git apply` takes."""

import base64
import hashlib
import string
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from runs.core.comparison import line_diff
from workers.protocol.files import Entry

Read = Callable[[str], bytes]
_NO_OBJECT = "0" * 40
_LENGTH_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@dataclass
class FileChange:
    old: Entry | None
    new: Entry | None
    read: Read  # content, by its hash

    @property
    def path(self) -> str:
        entry = self.new or self.old
        assert entry
        return entry["path"]

    @property
    def status(self) -> str:
        if not (self.old and self.new):
            return "removed" if self.old else "added"
        return "changed" if self.old["path"] == self.new["path"] else "renamed"

    @property
    def modes(self) -> tuple[str | None, str | None]:
        return _mode(self.old), _mode(self.new)

    @property
    def same_content(self) -> bool:
        return bool(self.old and self.new and _content_id(self.old) == _content_id(self.new))

    @property
    def size(self) -> int:
        """The bytes that must be read to show it."""
        if self.same_content:
            return 0
        return sum(entry.get("size", 0) for entry in (self.old, self.new) if entry)

    @cached_property
    def contents(self) -> tuple[bytes, bytes]:
        if self.same_content:
            return b"", b""
        return self._content(self.old), self._content(self.new)

    def _content(self, entry: Entry | None) -> bytes:
        if not entry:
            return b""
        if "link" in entry:
            return raw(entry["link"])
        return self.read(entry["sha256"])

    @property
    def is_binary(self) -> bool:
        return any(map(line_diff.is_binary, self.contents))

    @cached_property
    def hunks(self) -> list[line_diff.Hunk]:
        return [] if self.is_binary else line_diff.hunks(*self.contents)


def raw(text: str) -> bytes:
    """A name as the bytes that it had on disk."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        return text.encode(errors="surrogatepass")


def _mode(entry: Entry | None) -> str | None:
    if not entry:
        return None
    if "link" in entry:
        return "120000"
    return "100755" if entry.get("executable") else "100644"


def _content_id(entry: Entry) -> tuple[str | None, str | None]:
    return entry.get("sha256"), entry.get("link")


def changes(before: Iterable[Entry], after: Iterable[Entry], read: Read) -> list[FileChange]:
    """A file that moved with its content unchanged is one change."""
    old = {entry["path"]: entry for entry in before}
    new = {entry["path"]: entry for entry in after}
    gone = {entry["sha256"]: path for path, entry in old.items() if path not in new and entry.get("size")}
    found = []
    for path, entry in new.items():
        origin = path
        if path not in old:
            origin = gone.pop(entry.get("sha256", ""), path)
        earlier = old.pop(origin, None)
        if earlier != entry:
            found.append(FileChange(earlier, entry, read))
    found += [FileChange(entry, None, read) for entry in old.values()]
    return sorted(found, key=lambda change: change.path)


def as_patch(change: FileChange, *, binary: bool = True, readable: bool = True) -> bytes:
    """Unless `readable`, or for a binary file unless `binary`, it only says that the content differs."""
    old, new = change.old, change.new
    if old and new and ("link" in old) != ("link" in new):  # git has no way to change a file's type
        halves = FileChange(old, None, change.read), FileChange(None, new, change.read)
        return b"".join(as_patch(half, binary=binary, readable=readable) for half in halves)
    names = _quoted(f"a/{old['path'] if old else change.path}"), _quoted(f"b/{change.path}")
    head = [f"diff --git {names[0]} {names[1]}", *_headers(change)]
    sides = names[0] if old else "/dev/null", names[1] if new else "/dev/null"
    body: Iterable[bytes] = ()
    if change.same_content:
        pass
    elif not readable or (change.is_binary and not binary):
        head.append("Binary files {} and {} differ".format(*sides))
    elif change.is_binary:
        before, after = change.contents
        head += [f"index {_object_id(old, before)}..{_object_id(new, after)}", "GIT binary patch"]
        body = [*_literal(after), *_literal(before)]  # the second lets git undo the patch
    elif change.hunks:
        head += [f"--- {sides[0]}", f"+++ {sides[1]}"]
        body = unified(change.hunks)
    return "".join(f"{line}\n" for line in head).encode() + b"".join(body)


def _headers(change: FileChange) -> Iterator[str]:
    old_mode, new_mode = change.modes
    if not (change.old and change.new):
        yield f"new file mode {new_mode}" if change.new else f"deleted file mode {old_mode}"
        return
    if old_mode != new_mode:
        yield from (f"old mode {old_mode}", f"new mode {new_mode}")
    if change.status == "renamed":
        yield "similarity index 100%"
        yield from (f"rename from {_quoted(change.old['path'])}", f"rename to {_quoted(change.path)}")


def unified(hunks: Iterable[line_diff.Hunk]) -> Iterator[bytes]:
    for hunk in hunks:
        yield f"{hunk.header}\n".encode()
        for line in hunk.lines:
            ending = b"" if line.text.endswith(b"\n") else b"\n\\ No newline at end of file\n"
            yield line.mark.encode() + line.text + ending


def as_text(hunks: Iterable[line_diff.Hunk]) -> str:
    """To be read, not applied: bytes that aren't UTF-8 are spelled out."""
    return b"".join(unified(hunks)).decode(errors="backslashreplace")


def _quoted(path: str) -> str:
    if path.isprintable() and not set(path) & set(' "\\'):
        return path
    spelled = (chr(b) if 32 <= b < 127 and chr(b) not in '"\\' else f"\\{b:03o}" for b in raw(path))
    return f'"{"".join(spelled)}"'


def _object_id(entry: Entry | None, data: bytes) -> str:
    if not entry:
        return _NO_OBJECT
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()


def _literal(data: bytes) -> Iterator[bytes]:
    """Git's binary form: deflated, in base 85, each line led by a letter that gives its length."""
    yield b"literal %d\n" % len(data)
    packed = zlib.compress(data)
    for start in range(0, len(packed), len(_LENGTH_LETTERS)):
        piece = packed[start : start + len(_LENGTH_LETTERS)]
        yield _LENGTH_LETTERS[len(piece) - 1].encode() + base64.b85encode(piece, pad=True) + b"\n"
    yield b"\n"
