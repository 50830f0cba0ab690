"""Sees to what a unit's Pythons import from outside its snapshot: its copy if there is one, or else a record.

Hosts put this file on a unit's PYTHONPATH as `sitecustomize.py`, so every Python runs it as it starts, after
reading the .pth files. It has to parse on any of them, which is why its types are in comments.

`pip install -e` points at a working tree, which may have been edited since the run was submitted.
SIMWEB_WORKING_TREES is JSON. "folders" maps each working tree, as submitted, to the unit's copy of it.
"projects" maps each project's name to its folder in a copy, as a host may have installed another clone.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any  # noqa: F401

_TRACE = os.environ.get("SIMWEB_TRACE", "")


def _is_within(path, folder):
    # type: (str, str) -> bool
    return (path + "/").startswith(folder.rstrip("/") + "/")


def _names_in(folder):
    # type: (str) -> list[str]
    try:
        return os.listdir(folder)
    except OSError:
        return []


class Copies:
    """Which folder of the unit's stands for each working tree."""

    def __init__(self, of_tree):
        # type: (dict[str, str]) -> None
        # The deepest first, as one tree may lie in another.
        self._pairs = sorted(of_tree.items(), reverse=True)

    def counterpart(self, path):
        # type: (str) -> str
        """Where a working tree's file would be in the copy. Empty for any other file."""
        real = os.path.realpath(path)
        # A working tree may hold a virtual environment, or the worker's own folder.
        if "-packages/" in real + "/" or any(_is_within(real, copy) for _, copy in self._pairs):
            return ""
        for tree, copy in self._pairs:
            if _is_within(real, tree):
                return copy + real[len(tree) :]
        return ""

    def instead_of(self, path):
        # type: (str) -> str
        copy = self.counterpart(path)
        # setuptools names a module without its suffix.
        if copy and (os.path.exists(copy) or os.path.exists(copy + ".py")):
            return copy
        return path

    def originals(self, path):
        # type: (str) -> list[str]
        return [tree + path[len(copy) :] for tree, copy in self._pairs if _is_within(path, copy)]


class Finder:
    """For the installs that have an import hook or a tree of links: it corrects what others find."""

    def __init__(self, copies, import_folders):
        # type: (Copies, list[str]) -> None
        # Now, as an import from within `find_spec` would come back to it.
        from importlib.machinery import PathFinder
        from importlib.util import spec_from_file_location

        self._path_finder = PathFinder
        self._spec_from_file = spec_from_file_location
        self._copies = copies
        self._import_folders = import_folders  # those in the copy that took a working tree's place

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> Any
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if not hasattr(finder, "find_spec"):
                return None  # Python asks them all again, each in its own way
            spec = finder.find_spec(name, path, target)
            if spec:
                return self._corrected(spec)
        return self._left_out(name, list(path or self._import_folders))

    def find_distributions(self, *context):
        # type: (Any) -> Any
        """`setup.py develop` leaves a project's metadata only in its tree, where git ignores it."""
        wanted = context[0].name if context else None
        metadata = sys.modules.get("importlib.metadata")
        if not wanted or not metadata or any(metadata.MetadataPathFinder.find_distributions(*context)):
            return []
        trees = [tree for folder in self._import_folders for tree in self._copies.originals(folder)]
        in_trees = metadata.DistributionFinder.Context(name=wanted, path=trees)
        return metadata.MetadataPathFinder.find_distributions(in_trees)

    def _corrected(self, spec):
        # type: (Any) -> Any
        if not spec.has_location or self._is_installed(spec.origin):
            return spec
        copy = self._copies.instead_of(spec.origin)
        if copy == spec.origin:
            if self._copies.counterpart(spec.origin):
                _announce_left_out(spec)
            return spec
        corrected = self._spec_from_file(spec.name, copy)  # type: Any
        if spec.submodule_search_locations is not None:
            # Beside its sources, a package may have a folder of compiled modules.
            others = [self._copies.instead_of(folder) for folder in spec.submodule_search_locations]
            own = os.path.dirname(copy)
            corrected.submodule_search_locations = [own] + [folder for folder in others if folder != own]
        return corrected

    def _is_installed(self, origin):
        # type: (str) -> bool
        """Most modules are, and resolving each one's path would slow every import."""
        is_library = "-packages/" in origin or _is_within(origin, os.path.dirname(os.__file__))
        return is_library and not os.path.islink(origin)

    def _left_out(self, name, folders):
        # type: (str, list[str]) -> Any
        """What git ignores, such as an extension built in place, is only in the working tree."""
        originals = [original for folder in folders for original in self._copies.originals(folder)]
        spec = self._path_finder.find_spec(name, originals)
        if not spec or not spec.has_location:
            return None
        _announce_left_out(spec)
        return spec


