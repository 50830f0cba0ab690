"""Reads what `auditor/auditor.c` wrote while a unit ran.

A trace is a row of blocks. A block is fields that end in NUL, and its last is a full stop. A field is a
letter and its text:

    c  the working folder, for the paths that follow    l  a library that was loaded
    p  a program: a new process starts here             t  a path at which a library was looked for
    a  one of that process's arguments                  s  a library that /etc/ld.so.cache led to
    v  one of its variables, as NAME=VALUE              o  this process's libraries won't be told
    x  it went on without the auditor, so nor will anything that it starts

`import_hook.py` adds Python's modules, as `l` and `t`, and as `e` a program that it starts with no auditor.
"""

import os
import posixpath
import re
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from workers.units.recording.host_files import UNIT
from workers.units.working_trees import without_import_hook

AUDITORS = Path(__file__).with_name("auditor")  # holds ARCH.so
FULL_TRACE_BYTES = 256 * 1024**2  # the auditor adds nothing to a larger one
END_OF_BLOCK = b"\0.\0"

# The folder that a launcher makes for one unit. What lies there is the unit's own.
_OWN_TMPDIR = re.compile(rb"\0vTMPDIR=(/[^\0]*?/simweb-\w+)\0")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh"}
_INTERPRETER = re.compile(r"(perl|ruby|lua|tclsh|julia|node|java|octave|gnuplot|[gm]?awk|R|Rscript)[\d.]*")
# Programs whose arguments name another, which may be one that the auditor can't enter.
_LAUNCHER = re.compile(
    r"mpirun.*|mpiexec.*|srun|env|time|timeout|nice|nohup|taskset|numactl|stdbuf|xargs|valgrind.*"
)
# The arguments with which `env` takes the auditor away.
_CLEARING = re.compile(r"-i?|--ignore-environment|(-u|--unset=)?LD_AUDIT(=.*)?")
MOST_ARGUMENTS = 24  # the auditor notes no more
# These decide what a Python imports. Others, such as PYTHONHASHSEED, may differ from unit to unit.
_IMPORT_VARIABLES = (
    "PYTHONPATH",
    "PYTHONHOME",
    "PYTHONUSERBASE",
    "PYTHONNOUSERSITE",
    "PYTHONPLATLIBDIR",
    "LD_LIBRARY_PATH",
    "SIMWEB_WORKING_TREES",
)
_OPTIONS_WITH_VALUE = ("-W", "-X", "-o", "-O")


class Python(NamedTuple):
    """A Python, with all that decides where it imports from."""

    path: str
    options: tuple[str, ...]
    variables: tuple[tuple[str, str], ...]
    first_folder: str  # its script's, or else its working folder


class Mention(NamedTuple):
    """Text that may name programs, with what it takes to find them."""

    text: str
    folder: str
    search_path: str


class Cleared(NamedTuple):
    """A command that `env` or Python started without the auditor."""

    name: Mention
    library_path: str


@dataclass
class Process:
    program: str
    folder: str
    arguments: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    tells_libraries: bool = True
    tells_children: bool = True

    def absolute(self, path: str) -> str:
        return absolute(self.folder, path)

    @property
    def search_path(self) -> str:
        return self.variables.get("PATH", "")


