"""Turns a unit's footprint into facts, and checks whether what a cached result depended on still holds."""

import copy
import math
import posixpath
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from workers.protocol.dependencies import Dependencies, PythonDependency
from workers.protocol.reports import Described
from workers.units.probing import Facts, conda_packages, fingerprint_of
from workers.units.recording.host_files import UNIT, HostFiles, Stamps, is_in_unit
from workers.units.recording.pythons import Pythons
from workers.units.recording.trace import Footprint, Python
from workers.units.recording.unaudited import SYSTEM_PATH, Unaudited

# Each ends the sentence "Not checked: ...".
IN_IMAGE = "what ran inside the image, which is known by its digest alone"
NOT_TRACED = "programs that no script names, and libraries loaded at run time"
PARTLY_TRACED = "libraries that {} loaded at run time"
CUT_OFF = "what {} ran, as recording couldn't follow it"
WORKER_FAILED = "programs, libraries and packages, for a fault that the worker's log tells of"
TRACE_IS_CUT = "some programs, as their record is cut short"

_NOT_FILES = ("/proc/", "/sys/", "/dev/fd/", "/dev/std")
_CONDA_FOLDER = re.compile(r"/(?:bin|lib|libexec)/")
_CONDA_HISTORY = "conda-meta/history"  # every install and removal adds to it
_LOADER_CACHE = "/etc/ld.so.cache"


class _LoaderCache(NamedTuple):
    stamps: Stamps | None
    entries: list[tuple[str, str]]  # a library's name and its path


class Place(NamedTuple):
    """Where and for what a unit ran."""

    run: int
    folder: str
    is_cached: bool  # its result may be reused, so its dependencies are wanted


@dataclass
class Recording:
    """What a footprint came to. It holds for any unit with that footprint while `stamps` do."""

    programs: dict[str, str | None] = field(default_factory=dict)  # a hash by path, or None if unknown
    libraries: dict[str, str | None] = field(default_factory=dict)
    pythons: dict[str, Facts] = field(default_factory=dict)
    conda: dict[str, dict[str, str]] = field(default_factory=dict)  # each environment's packages
    unseen: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # those of `unseen` that keep it out of the cache
    changed_at: dict[str, float] = field(default_factory=dict)  # by a file's path or a package's name

    files: dict[str, str | None] = field(default_factory=dict)  # these three are as in `Dependencies`
    system_libraries: dict[str, list[str]] = field(default_factory=dict)
    python_dependencies: list[PythonDependency] = field(default_factory=list)

    watch: set[str] = field(default_factory=set)
    stamps: Stamps = field(default_factory=dict)
    expires_at: float = math.inf

    def since(self, started_at: float) -> "Recording":
        """For a unit that started then. What was written later may not be what it used."""
        changed = sorted(name for name, changed_at in self.changed_at.items() if changed_at > started_at)
        if not changed:
            return self
        later = copy.deepcopy(self)
        contents = [python["contents"] for python in later.pythons.values()]
        for hashes in (later.programs, later.libraries, *contents):
            hashes.update((name, None) for name in changed if name in hashes)
        later.doubts.append(f"{_some(changed)}, which changed while it ran")
        return later

    def described(self, lease: str, before: Facts, *, is_cached: bool) -> Described:
        """`before` is what was known before the unit ran."""
        found = {"pythons": self.pythons, "conda": self.conda, "unseen": [*self.doubts, *self.unseen]}
        facts = before | {"programs": self.programs, "libraries": self.libraries}
        facts |= {key: value for key, value in found.items() if value}
        fingerprint = fingerprint_of(before)
        dependencies = None
        if is_cached and not self.doubts:
            dependencies = Dependencies(
                fingerprint=fingerprint,
                variables=before.get("variables", {}),
                files=self.files,
                system_libraries=self.system_libraries,
                pythons=self.python_dependencies,
            )
        return Described(lease=lease, facts=facts, fingerprint=fingerprint, dependencies=dependencies)

    def cache_warnings(self) -> list[str]:
        return [f"Its result won't be reused, since simweb couldn't check {doubt}." for doubt in self.doubts]


