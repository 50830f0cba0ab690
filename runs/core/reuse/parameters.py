"""Which of a run's parameters a task may read. Every unit is given them all, so this goes by its text.

In doubt a parameter counts, since that costs only time.
"""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from runs.core.reuse.plans import followed, with_dependencies
from runs.core.spec import TaskSpec
from workers.protocol import placeholders
from workers.protocol.orders import Work

_PROSE = (".md", ".rst", ".tex", ".html", ".lock")
# A variable whose name is put together as the program runs, or the file that lists all parameters.
# SIMWEB_PARAM_<name> is how a comment speaks of them, and builds nothing.
_READS_ANY = re.compile(r"SIMWEB_PARAM(?!_[A-Za-z_]|_<\w+>)|SIMWEB_PROVENANCE")


def read_by(
    spec: TaskSpec, specs: Sequence[TaskSpec], files: Mapping[str, str], names: Collection[str]
) -> set[str]:
    """Those of `names` that count. `files` has the text of the sources, without the workflow's own."""
    work = spec.work
    if work.type:  # a plugin's code is not here to be read
        return set(names)
    command = command_text(work)
    own = _own_files(spec, specs, files)
    text = "\n".join([command, *own.values()])
    if _READS_ANY.search(text):
        return set(names)
    read = {*placeholders.names(command), *re.findall(r"SIMWEB_PARAM_(\w+)", text)}
    for path, content in files.items():
        if any(posixpath.basename(path) == posixpath.basename(template) for template in work.templates):
            read.update(placeholders.names(content))
    if work.call:
        words = arguments(work.call, own.values())
        if words is None or words & {"**", "params"}:
            return set(names)
        read |= words
    if _reads_a_whole_sweep(spec, specs):  # whose units.csv has a column for each parameter
        read |= {name for name in names if _names_column(text, name)}
    return read.intersection(names)


def columns_read_by(
    spec: TaskSpec, specs: Sequence[TaskSpec], files: Mapping[str, str], names: Collection[str]
) -> set[str]:
    """Those of `names` that it may look up in a `units.csv`."""
    text = "\n".join([command_text(spec.work), *_own_files(spec, specs, files).values()])
    return {name for name in names if _names_column(text, name)}


def files_reading_all(
    spec: TaskSpec, specs: Sequence[TaskSpec], files: Mapping[str, str], _: Collection[str]
) -> set[str]:
    return {path for path, text in _own_files(spec, specs, files).items() if _READS_ANY.search(text)}


def command_text(work: Work) -> str:
    """All the text in which a task can name a file or a parameter."""
    parts = [*(work.run or ()), work.shell, work.call, *work.env.values(), work.settings, *work.templates]
    return "\n".join(str(part) for part in [*parts, work.environment.setup] if part)


def _own_files(spec: TaskSpec, specs: Sequence[TaskSpec], files: Mapping[str, str]) -> dict[str, str]:
    """All but the scripts of other tasks. A task that it depends on may build its program, so isn't one."""
    related = with_dependencies(specs, [spec.id])
    own_commands = "\n".join(command_text(other.work) for other in specs if other.id in related)
    other_commands = "\n".join(command_text(other.work) for other in specs if other.id not in related)
    foreign = {path for path in files if _is_named(path, other_commands)}
    own = {
        path: text
        for path, text in files.items()
        if path not in foreign and (not path.endswith(_PROSE) or _is_named(path, own_commands))
    }
    unsearched = [own_commands, *own.values()]
    while unsearched:
        text = unsearched.pop()
        for path in [path for path in foreign if _is_named(path, text)]:
            foreign.remove(path)
            own[path] = files[path]
            unsearched.append(files[path])
    return own


def _is_named(path: str, text: str) -> bool:
    name = posixpath.basename(path)
    module = name.removesuffix(".py")
    if module not in text:
        return False
    patterns = [rf"(?<![\w.-]){re.escape(name)}(?![\w.-])"]
    if module != name:
        patterns.append(rf"(?:\b(?:import|from)|-m)\b.*\b{re.escape(module)}\b|\b{re.escape(module)}:\w")
    return any(re.search(pattern, text) for pattern in patterns)


def arguments(call: str, texts: Iterable[str]) -> set[str] | None:
    """A called function gets the parameters that its signature names. None if it isn't found."""
    function = call.rpartition(":")[2]
    pattern = re.compile(rf"def {re.escape(function)}\((.*?)\)\s*(?:->.*?)?:", re.S)
    signatures = [found for text in texts for found in pattern.findall(text)]
    if not signatures:
        return None
    return set(re.findall(r"\w+|\*\*", " ".join(signatures)))


def _reads_a_whole_sweep(spec: TaskSpec, specs: Sequence[TaskSpec]) -> bool:
    swept = {other.id for other in specs if other.sweep} - {followed(spec)}
    return any(given.task in swept for given in spec.inputs.values())


def _names_column(text: str, name: str) -> bool:
    return re.search(rf"""params\.{re.escape(name)}\b|["']{re.escape(name)}["']""", text) is not None
