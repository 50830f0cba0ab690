"""Finds, by other means, what the auditor can't see: static programs, sourced files, and some libraries."""

import re
from collections.abc import Collection, Iterable

from workers.units.recording.host_files import UNIT, HostFiles
from workers.units.recording.trace import (
    Footprint,
    Mention,
    absolute,
    earlier_on_path,
    places_on_path,
    runs_others,
)

_COMMENT = re.compile(r"^\s*#.*", re.MULTILINE)
_WORD = re.compile(r"(?<![\w$./+-])[A-Za-z./][\w./+-]*")
_SOURCED = re.compile(r"""(?:^|[;&|(\s])(?:source|\.)[ \t]+["']?([\w./+-]+)["']?(?=$|[;&|)\s])""")
_LOADER = re.compile(rb"/ld(-linux|64)[\w.-]*\.so")  # as a program that uses glibc's loader names it
_ELF_64 = b"\x7fELF\2"
_LINKED = re.compile(r"(?:^\s*|=> )(/.*) \(0x", re.MULTILINE)  # in what ldd prints
MOST_WORDS = 2000
SYSTEM_PATH = "/usr/bin:/bin:/usr/sbin:/sbin"


class Unaudited:
    """Adds to a footprint."""

    def __init__(self, footprint: Footprint, files: HostFiles, unit_folder: str) -> None:
        self._footprint = footprint
        self._files = files
        self._unit_folder = unit_folder

    def add_all(self) -> None:
        footprint = self._footprint
        texts = [*footprint.shell_texts, *self._script_texts()]
        words: set[Mention] = set()
        for text, folder, search_path in texts:
            code = _COMMENT.sub("", text.replace(UNIT, self._unit_folder))
            footprint.scripts.update(absolute(folder, path) for path in _SOURCED.findall(code))
            distinct = list(dict.fromkeys(_WORD.findall(code)))
            words.update(Mention(word, folder, search_path) for word in distinct[:MOST_WORDS])
        self._add_named_programs(words | footprint.launched)
        self._add_cleared()
        for program, library_path in footprint.unaudited:
            variables = {"PATH": SYSTEM_PATH, "LD_LIBRARY_PATH": self._placed(library_path)}
            listed = self._files.output(["ldd", self._placed(program)], variables)
            footprint.libraries.update(_LINKED.findall(listed.replace(self._unit_folder, UNIT)))

    def _script_texts(self) -> Iterable[Mention]:
        scripts = self._footprint.shell_scripts
        heads = self._heads([script.text for script in scripts])
        for script in scripts:
            yield script._replace(text=heads.get(script.text, b"").decode(errors="replace"))

    def _add_named_programs(self, words: set[Mention]) -> None:
        """A program that was named and not seen counts if it could have run unseen."""
        footprint = self._footprint
        found = self._programs(words)
        unseen = {word: program for word, program in found.items() if program not in footprint.programs}
        heads = self._heads(set(unseen.values()))
        stamps = self._files.stamps([self._placed(program) for program in heads])
        for word, program in unseen.items():
            head = heads[program]
            stamp = stamps.get(self._placed(program))
            # Only the loader of a 64-bit program takes the auditor, and only with no change of user.
            takes_auditor = head.startswith(_ELF_64) and _LOADER.search(head) and stamp and not stamp.sets_id
            is_hidden = head.startswith(b"\x7fELF") and not takes_auditor
            if is_hidden or word in footprint.launched or not footprint.was_traced:
                self._add_program(word, program, head, "")

    def _add_cleared(self) -> None:
        footprint = self._footprint
        programs = self._programs({command.name for command in footprint.cleared})
        heads = self._heads(set(programs.values()))
        for name, library_path in footprint.cleared:
            program = programs.get(name, "")
            head = heads.get(program, b"")
            if program:
                self._add_program(name, program, head, library_path)
            if runs_others(program) or not head.startswith(b"\x7fELF"):
                footprint.cut_off.add(name.text)

    def _add_program(self, name: Mention, program: str, head: bytes, library_path: str) -> None:
        footprint = self._footprint
        footprint.programs.add(program)
        footprint.passed_over.update(earlier_on_path(program, name.folder, name.search_path))
        if _LOADER.search(head):
            footprint.unaudited.add((program, library_path))

    def _programs(self, words: set[Mention]) -> dict[Mention, str]:
        """What each would start, for those that name a program."""
        places = {word: places_on_path(*word) for word in words}
        stamps = self._files.stamps({self._placed(path) for paths in places.values() for path in paths})
        runnable = {path for path, stamp in stamps.items() if stamp.is_file and stamp.is_executable}
        found = {}
        for word, paths in places.items():
            if program := next((path for path in paths if self._placed(path) in runnable), None):
                found[word] = program
        return found

    def _heads(self, paths: Collection[str]) -> dict[str, bytes]:
        heads = self._files.heads([self._placed(path) for path in paths])
        return {path: heads.get(self._placed(path), b"") for path in paths}

    def _placed(self, path: str) -> str:
        return path.replace(UNIT, self._unit_folder)
