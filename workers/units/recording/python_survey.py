"""Prints what the Python that runs this can import. Any Python from 3.6 runs it, with or without simweb.

    python -c SOURCE UNIT_FOLDER FIRST_FOLDER

A package that came from an index, and is as it was installed, is known by its version. Any other is also
hashed. What is imported from the unit's own folder is the snapshot's, and is left out.
"""

import base64
import csv
import hashlib
import importlib.util
import json
import os
import re
import site
import sys
from typing import Any

METADATA = re.compile(r"(.+?)-([^-]+)(-py.*)?\.(dist|egg)-info$")
CODE = (".py", ".so")
# The system's package manager installs here, with no list of hashes. Its packages are known by version.
SYSTEM_FOLDERS = ("/usr/lib/", "/usr/lib64/", "/usr/share/")
MOST_ENTRIES = 20000  # of one package
HASHED_BYTES = 16 * 1024**2  # a larger file is known by its size and time


class TooLarge(Exception):
    pass


class Survey:
    def __init__(self, unit_folder: str) -> None:
        self.unit_folder = os.path.realpath(unit_folder) + "/"
        self.packages: Any = {}
        self.contents: Any = {}  # a hash by name, or None where there was too much to read
        self.own: Any = []  # the names that are imported from the unit's folder
        self.changed_at: Any = {}  # when the newest file of each of those was written
        self.watch = [getattr(site, "USER_SITE", None) or sys.executable, sys.executable, *sys.path]
        self._pinned: Any = set()  # top-level paths that some package's RECORD lists

    def add_installed(self, folder: str) -> None:
        if self._is_the_units(folder) and not self._is_the_units(sys.prefix):
            return
        for entry in listing(folder):
            found = METADATA.match(entry)
            name = found and re.sub(r"[-_.]+", "-", found.group(1)).lower()
            if found and name and name not in self.packages:
                self.packages[name] = found.group(2)
                self._add_distribution(name, folder, os.path.join(folder, entry))

    def _add_distribution(self, name: str, folder: str, metadata: str) -> None:
        record = os.path.join(metadata, "RECORD")
        if not os.path.isfile(record) or self._is_the_units(folder):
            return
        with open(record, encoding="utf-8", errors="replace", newline="") as file:
            rows = [row for row in csv.reader(file) if len(row) == 3 and is_imported(row[0])]
        self._pinned.update(os.path.join(folder, top) for top in {row[0].split("/")[0] for row in rows})
        origin = os.path.join(metadata, "direct_url.json")
        is_local = os.path.exists(origin)
        if is_local and is_editable(origin):
            return  # these files only lead to its code, which `add_modules` finds
        installed_at = os.stat(record).st_mtime
        edited = [row[0] for row in rows if is_edited(folder + "/" + row[0], row[1], row[2], installed_at)]
        if is_local or edited:
            hashes = {path: recorded for path, recorded, _ in rows}
            hashes.update((path, self._read(name, os.path.join(folder, path))) for path in edited)
            self.contents[name] = digest_of(hashes)

    def add_modules(self, folders: Any) -> None:
        """Those that no RECORD lists: of PYTHONPATH, editable installs, and what was copied into place."""
        names = set(editable_names())
        for folder in folders:
            for entry in listing(folder):
                path = os.path.join(folder, entry)
                if path not in self._pinned and (entry.endswith(CODE) or os.path.isdir(path)):
                    names.add(entry.split(".")[0])
        for name in sorted(names):
            if name.isidentifier() and not name.startswith("__"):
                self._add_module(name)

    def _add_module(self, name: str) -> None:
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return
        if not spec:
            return
        places = list(spec.submodule_search_locations or [spec.origin or ""])
        in_unit = [os.path.isabs(place) and self._is_the_units(place) for place in places]
        # A namespace package, which has no file of its own, may be only partly the unit's.
        if all(in_unit) or (spec.has_location and any(in_unit)):
            self.own.append(name)
        hashes = {}
        try:
            for place in filter(self._is_unpinned, places):
                for path in self._files(place):
                    hashes[os.path.relpath(path, os.path.dirname(place))] = self._read(name, path)
        except TooLarge:
            self.contents[name] = None
            return
        if hashes:
            self.contents[name] = digest_of(hashes)

    def _is_unpinned(self, place: str) -> bool:
        if not os.path.isabs(place) or place in self._pinned or self._is_the_units(place):
            return False
        return not place.startswith(SYSTEM_FOLDERS) and not is_standard_library(os.path.dirname(place))

    def _is_the_units(self, path: str) -> bool:
        return (os.path.realpath(path) + "/").startswith(self.unit_folder)

    def _files(self, place: str) -> Any:
        """All of a package's files. In a folder with no __init__.py, which may hold anything, only code."""
        if os.path.isfile(place):
            return [place]
        is_package = os.path.exists(place + "/__init__.py")
        found: Any = []
        count = 0
        for folder, folders, names in os.walk(place, followlinks=True):
            folders[:] = [name for name in folders if name != "__pycache__" and not name.startswith(".")]
            if not is_package:
                folders[:] = filter(str.isidentifier, folders)
                names = [name for name in names if name.endswith(CODE)]
                if not names and os.path.dirname(os.path.dirname(folder)) == place:
                    folders.clear()  # three levels with no code make a folder of data
            count += len(folders) + len(names)
            if count > MOST_ENTRIES:
                raise TooLarge
            paths = [os.path.join(folder, name) for name in names if not name.startswith(".")]
            if paths:
                self.watch.append(folder)
            found += filter(os.path.isfile, paths)
        return found

    def _read(self, name: str, path: str) -> str:
        self.watch.append(path)
        try:
            info = os.stat(path)
            self.changed_at[name] = max(self.changed_at.get(name, 0), info.st_ctime)
            if info.st_size > HASHED_BYTES:
                return f"{info.st_size} {info.st_mtime_ns}"
            return hash_of(path)
        except OSError:
            return "missing"