class AddedFolders:
    """Finds nothing, but records what is imported from the folders that code adds to `sys.path`.

    The folders that Python started with, and its script's, are for `recording/python_survey.py`.
    """

    def __init__(self):
        # type: () -> None
        # `importlib.machinery` has the same, but is slow to import.
        self._path_finder = sys.modules["_frozen_importlib_external"].PathFinder
        self._unit_folder = os.path.realpath(os.path.dirname(os.environ["SIMWEB_OUT"]))
        self._at_start = [os.path.abspath(folder) for folder in sys.path]
        self._is_added = dict.fromkeys(self._at_start, False)
        self._packages = set()  # type: set[str]

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> None
        if path is None:
            self._watch(name)
        elif name.partition(".")[0] in self._packages:
            _record_module(self._path_finder.find_spec(name, path))

    def _watch(self, name):
        # type: (str) -> None
        added = self._added_folders()
        if not added:
            return
        for folder in added:
            _record(b"t", os.path.join(folder, name + ".py"), os.path.join(folder, name, "__init__.py"))
        spec = self._path_finder.find_spec(name)
        places = spec and (spec.submodule_search_locations or [spec.origin or ""])
        if any(os.path.dirname(os.path.abspath(place)) in added for place in places or ()):
            self._packages.add(name)
            _record_module(spec)

    def _added_folders(self):
        # type: () -> list[str]
        try:
            folders = [os.path.abspath(folder) for folder in sys.path if isinstance(folder, str)]
            for folder in set(folders).difference(self._is_added):
                self._is_added[folder] = not self._is_known(os.path.realpath(folder))
        except (OSError, ValueError):  # such as when the working folder is gone
            return []
        return [folder for folder in folders if self._is_added[folder]]

    def _is_known(self, folder):
        # type: (str) -> bool
        script = (getattr(sys, "argv", None) or [""])[0]
        if os.path.isfile(script) and folder == os.path.dirname(os.path.realpath(script)):
            return True
        # A package may add a folder of its own, with the libraries that it bundles.
        installed = [os.path.realpath(site) for site in self._at_start if site.endswith("-packages")]
        return _is_within(folder, self._unit_folder) or any(_is_within(folder, site) for site in installed)


class Subprocesses:
    """Finds nothing, but once `subprocess` is wanted, has it record what it starts without the auditor.

    That is what `env={"OMP_NUM_THREADS": "4"}` does. An audit hook would see it too, but slows all of Python.
    """

    def __init__(self):
        # type: () -> None
        self._is_watching = False

    def find_spec(self, name, path=None, target=None):
        # type: (str, Any, Any) -> None
        if name != "subprocess" or self._is_watching:
            return
        self._is_watching = True
        import _posixsubprocess

        self._fork_exec = _posixsubprocess.fork_exec
        vars(_posixsubprocess)["fork_exec"] = self.fork_exec
        if hasattr(os, "posix_spawn"):
            self._posix_spawn = os.posix_spawn
            vars(os)["posix_spawn"] = self.posix_spawn

    def fork_exec(self, *arguments):
        # type: (Any) -> int
        pid = self._fork_exec(*arguments)
        candidates, _, _, folder, variables = arguments[1:6]
        if variables is not None:
            _record_start(candidates, folder, variables)
        return pid

    def posix_spawn(self, path, argv, env, **options):
        # type: (Any, Any, Any, Any) -> int
        pid = self._posix_spawn(path, argv, env, **options)
        if env is not None:
            variables = [os.fsencode(name) + b"=" + os.fsencode(text) for name, text in env.items()]
            _record_start([os.fsencode(path)], None, variables)
        return pid


def _record_start(candidates, folder, variables):
    # type: (list[bytes], Any, list[bytes]) -> None
    """`candidates` are the paths at which the program was looked for."""
    if any(variable.startswith(b"LD_AUDIT=") for variable in variables):
        return
    try:
        folder = os.path.abspath(os.fsencode(folder or "."))
    except OSError:
        return
    paths = [os.path.join(folder, path) for path in candidates]
    program = next((path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)), b"")
    # `ctypes` starts ldconfig so, only to look for a library.
    if program and not program.endswith(b"/ldconfig"):
        search = [b"v" + variable for variable in variables if variable.startswith(b"LD_LIBRARY_PATH=")]
        passed_over = [b"t" + path for path in paths[: paths.index(program)]]
        _write_block([b"c" + folder] + search + passed_over + [b"e" + program])  # noqa: RUF005


