"""Notes on what a task's commands reach for, which the working tree has and a unit's copy doesn't."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from runs.core.notes import first_few
from runs.core.problems import Invalid
from runs.core.workflow.context import Context
from runs.core.workflow.files import from_root
from runs.core.workflow.reader import Reader

_PRINTS = ("echo", "printf", "ln")  # whose words are not paths from the current folder
_MAKES_A_REPOSITORY = re.compile(r"\bgit\s+(?:clone|init|-C|--git-dir)\b")
_ASKS_GIT = re.compile(
    r"(?:\bgit|GIT_EXECUTABLE\}?\"?)\s+(describe|rev-parse|rev-list|log|show|status|submodule|lfs)\b"
)
_BUILD_FILES = {"make": ("GNUmakefile", "makefile", "Makefile"), "cmake": ("CMakeLists.txt",)}
_BUILDS_BY_TIMES = ("make", "gmake", "ninja", "wmake", "snakemake")
_GIT_ADVICE = "but a unit's copy has no .git; its version is in $SIMWEB_DESCRIBE and $SIMWEB_COMMIT"


def note_reach(
    reader: Reader, commands: list[list[str]], values: Iterable[str], text: str, line: int
) -> None:
    """`values` are those of the task's variables, and `text` is all of it as written."""
    context = reader.context
    commands = [words for words in commands if words]
    named = [*_paths(context, [["env", *values]]), *_paths(context, commands)]
    if outside := [path for path, full in named if f"{full}/".startswith("../")]:
        advice = 'add it with --source NAME=DIR, or give its full path on the host as "data"'
        reader.note(
            line, "outside_path", f"a unit won't find {_listed(outside)}, outside the snapshot; {advice}"
        )
    if live := [path for path, full in named if _is_in_working_tree(context, full)]:
        message = (
            f"a unit would read {_listed(live)} as it is then, not the snapshot's copy; use a relative path"
        )
        reader.note(line, "live_path", message)
    _note_git(reader, commands, text, line)
    if not context.has_times and any(words[0] in _BUILDS_BY_TIMES for words in commands):
        message = (
            "the snapshot came without its files' times, so a build takes whatever is already built in it "
            "for up to date; submit from the working tree with a current simweb, or build from clean"
        )
        reader.note(line, "no_file_times", message)


def _listed(paths: list[str]) -> str:
    return first_few(list(dict.fromkeys(paths)))


def _paths(context: Context, commands: list[list[str]]) -> Iterator[tuple[str, str]]:
    """Each word that may be a path, and where it leads from the source's root."""
    folder: str | None = context.directory  # None once it can't be told
    for words in commands:
        if words[0] in _PRINTS:
            continue
        for word in words:
            for path in re.sub(r"^[\w-]+=|^-[IL]", "", word).split(":"):
                if path.startswith("/"):
                    yield path, posixpath.normpath(path)
                elif folder is not None and ".." in path.split("/") and not re.search(r"[$\s~]|\{\{", path):
                    yield path, posixpath.normpath(posixpath.join(folder, path))
            # As with `make -C build`, the words that follow may be read from there.
            if word in ("-C", "--chdir", "-case"):
                break
        folder = _folder_after(folder, words)


def _folder_after(folder: str | None, words: list[str]) -> str | None:
    program = words[0].lstrip("(")
    if not {program, *words[1:2]} & {"cd", "pushd", "popd"}:
        return folder
    is_plain = program != "popd" and len(words) == 2 and re.fullmatch(r"[\w.][\w./+-]*", words[1])
    if folder is None or not is_plain:
        return None
    return posixpath.normpath(posixpath.join(folder, words[1]))


def _is_in_working_tree(context: Context, path: str) -> bool:
    """Whether the snapshot has a copy of this absolute path, which leaves out a virtual environment there."""
    if not context.folder or not f"{path}/".startswith(f"{context.folder}/"):
        return False
    inside = path[len(context.folder) + 1 :]
    files = context.files or ()
    return not inside or inside in files or any(file.startswith(f"{inside}/") for file in files)


def _note_git(reader: Reader, commands: list[list[str]], text: str, line: int) -> None:
    if question := _question_to_git(text):
        reader.note(line, "no_repository", f"it runs `git {question}`, {_GIT_ADVICE}")
    for path in _scripts_run(reader.context, commands):
        if question := _question_to_git(_text(reader.context, path)):
            reader.note(None, "no_repository", f"it runs `git {question}`, {_GIT_ADVICE}", file=path)


def _question_to_git(text: str) -> str:
    found = _ASKS_GIT.search(re.sub(r"(?m)^\s*#.*", "", text))
    knows_better = "SIMWEB_DESCRIBE" in text or "SIMWEB_COMMIT" in text or _MAKES_A_REPOSITORY.search(text)
    return found[1] if found and not knows_better else ""


def _scripts_run(context: Context, commands: list[list[str]]) -> list[str]:
    """The snapshot's build files and shell scripts that the commands plainly run."""
    names: list[str] = []
    for words in commands:
        names += _BUILD_FILES.get(words[0], ())
        names += [word for word in words[:2] if word.endswith(".sh")]
    paths = dict.fromkeys(from_root(context, name) for name in names)
    return [path for path in paths if path in (context.files or ())]


def _text(context: Context, path: str) -> str:
    with suppress(Invalid, OSError):
        if context.read:
            return context.read(path).decode(errors="replace")
    return ""