def listing(folder: str) -> Any:
    try:
        return sorted(os.listdir(folder))
    except OSError:
        return []


def is_standard_library(folder: str) -> bool:
    standard = os.path.dirname(os.__file__)
    return folder == standard or os.path.basename(folder) == "lib-dynload"


def is_imported(path: str) -> bool:
    """Not a package's metadata, bytecode or commands, which hold the paths of one installation."""
    return not (path.startswith("../") or path.endswith(".pyc") or ".dist-info/" in path)


def is_editable(origin: str) -> bool:
    with open(origin, encoding="utf-8", errors="replace") as file:
        return bool(re.search(r'"editable":\s*true', file.read()))


def is_edited(path: str, recorded_hash: str, recorded_size: str, installed_at: float) -> bool:
    """An installer writes RECORD last. So only a newer file, or one of another size, has to be read."""
    try:
        info = os.stat(path)
        if not recorded_hash or (info.st_mtime <= installed_at and str(info.st_size) == recorded_size):
            return False
        return hash_of(path) != recorded_hash
    except OSError:
        return True


def editable_names() -> Any:
    """Of the editable installs that are found by an import hook, and not through a folder on the path."""
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable__"):  # setuptools
            yield from (package.split(".")[0] for package in getattr(module, "MAPPING", ()))
    for finder in sys.meta_path:
        for table in (
            "_redirections",
            "known_source_files",
            "_top_level_modules",
        ):  # hatch, scikit-build, meson
            yield from (package.split(".")[0] for package in getattr(finder, table, ()))


def hash_of(path: str) -> str:
    """As RECORD writes it."""
    with open(path, "rb") as file:
        digest = hashlib.sha256(file.read()).digest()
    return "sha256=" + base64.urlsafe_b64encode(digest).decode().rstrip("=")


def digest_of(hashes: Any) -> str:
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()


def main(unit_folder: str, first_folder: str) -> None:
    sys.path = [path for path in sys.path if path]
    survey = Survey(unit_folder)
    sys.path.insert(0, first_folder)
    folders = [folder for folder in sys.path if not is_standard_library(folder)]
    for folder in folders:
        survey.add_installed(folder)
    survey.add_modules(folders)
    answer = {
        "version": sys.version.split()[0],
        "packages": survey.packages,
        "contents": survey.contents,
        "own": survey.own,
        "changed_at": survey.changed_at,
        "watch": survey.watch,
    }
    print("\nsimweb-survey:" + json.dumps(answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
