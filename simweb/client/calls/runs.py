"""Submit calls as a run, and collect what they returned or raised."""

import base64
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from runs.core.yaml_tree import dump
from simweb.client.calls import packing
from simweb.client.calls.task_keys import checked
from simweb.client.downloads import fetch_outputs
from simweb.client.errors import Invalid, NotFound, Refused, RunFailed, SimwebError, TimedOut
from simweb.client.interface import RunClient
from simweb.client.records import Document, Run, Unit, task_path
from simweb.client.snapshot.selection import Selection
from simweb.client.snapshot.tree import scan
from simweb.client.snapshot.upload import upload
from simweb.client.submission import Sources, draft
from workers.protocol import pickled_calls

TASK = "call"
# Arguments up to this size go in the workflow, so that an executor's calls of one function share a snapshot.
INLINE_BYTES = 2048


class RemoteTraceback(Exception):
    """The cause of an exception that was raised on a host."""


class Caller:
    """Unpickles only the results of runs that it has submitted itself."""

    def __init__(
        self,
        client: RunClient,
        *,
        name: str | None = None,
        group: str | None = None,
        project: str | None = None,
        priority: int | None = None,
        sources: Sources = None,
        **task_keys: Any,
    ) -> None:
        self.client = client
        self.name = name
        self._draft = draft({}, sources)
        fields = {"group": group, "project": project, "priority": priority}
        self._fields = {key: value for key, value in fields.items() if value is not None}
        self._task_keys = checked(task_keys)
        self._submitted: set[int] = set()
        self._snapshots: dict[str, str] = {}  # by a hash of what they were packed from

    def map(
        self,
        function: Callable[..., Any],
        points: Iterable[Any],
        chunksize: int,
        timeout: float | None,
        return_exceptions: bool = False,
    ) -> list[Any]:
        if chunksize < 1:
            raise Invalid("chunksize must be at least 1.")
        calls = [packing.as_call(function, point) for point in points]
        if not calls:
            return []
        units = [calls[start : start + chunksize] for start in range(0, len(calls), chunksize)]
        sweep = packing.sweep_of(function, units)
        goes_on = return_exceptions or "tolerate" in self._task_keys
        keys = {"sweep": sweep, "on_failure": "continue" if goes_on else "stop"}
        run = self._submit(function, units, {}, keys, keep_going=return_exceptions)
        try:
            run = self.client.wait(run, timeout)
        except (KeyboardInterrupt, TimedOut):
            with suppress(SimwebError):  # nobody could collect its results any more
                self.client.cancel(run)
            raise
        if return_exceptions:
            return self._outcomes(run, [len(calls) for calls in units])
        return self.results(run)

    def call(self, function: Callable[..., Any], call: packing.Call) -> Run:
        return self._submit(function, [[call]], packing.params_of(function, call), {})

    def results(self, run: Run) -> list[Any]:
        """What an ended run's calls returned, in order; or raises what the first to fail raised."""
        if run["id"] not in self._submitted:
            raise Refused(f"Run {run['id']} was submitted by someone else, so its results are not unpickled.")
        task = run["tasks"][0]
        # With `tolerate`, a run succeeds though some of its results are missing.
        if run["state"] != "succeeded" or task["counts"].get("succeeded") != task["total"]:
            raise self._failure(run)
        if not task["swept"]:
            return pickle.loads(self.client.read_output(run, TASK, "results.pickle"))
        by_unit = self._returned(run)
        return [result for index in range(task["total"] or 0) for result in by_unit[index]]

    def _returned(self, run: Run) -> dict[int, list[Any]]:
        """By the index of each unit of a sweep that succeeded."""
        by_unit = {}
        with fetch_outputs(self.client.transport, f"{task_path(run, TASK)}outputs/") as archive:
            for member in archive:
                index, _, path = member.name.partition("/")
                if path == "results.pickle" and (file := archive.extractfile(member)):
                    by_unit[int(index)] = pickle.load(file)
        return by_unit

    def _outcomes(self, run: Run, sizes: list[int]) -> list[Any]:
        """Each call's result or exception. `sizes` is how many calls each unit had."""
        by_unit = self._returned(run)
        if len(by_unit) < len(sizes):
            for unit in self.client.units(run, TASK):
                if unit["index"] not in by_unit:
                    by_unit[unit["index"]] = self._outcomes_of_failed(run, unit, sizes[unit["index"]])
        if len(by_unit) < len(sizes):  # it ended before its units were made
            raise self._failure(run)
        return [outcome for index in range(len(sizes)) for outcome in by_unit[index]]

    def _outcomes_of_failed(self, run: Run, unit: Unit, size: int) -> list[Any]:
        index = unit["index"]
        if unit["attempts"] and (pickled := self._output(run, index, "outcomes.pickle")):
            return [
                _raised(run, index, content, traceback) if traceback else pickle.loads(content)
                for content, traceback in pickle.loads(pickled)
            ]
        if unit["attempts"] and (error := self._error_of(run, index)):
            return [error] * size
        last = unit["attempts"][-1] if unit["attempts"] else {}
        ending = f"{last.get('outcome') or unit['state']} ({run['url']}). {last.get('message') or ''}"
        return [_run_failed(run, f"Unit {index} of run {run['id']} ended as {ending}")] * size

    @cached_property
    def _code(self) -> Document:
        return self._draft.upload(self.client.transport, self.client.progress)

    def _submit(
        self,
        function: Callable[..., Any],
        units: Sequence[Sequence[packing.Call]],
        params: Document,
        keys: Document,
        keep_going: bool = False,
    ) -> Run:
        sent = packing.pickled(function, "The function, or something that it uses,")
        arguments = [packing.pickled(calls, "An argument") for calls in units]
        own_python = [sys.executable, f"python3.{sys.version_info.minor}"]
        plan = {
            "pythons": [] if "environment" in self._task_keys else own_python,
            "paths": self._import_paths(),
            "modules": packing.shared_modules(sent, arguments),
            "single": all(len(calls) == 1 for calls in units),
            "keep_going": keep_going,
        }
        is_map = "sweep" in keys
        scope = pickled_calls.WITHIN_RUN if is_map else pickled_calls.WITHIN_GROUP
        task = {"id": TASK, "run": [*pickled_calls.COMMAND, scope], **keys, **self._task_keys}
        env = task.get("env", {})
        pickles = [sent.content]
        if not is_map and len(arguments[0].content) <= INLINE_BYTES and isinstance(env, Mapping):
            task["env"] = {**env, pickled_calls.ARGUMENTS: base64.b64encode(arguments[0].content).decode()}
        else:
            pickles += [unit.content for unit in arguments]
        snapshot = self._snapshot(pickles, plan)
        name = self.name or getattr(function, "__name__", type(function).__name__).strip("<>")
        body = (
            self._code | self._fields | {"workflow": dump({"name": name, "params": params, "tasks": [task]})}
        )
        body["sources"] = [*self._code["sources"], {"name": pickled_calls.SOURCE, "snapshot": snapshot}]
        run = self.client.create("runs/", body)
        self._submitted.add(run["id"])
        return run

    def _snapshot(self, pickles: list[bytes], plan: Document) -> str:
        digest = hashlib.sha256(str(plan).encode())
        for content in pickles:
            digest.update(content)
        key = digest.hexdigest()
        if key not in self._snapshots:
            with tempfile.TemporaryDirectory(prefix="simweb-calls-") as scratch:
                folder = Path(scratch)
                packing.pack(folder, pickles, plan)
                paths = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
                self._snapshots[key] = upload(self.client.transport, scan(Selection(folder, paths=paths)))
        return self._snapshots[key]

    def _import_paths(self) -> list[str]:
        """The folders of the first source that this process imports from, as a unit would name them."""
        root = next(iter(self._draft.roots.values()), None)
        if root is None:
            return []
        folders = [Path(path).resolve() for path in sys.path if "-packages" not in path]
        start = root / self._draft.directory
        return [*(os.path.relpath(folder, start) for folder in folders if folder.is_relative_to(root)), "."]

    def _failure(self, run: Run) -> BaseException:
        for unit in self.client.units(run, TASK, state="failed", limit=1):
            if error := self._error_of(run, unit["index"]):
                return error
        causes = [
            f"{failure['outcome']}: {failure['message']}\n{failure['log_tail']}".strip()
            for failure in self.client.why(run)["failures"][:1]
        ]
        if run["tasks"][0]["counts"].get("stopped") and not causes:
            return _run_failed(run, f"Run {run['id']} ({run['url']}): {run['tasks'][0]['message']}")
        return _run_failed(run, f"Run {run['id']} ended as {run['state']} ({run['url']}). {''.join(causes)}")

    def _error_of(self, run: Run, unit: int) -> BaseException | None:
        if refusal := self._output(run, unit, "refusal.txt"):
            return Refused(refusal.decode())
        if traceback := self._output(run, unit, "traceback.txt").decode():
            return _raised(run, unit, self._output(run, unit, "error.pickle"), traceback)
        return None

    def _output(self, run: Run, unit: int, path: str) -> bytes:
        try:
            return self.client.read_output(run, TASK, path, unit)
        except NotFound:
            return b""


def _raised(run: Run, unit: int, pickled: bytes, traceback: str) -> BaseException:
    error = _rebuilt(pickled, traceback, run)
    error.__cause__ = RemoteTraceback(f"in unit {unit} of {run['url']}\n\n{traceback}")
    return error


def _rebuilt(pickled: bytes, traceback: str, run: Run) -> BaseException:
    # Many exceptions can't be unpickled, for one because their __init__ takes other arguments.
    with suppress(Exception):
        if isinstance(error := pickle.loads(pickled), Exception):
            return error
    return _run_failed(run, traceback.strip().splitlines()[-1])


def _run_failed(run: Run, message: str) -> RunFailed:
    error = RunFailed(message.strip())
    error.run = dict(run)
    return error