class Recorder:
    """Any thread may call it, if any may call `files`."""

    def __init__(self, files: HostFiles) -> None:
        self._files = files
        self._pythons = Pythons(files)
        self._loader_cache = _LoaderCache(None, [])

    def record(self, footprint: Footprint, place: Place) -> Recording:
        footprint = copy.deepcopy(footprint)
        Unaudited(footprint, self._files, place.folder).add_all()
        recording = Recording()
        if not footprint.is_whole:
            recording.doubts.append(TRACE_IS_CUT)
        if footprint.cut_off:
            recording.doubts.append(CUT_OFF.format(_some(footprint.cut_off)))
        if not footprint.was_traced:
            recording.unseen.append(NOT_TRACED)
        elif footprint.unaudited:
            recording.unseen.append(PARTLY_TRACED.format(_some(path for path, _ in footprint.unaudited)))
        self._add_files(recording, footprint, place)
        for python in sorted(footprint.pythons):
            self._add_python(recording, python, place)
        if place.is_cached:
            recording.system_libraries = self._system_libraries(footprint.system_libraries)
        return recording

    def is_current(self, recording: Recording) -> bool:
        return self._files.stamps(recording.watch) == recording.stamps

    def holds(self, dependencies: Dependencies, before: Facts, place: Place) -> bool:
        """Whether a unit that ran now would find all that the one with these dependencies found."""
        if dependencies.fingerprint != fingerprint_of(before):
            return False
        if dependencies.variables != before.get("variables", {}):
            return False
        if self._states(self._files.stamps(dependencies.files), dependencies.files) != dependencies.files:
            return False
        if self._system_libraries(dependencies.system_libraries) != dependencies.system_libraries:
            return False
        for wanted in dependencies.pythons:
            variables = tuple(sorted(wanted.variables.items()))
            python = Python(wanted.path, tuple(wanted.options), variables, wanted.first_folder)
            survey = self._pythons.survey(python, place.run, place.folder)
            if not survey or survey.digest(wanted.own) != wanted.digest:
                return False
        return True

    def _add_files(self, recording: Recording, footprint: Footprint, place: Place) -> None:
        programs = self._outside(footprint.programs, place)
        scripts = self._outside(footprint.scripts, place)
        libraries = self._outside(footprint.libraries, place)
        passed_over = {path for path in footprint.passed_over if not is_in_unit(path)}
        histories = {
            f"{path[: folder.start()]}/{_CONDA_HISTORY}"
            for path in programs | libraries
            for folder in _CONDA_FOLDER.finditer(path)
        }
        recording.watch = programs | scripts | libraries | passed_over | histories
        stamps = recording.stamps = self._files.stamps(recording.watch)
        programs |= {path for path in scripts if path in stamps and stamps[path].is_file}
        histories &= stamps.keys()

        used = programs | libraries
        recording.files = self._states(stamps, used | passed_over | histories)
        recording.programs = {path: recording.files[path] or None for path in sorted(programs)}
        recording.libraries = {path: recording.files[path] or None for path in sorted(libraries)}
        recording.changed_at = {path: stamps[path].changed_at for path in used & stamps.keys()}
        if unread := [path for path in used if not recording.files[path]]:
            recording.doubts.append(f"{_some(unread)}, which couldn't be read afterwards")
        for history in sorted(histories):
            environment = history.removesuffix(f"/{_CONDA_HISTORY}")
            recording.conda[environment] = self._conda_packages(environment)

    def _outside(self, paths: Collection[str], place: Place) -> set[str]:
        """The unit's own files are the snapshot's, or made from it. But a link there may lead out."""
        inside = [path.replace(UNIT, place.folder) for path in paths if is_in_unit(path)]
        targets = {path.replace(place.folder, UNIT) for path in self._files.real_paths(inside).values()}
        reportable = {path.encode(errors="replace").decode() for path in (*paths, *targets)}
        return {path for path in reportable if not is_in_unit(path) and not path.startswith(_NOT_FILES)}

    def _states(self, stamps: Stamps, paths: Collection[str]) -> dict[str, str | None]:
        files = {path: stamps[path] for path in paths if path in stamps and stamps[path].is_file}
        hashes = self._files.hashes(files)
        return dict.fromkeys(sorted(paths)) | {path: hashes.get(path, "") for path in files}

    def _add_python(self, recording: Recording, python: Python, place: Place) -> None:
        survey = self._pythons.survey(python, place.run, place.folder)
        if not survey:
            recording.doubts.append(f"the packages of {python.path}, which didn't list them")
            return
        empty: Facts = {"version": survey.version, "packages": {}, "contents": {}}
        facts = recording.pythons.setdefault(python.path.replace(f"{UNIT}/work", "."), empty)
        facts["packages"] |= survey.packages
        facts["contents"] |= survey.contents
        if unread := [name for name, content in survey.contents.items() if not content]:
            recording.doubts.append(f"the Python package {_some(unread)}, which has too many files")
        recording.changed_at |= survey.changed_at
        recording.watch.update(survey.watch)
        recording.stamps |= survey.stamps
        recording.expires_at = min(recording.expires_at, survey.expires_at)
        if not is_in_unit(python.path):
            dependency = PythonDependency(
                path=python.path,
                options=list(python.options),
                variables=dict(python.variables),
                first_folder=python.first_folder,
                own=survey.own,
                digest=survey.digest(survey.own),
            )
            recording.python_dependencies.append(dependency)

    def _conda_packages(self, environment: str) -> dict[str, str]:
        listed = self._files.output(["ls", f"{environment}/conda-meta"], {"PATH": SYSTEM_PATH})
        return conda_packages(listed.splitlines())

    def _system_libraries(self, paths: Collection[str]) -> dict[str, list[str]]:
        """For each library's name, all that /etc/ld.so.cache has under it."""
        found: dict[str, list[str]] = {name: [] for name in sorted(map(posixpath.basename, paths))}
        if not found:
            return found
        stamps = self._files.stamps([_LOADER_CACHE])
        if self._loader_cache.stamps != stamps:
            listed = self._files.output(["ldconfig", "-p"], {"PATH": SYSTEM_PATH})
            self._loader_cache = _LoaderCache(
                stamps, re.findall(r"^\t(\S+) .* => (.*)$", listed, re.MULTILINE)
            )
        for name, path in self._loader_cache.entries:
            if name in found:
                found[name].append(path)
        return found


def _some(paths: Iterable[str]) -> str:
    names = sorted({posixpath.basename(path) for path in paths})
    if len(names) > 3:
        return f"{', '.join(names[:3])} and {len(names) - 3} more"
    return ", ".join(names)