def _announce_left_out(spec):
    # type: (Any) -> None
    words = ["[simweb:", spec.name, "is not in the snapshot, so it is imported from", spec.origin + "]\n"]
    if sys.stderr:
        sys.stderr.write(" ".join(words))
    _record_module(spec)


def _record_module(spec):
    # type: (Any) -> None
    """As a library, so that it is hashed and counts for the cache."""
    if spec and spec.has_location:
        _record(b"l", os.path.abspath(getattr(spec.loader, "archive", spec.origin)))


def _record(kind, *paths):
    # type: (bytes, str) -> None
    _write_block([kind + os.fsencode(path) for path in paths])


def _write_block(fields):
    # type: (list[bytes]) -> None
    """In the words of `recording/trace.py`."""
    try:
        trace = os.open(_TRACE, os.O_WRONLY | os.O_APPEND)
    except OSError:  # recording is off, or this is another machine
        return
    try:
        os.write(trace, b"\0".join(fields) + b"\0.\0")
    except OSError:
        pass
    finally:
        os.close(trace)


def _installed_clones(projects):
    # type: (dict[str, str]) -> dict[str, str]
    """The folders from which these projects are installed as editable, each with the project's copy."""
    import json
    from urllib.parse import unquote, urlsplit

    clones = {}
    for folder in sys.path:
        for item in _names_in(folder):
            stem, suffix = os.path.splitext(item)
            if suffix == ".dist-info":
                stem = stem.partition("-")[0]
            copy = projects.get(stem.lower().replace("-", "_").replace(".", "_"))
            if not copy or suffix not in (".dist-info", ".egg-link"):
                continue
            try:
                if suffix == ".egg-link":
                    with open(os.path.join(folder, item)) as file:
                        clone = os.path.join(*file.read().splitlines())
                else:
                    with open(os.path.join(folder, item, "direct_url.json")) as file:
                        origin = json.load(file)
                    clone = origin["dir_info"]["editable"] and unquote(urlsplit(origin["url"]).path)
            except (OSError, ValueError, KeyError, TypeError):
                continue  # it is installed in the ordinary way
            if clone:
                clones[os.path.realpath(clone)] = copy
    return clones


def _redirect_search_path(copies):
    # type: (Copies) -> list[str]
    """Gives the folders that it put in."""
    replaced = []
    for position, folder in enumerate(sys.path[:]):
        copy = copies.instead_of(folder)
        if copy == folder:
            continue
        sys.path[position] = copy
        replaced.append(copy)
    return replaced


def _redirect_setuptools(copies):
    # type: (Copies) -> None
    """Its hook finds nothing to correct once a package has been moved or deleted in the working tree."""
    for name, module in list(sys.modules.items()):
        if name.startswith("__editable___"):
            mapping = getattr(module, "MAPPING", {})
            for package, path in mapping.items():
                mapping[package] = copies.instead_of(path)
            for folders in getattr(module, "NAMESPACES", {}).values():
                folders[:] = map(copies.instead_of, folders)


def redirect():
    # type: () -> None
    import json

    told = json.loads(os.environ["SIMWEB_WORKING_TREES"])
    clones = _installed_clones(told["projects"])
    of_tree = {os.path.realpath(tree): copy for tree, copy in told["folders"].items()}
    of_tree.update(clones)
    copies = Copies({tree: os.path.realpath(copy) for tree, copy in of_tree.items()})
    replaced = _redirect_search_path(copies)
    _redirect_setuptools(copies)
    if clones or replaced:
        sys.meta_path.insert(0, Finder(copies, replaced))


def _run_the_hidden_sitecustomize():
    # type: () -> None
    """This file stands in front of any that the environment has of its own."""
    here = os.path.dirname(__file__)
    sys.path[:] = [folder for folder in sys.path if folder != here]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if "sitecustomize" not in str(error):
            raise


if __name__ == "sitecustomize":
    try:
        _run_the_hidden_sitecustomize()
    finally:
        if "SIMWEB_WORKING_TREES" in os.environ and sys.version_info[0] > 2:
            redirect()
        if _TRACE and "SIMWEB_OUT" in os.environ and "_frozen_importlib_external" in sys.modules:
            sys.meta_path[:0] = [AddedFolders(), Subprocesses()]
