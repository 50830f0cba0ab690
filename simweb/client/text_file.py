"""A file as an editor has it, with LF line ends, and written back as it was saved.

Its encoding, its byte order mark, and the ends of the lines that didn't change all stay.
"""

import hashlib
import os
import re
import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from pathlib import Path

from runs.core.yaml_tree import MAX_BYTES
from simweb.client.errors import Invalid
from simweb_formats.decoding import decode_text

_ENCODINGS = ("utf-8", "windows-1252", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_LINE_END = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_DOS_END = "\x1a"


@dataclass(frozen=True)
class Content:
    version: str = ""  # empty if there is no file
    written: str = ""  # with its own line ends
    encoding: str = "utf-8"
    before: str = ""  # a byte order mark
    after: str = ""

    @property
    def text(self) -> str:
        return _LINE_END.sub("\n", self.written)

    def encoded(self, text: str) -> bytes:
        """The file's bytes, were this its text."""
        ends = Counter(_LINE_END.findall(self.written))
        usual = max(ends, key=ends.__getitem__, default="\n")
        wanted = _LINE.findall(text)
        lines = [line.replace("\n", usual) for line in wanted]
        if len(ends) > 1:
            old = _LINE.findall(self.written)
            matcher = SequenceMatcher(None, _LINE.findall(self.text), wanted)
            for old_start, start, length in matcher.get_matching_blocks():
                lines[start : start + length] = old[old_start : old_start + length]
        try:
            return (self.before + "".join(lines) + self.after).encode(self.encoding)
        except UnicodeEncodeError as error:
            lacking = error.object[error.start]
            raise Invalid(
                f'The file is in {self.encoding}, which has no "{lacking}". Convert it to UTF-8.'
            ) from None


def read(path: Path, most_bytes: int = MAX_BYTES) -> Content:
    try:
        if path.exists() and not path.is_file():
            raise Invalid(f"{path} is not a file.")
        with path.open("rb") as file:
            data = file.read(most_bytes + 1)
    except FileNotFoundError:
        return Content()
    except OSError as error:
        raise Invalid(f"Can't read {path}: {error.strerror}.") from None
    if len(data) > most_bytes:
        raise Invalid(f"{path} is over a workflow's limit of {most_bytes:,} bytes.")
    with suppress(UnicodeError):
        decoded = decode_text(data).text
        written = decoded.removesuffix(_DOS_END)
        for encoding in _ENCODINGS:
            for mark in ("", "\ufeff"):
                if "\0" not in decoded and (mark + decoded).encode(encoding, "ignore") == data:
                    return Content(version_of(data), written, encoding, mark, decoded[len(written) :])
    raise Invalid(f"{path} is not a text file; save it as UTF-8.")


def version_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def write(path: Path, data: bytes) -> None:
    """All or nothing, so that a full disk can't leave half a file."""
    try:
        if not path.exists():
            with path.open("xb") as file:
                file.write(data)
        elif os.access(path, os.W_OK):
            _replace(path, data)
        else:
            raise Invalid(f"{path} is read-only.")
    except OSError as error:
        raise Invalid(f"Can't write {path}: {error.strerror}.") from None


def _replace(path: Path, data: bytes) -> None:
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".simweb-")
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(descriptor)
        status = path.stat()
        with suppress(PermissionError):
            os.chown(name, -1, status.st_gid)  # which any member may do, though only root can set the owner
            os.chown(name, status.st_uid, -1)
        shutil.copymode(path, name)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)
