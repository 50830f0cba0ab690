"""The files of the source that a workflow names."""

import posixpath
import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase

from runs.core.notes import assumed_encoding
from runs.core.problems import Invalid
from runs.core.wording import nearest, quoted
from runs.core.workflow.context import Context
from runs.core.workflow.reader import Reader
from simweb_formats.decoding import decode_text

_LEFT_OUT = {
    "ignored": 'git ignores it; list it under "include" at the top of the workflow',
    "simwebignore": '.simwebignore excludes it; remove it from there, or leave it on the host as "data"',
    "secret": 'it looks like a secret; if everyone who can sign in may read it, list it under "include"',
    "special": "it is not a regular file",
    "sparse": "it lies outside this sparse checkout; add it with `git sparse-checkout add`",
}
# After one of these, a file that the snapshot lacks may well exist.
_BUILDS = re.compile(
    r"(make|cmake|ninja|meson|cargo|go|g?cc|g\+\+|clang\S*|gfortran|nvcc|mpi(cc|cxx|c\+\+|f90|fort)"
    r"|mkdir|cd|tar|unzip|uv|pip3?|configure)\Z"
)
_WRITES_NEXT = re.compile(r"(-o|--?(out|log|save|dest|result)[\w-]*|\d?>>?|tee|touch)\Z")


def from_root(context: Context, path: str) -> str:
    return posixpath.normpath(posixpath.join(context.directory, path))


def source_file(reader: Reader, path: str, line: int, what: str, folder: bool = False) -> str | None:
    """The path from the source's root, or None after a refusal. With `folder`, a folder will do."""
    context = reader.context
    full = from_root(context, path)
    if not path or full.startswith(("/", "../")) or full == "..":
        reader.refuse(line, f"{what} {quoted(path)} must be a relative path inside the source")
        return None
    if context.files is None or full in context.files:
        return full
    if folder and (full == "." or any(file.startswith(f"{full}/") for file in context.files)):
        return full
    reader.refuse(line, f"{what} {quoted(path)} is not in the snapshot{_why_missing(context, full)}")
    return None


def content(reader: Reader, path: str, line: int) -> bytes | None:
    """None where files can't be read."""
    try:
        return reader.context.read(path) if reader.context.read else None
    except Invalid as error:
        reader.refuse(line, str(error))
    except (OSError, KeyError):
        reader.refuse(line, f"{quoted(path)} can't be read from the snapshot")
    return None


def note_assumed_encoding(reader: Reader) -> None:
    """A workflow arrives as text, so only its copy in the snapshot shows how its bytes were read."""
    path = from_root(reader.context, posixpath.basename(reader.file))
    if path not in (reader.context.files or ()) or not reader.context.read:
        return
    with suppress(Invalid, OSError, KeyError, UnicodeError):
        decoded = decode_text(reader.context.read(path))
        if decoded.assumed:
            advice = "if that is wrong, save it in the encoding UTF-8"
            reader.note(None, "assumed_encoding", f"this workflow {assumed_encoding(decoded)}; {advice}")


def check_left_out(reader: Reader, commands: Iterable[list[str]], outputs: list[str], line: int) -> None:
    """Refuse commands that read a file which is on the user's disk but not in the snapshot."""
    context = reader.context
    written = [from_root(context, pattern) for pattern in outputs]
    for words in filter(None, commands):
        if _BUILDS.match(posixpath.basename(words[0])):
            return
        for position, word in enumerate(words):
            flag, path = (
                word.split("=", 1) if "=" in word else (words[position - 1] if position else "", word)
            )
            full = from_root(context, path)
            if _WRITES_NEXT.match(flag) or words[0] == "rm" or (words[0] in ("cp", "mv") and position > 1):
                written.append(full)
            elif (position or "/" in word) and full not in (context.files or ()):
                hint = _left_out(context, full + "/" if path.endswith("/") else full)
                if hint and not any(fnmatchcase(full, w) or f"{w}/".startswith(f"{full}/") for w in written):
                    reader.refuse(line, f"{quoted(path)} is not in the snapshot{hint}")


def _left_out(context: Context, path: str) -> str:
    folders = [path[: slash.end()] for slash in re.finditer("/", path)]
    for candidate in [path, *folders]:
        if candidate in context.left_out:
            return f": {_LEFT_OUT.get(context.left_out[candidate], 'it was left out')}"
    return ""


def _why_missing(context: Context, path: str) -> str:
    if hint := _left_out(context, path):
        return hint
    if not context.files:
        return "; the run was submitted without files"
    if "*" in path or any(file.startswith(f"{path}/") for file in context.files):
        return "; name each file, not a folder or a pattern"
    close = nearest(path, context.files)
    return f'; did you mean "{posixpath.relpath("/" + close, "/" + context.directory)}"?' if close else ""