@dataclass
class Footprint:
    """The files that a unit reached. Arguments are boiled down, so a sweep's units mostly have equal ones."""

    programs: set[str] = field(default_factory=set)
    scripts: set[str] = field(default_factory=set)  # arguments of interpreters, which need not be files
    libraries: set[str] = field(default_factory=set)
    system_libraries: set[str] = field(default_factory=set)  # those found through /etc/ld.so.cache
    passed_over: set[str] = field(default_factory=set)  # a file here would have been taken instead
    pythons: set[Python] = field(default_factory=set)
    shell_texts: set[Mention] = field(default_factory=set)
    shell_scripts: set[Mention] = field(default_factory=set)  # each text is a script's path
    launched: set[Mention] = field(default_factory=set)  # each text is an argument of a launcher
    unaudited: set[tuple[str, str]] = field(default_factory=set)  # a program, and its LD_LIBRARY_PATH
    cleared: set[Cleared] = field(default_factory=set)
    cut_off: set[str] = field(default_factory=set)  # shells and the like that ran others without the auditor
    was_traced: bool = False
    is_whole: bool = True

    def add_trace(self, trace: bytes, unit_folder: str) -> None:
        trace = trace.replace(os.fsencode(unit_folder), os.fsencode(UNIT))
        if temporary := _OWN_TMPDIR.search(trace):
            trace = trace.replace(temporary[1], os.fsencode(f"{UNIT}/tmp"))
        *blocks, rest = trace.split(END_OF_BLOCK)
        if rest:
            self.is_whole = False
        for block in set(blocks):
            # A path that isn't UTF-8 can't be reported. It is then taken for one that couldn't be read.
            self._add_block(block.decode(errors="replace"))

    def _add_block(self, block: str) -> None:
        folder = "/"
        process = Process("", folder)
        for item in block.split("\0"):
            text = item[1:]
            match item[:1]:
                case "c":
                    folder = text
                case "p":
                    process = Process(absolute(folder, text), folder)
                    self.was_traced = True
                case "a":
                    process.arguments.append(text)
                case "v":
                    name, _, value = text.partition("=")
                    process.variables[name] = value
                case "o":
                    process.tells_libraries = False
                case "x":
                    process.tells_libraries = False
                    process.tells_children = False
                case "e":
                    library_path = process.variables.get("LD_LIBRARY_PATH", "")
                    self.cleared.add(Cleared(Mention(text, folder, ""), library_path))
                case "l":
                    self.libraries.add(absolute(folder, text))
                case "s":
                    self.system_libraries.add(text)
                case "t":
                    self.passed_over.add(absolute(folder, text))
                case _:  # over NFS, two nodes that append at once can overwrite each other
                    self.is_whole = False
        if process.program:
            self.add_process(process)

    def add_process(self, process: Process) -> None:
        program = process.program
        first_argument = process.arguments[0] if process.arguments else ""
        # The kernel starts a script as `INTERPRETER [OPTION] SCRIPT`.
        is_script = first_argument.startswith("/") and program in map(
            process.absolute, process.arguments[1:3]
        )
        binary = first_argument if is_script else program
        self.programs |= {program, binary}
        self.passed_over.update(earlier_on_path(program, process.folder, process.search_path))
        if not process.tells_libraries:
            self.unaudited.add((binary, process.variables.get("LD_LIBRARY_PATH", "")))
        if not process.tells_children and runs_others(binary):
            self.cut_off.add(program)

        name = posixpath.basename(binary)
        if name == "env" and self._add_cleared(process):
            return
        if _PYTHON.fullmatch(name):
            self._add_python(binary, process)
        elif name in SHELLS:
            self._add_shell(process)
        elif _INTERPRETER.fullmatch(name):
            self._add_script(process)
        elif _LAUNCHER.fullmatch(name):
            words = (word for word in process.arguments[1:] if re.fullmatch(r"[A-Za-z./][^=\s]*", word))
            self.launched.update(Mention(word, process.folder, process.search_path) for word in words)

    def _add_cleared(self, env: Process) -> bool:
        """Whether this `env` took the auditor from its command."""
        variables = dict(env.variables)
        is_cleared = False
        for before, argument in pairwise(env.arguments):
            name, equals, value = argument.partition("=")
            is_cleared = is_cleared or bool(_CLEARING.fullmatch(argument))
            if argument in ("-", "-i", "--ignore-environment"):
                variables = {}
            elif equals:
                variables[name] = value
            elif not argument.startswith("-") and before not in ("-u", "--unset", "-C", "--chdir"):
                if is_cleared:
                    command = Mention(argument, env.folder, variables.get("PATH", "/bin:/usr/bin"))
                    self.cleared.add(Cleared(command, variables.get("LD_LIBRARY_PATH", "")))
                return is_cleared
        if is_cleared and len(env.arguments) == MOST_ARGUMENTS:
            self.cut_off.add(env.program)
        return is_cleared

    def _add_python(self, path: str, process: Process) -> None:
        options, operand = _split_options(process.arguments)
        first_folder = process.folder
        if operand and not set(options) & set("cm"):
            script = process.absolute(operand)
            self.scripts.add(script)
            first_folder = posixpath.dirname(script)
        isolating = tuple(f"-{letter}" for letter in "EIsS" if letter in options)
        variables = {name: text for name, text in process.variables.items() if name in _IMPORT_VARIABLES}
        if "SIMWEB_WORKING_TREES" not in variables:  # the hook then changes no import
            variables = without_import_hook(variables)
        self.pythons.add(Python(path, isolating, tuple(sorted(variables.items())), first_folder))

    def _add_shell(self, process: Process) -> None:
        options, operand = _split_options(process.arguments)
        if "c" in options:
            self.shell_texts.add(Mention(operand, process.folder, process.search_path))
        elif operand:
            script = process.absolute(operand)
            self.scripts.add(script)
            self.shell_scripts.add(Mention(script, process.folder, process.search_path))

    def _add_script(self, process: Process) -> None:
        for argument in process.arguments[1:]:
            word = argument.removeprefix("--file=")  # as Rscript hands it to R
            if not word.startswith("-"):
                self.scripts.add(process.absolute(word))
                return


def runs_others(program: str) -> bool:
    """Whether what it does is up to the scripts and programs that it is given."""
    name = posixpath.basename(program)
    return name in SHELLS or any(kind.fullmatch(name) for kind in (_PYTHON, _INTERPRETER, _LAUNCHER))


def is_noted(variable: str) -> bool:
    """Whether the auditor notes it for what it says of where programs, libraries and packages are."""
    return variable == "PATH" or variable in _IMPORT_VARIABLES


def absolute(folder: str, path: str) -> str:
    """Each `..` stays, since the folder before it may be a link."""
    parts = posixpath.join(folder, path).split("/")
    return "/" + "/".join(part for part in parts if part not in ("", "."))


def places_on_path(name: str, folder: str, search_path: str) -> list[str]:
    """Where a shell in `folder` looks for a command, in order."""
    if "/" in name:
        return [absolute(folder, name)]
    return [absolute(folder, f"{place or '.'}/{name}") for place in search_path.split(":")]


def earlier_on_path(program: str, folder: str, search_path: str) -> list[str]:
    places = places_on_path(posixpath.basename(program), folder, search_path)
    if program not in places:
        return []
    return places[: places.index(program)]


def _split_options(arguments: list[str]) -> tuple[str, str]:
    """The letters of a shell's or a Python's options, and the first argument after them."""
    letters = ""
    remaining = iter(arguments[1:])
    for argument in remaining:
        if not argument.startswith("-"):
            return letters, argument
        if argument.endswith("o") or argument in _OPTIONS_WITH_VALUE:  # as in `-euo pipefail`
            next(remaining, None)
        elif not argument.startswith(("--", *_OPTIONS_WITH_VALUE)):
            letters += argument[1:]
    return letters, ""
