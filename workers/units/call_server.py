"""Serves the calls of `map` and `executor` as forks of one import. Any Python from 3.6 runs this file.

The client's `runner.py` travels with the calls, so it may be of any release. Given `--serve FILE`, it loads
this file and calls `serve`, whose arguments therefore never change. A copy of the harness lies beside it.
"""

import contextlib
import importlib.util
import itertools
import json
import os
import sys
from collections.abc import Callable
from typing import Any


def _load_harness() -> Any:
    """By its path, since a folder on `sys.path` would be recorded, and could hide the unit's modules."""
    path = os.path.join(os.path.dirname(__file__), "harness.py")
    spec: Any = importlib.util.spec_from_file_location("simweb_harness", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


harness = _load_harness()

# With the parameters, these differ from call to call, or name a file that does.
VARYING = (
    "SIMWEB_RUN",
    "SIMWEB_INDEX",
    "SIMWEB_REPLICATE",
    "SIMWEB_UNIT_SEED",
    "SIMWEB_ATTEMPT",
    "SIMWEB_PROVENANCE",
    "SIMWEB_CHECKPOINT",
)


class Varying:
    """Includes the parameters that this call lacks, as the next may have them."""

    def __contains__(self, name: object) -> bool:
        return name in VARYING or str(name).startswith("SIMWEB_PARAM_")


def unshareable_state() -> Any:
    """What a fork would lose (threads), share (open files), or find undone (its folder and files)."""
    files = {}
    for top in (os.path.dirname(os.environ["SIMWEB_OUT"]), os.environ["TMPDIR"]):
        for folder, folders, names in os.walk(top):
            folders[:] = [name for name in folders if name != "__pycache__"]
            files[folder] = (0, 0)
            for name in names:
                info = os.lstat(folder + "/" + name)
                files[folder + "/" + name] = (info.st_mtime_ns, info.st_size)
    threads = len(os.listdir("/proc/self/task"))
    open_files = len(os.listdir("/proc/self/fd"))
    return threads, open_files, os.getcwd(), files


class CallServer(harness.WarmProcess):  # type: ignore[name-defined]
    def __init__(self) -> None:
        super().__init__(Varying())

    def serve_calls(self, import_modules: "Callable[[], object]", make_calls: "Callable[[], int]") -> None:
        with open(self._channel, "rb") as lines:
            requests = map(json.loads, lines)
            first = next(requests)
            self._enter(first)
            if not self._import_for_all(import_modules):
                return
            self._function = lambda request: sys.exit(make_calls())
            self._prepare_to_fork()
            for request in itertools.chain([first], requests):
                self._enter(request)
                self._fork(request)
        sys.exit(0)

    def _import_for_all(self, import_modules: "Callable[[], object]") -> bool:
        """Whether a fork is now as good as a new process that made these imports."""
        # A module that can't be imported fails again as the call is unpickled, and is reported there.
        with contextlib.suppress(Exception, SystemExit):
            before = unshareable_state()
            self._randomness.during(lambda: self._reads.during(import_modules))
            return not self._reads.happened and unshareable_state() == before
        return False


def serve(import_modules: "Callable[[], object]", make_calls: "Callable[[], int]") -> None:
    """Returns only if the imports can't be shared. The caller then makes the first call itself, and exits."""
    CallServer().serve_calls(import_modules, make_calls)
