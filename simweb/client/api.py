"""`simweb.Client`. What only some calls need is imported by those calls, to keep start-up short."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import quote

from simweb.client import credentials
from simweb.client.errors import Invalid, NotFound, Refused, RunFailed, TimedOut
from simweb.client.progress import Bar
from simweb.client.records import (
    FINAL,
    BisectionOrId,
    Document,
    Run,
    RunOrId,
    Unit,
    bisection_path,
    run_id,
    task_path,
    units_ended,
)
from simweb.client.transport import Transport, read_json, whole
from workers.protocol.quantities import format_time
from workers.protocol.secrets import name_problem, value_problem

if TYPE_CHECKING:
    from simweb.client.calls.executor import Executor
    from simweb.client.open_file import OpenFile
    from simweb.client.submission import Folder, Sources, Workflow
    from workers.protocol.files import Entry

T = TypeVar("T")
Params = Mapping[str, object] | None

# A server that is this late with the answer to a wait has hung, or the connection is dead.
LATE_SECONDS = 30
PENDING_PAUSE_SECONDS = 0.5
LONGEST_PAUSE_SECONDS = 5


class Client:
    """A simweb server, as one identity. It can be shared among threads.

    Without arguments it uses SIMWEB_URL and SIMWEB_TOKEN, else what `simweb login` saved, else the
    local server. While the server can't be reached, a call keeps trying for `patience` seconds.
    `progress` turns the progress bars on or off; by default they show in terminals and notebooks.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        patience: float = 60,
        progress: bool | None = None,
    ) -> None:
        self.transport = Transport(*credentials.find(url, token), patience)
        self.url = self.transport.url
        self.progress = progress

    def __repr__(self) -> str:
        return f"simweb.Client({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.transport.close()

    def submit(
        self,
        workflow: Workflow,
        params: Params = None,
        *,
        sources: Sources = None,
        group: str | None = None,
        project: str | None = None,
        priority: int | None = None,
        reserve: str | None = None,
        cache: bool | None = None,
        seed: int | str | None = None,
        reuse: RunOrId | None = None,
        from_task: str | Sequence[str] | None = None,
    ) -> Run:
        """Submit a workflow's file, text or mapping, with a snapshot of its code.

        The code is the git working tree, or else the folder, that holds the file; without a file, the
        current one. `sources` is another folder, or more folders by name, or `{}` for no code at all.
        With `reuse`, units that succeeded in that run are taken from it, up to `from_task`.
        """
        fields = _given(
            group=group, project=project, priority=priority, reserve=reserve, cache=cache, seed=seed
        )
        fields |= _given(reuse=reuse, from_task=from_task)
        return self.create("runs/", self.prepare(workflow, params, sources) | fields)

    def validate(self, workflow: Workflow, params: Params = None, *, sources: Sources = None) -> Document:
        """Raises Invalid with every problem that the workflow has."""
        return self.transport.send("POST", "validate/", self.prepare(workflow, params, sources))

    def estimate(
        self, workflow: Workflow, params: Params = None, *, sources: Sources = None, **fields: Any
    ) -> Document:
        """Where each task would go, with what and for how long. Takes what `submit` takes."""
        return self.transport.send(
            "POST", "estimate/", self.prepare(workflow, params, sources) | _given(**fields)
        )

    def open(self, file: Folder, *, sources: Sources = None) -> OpenFile:
        """Lend a workflow's file to the editor in your browser. Visit its `url` while its `serve` runs."""
        from simweb.client.open_file import OpenFile

        return OpenFile(self.transport, file, sources)

    def prepare(self, workflow: Workflow, params: Params = None, sources: Sources = None) -> Document:
        """Upload the snapshots, and give the body that would submit them."""
        from simweb.client.submission import draft, texts

        return draft(workflow, sources).upload(self.transport, self.progress) | {"params": texts(params)}

    def create(self, path: str, body: Document) -> Run:
        """Post a body that makes a run. However often the request is repeated, there is one run."""
        return self.transport.send("POST", path, body, headers=_once())

    def status(self, run: RunOrId) -> Run:
        return self.transport.get(f"runs/{run_id(run)}/")

    def runs(self, *, limit: int | None = 100, **filters: object) -> list[Run]:
        """Newest first. Filters: state, group, project, owner, agent, tag, starred, search and bisection."""
        return list(self.transport.pages("runs/", limit, **filters))

    def wait(self, run: RunOrId, timeout: float | None = None, *, check: bool = False) -> Run:
        """The run, once it has ended. With `check`, one that didn't succeed raises RunFailed.

        Of a loop, it follows the rounds and gives the last.
        It outlasts any outage of a server that has answered before.
        """
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with Bar(self.progress) as bar:
            while True:
                left = max(deadline - time.monotonic(), 0)
                now = self._await(run, round(min(left, 0.5 if bar.shown else 30), 3), patience=left)
                run = now  # a name may move to another run meanwhile
                _draw(bar, now)
                if now["state"] in FINAL or time.monotonic() >= deadline:
                    break
        error: TimedOut | RunFailed
        if now["state"] not in FINAL:
            error = TimedOut(f"Run {now['id']} is still {now['state']}, and the time to wait is up.")
        elif check and now["state"] != "succeeded":
            error = RunFailed(f"Run {now['id']} ended as {now['state']}. {now['message']} See {now['url']}")
        else:
            return now
        error.run = dict(now)
        raise error

    def _await(self, run: RunOrId, seconds: float, patience: float) -> Run:
        path = f"runs/{run_id(run)}/wait/?timeout={seconds}"
        late = seconds + LATE_SECONDS
        return self.transport.request("GET", path, read_json, patience=patience, reply_seconds=late)

    def why(self, run: RunOrId) -> Document:
        """What each task waits for, host by host, and the failures grouped by cause."""
        return self.transport.get(f"runs/{run_id(run)}/why/")

    def rounds(self, run: RunOrId) -> Document:
        """The loop that the run is a round of: its `state`, and `rounds` with the `results` of each."""
        return self.transport.get(f"runs/{run_id(run)}/rounds/")

    def workflow(self, run: RunOrId) -> Document:
        return self.transport.get(f"runs/{run_id(run)}/workflow/")

    def log(
        self, run: RunOrId, task: str, unit: int = 0, *, attempt: int | None = None, offset: int = 0
    ) -> bytes:
        """A unit's log so far, byte for byte. A negative offset counts from its end."""
        from simweb.client.logs import Log

        return b"".join(Log(self.transport, run, task, unit).read(offset, attempt))

    def follow(self, run: RunOrId, task: str, unit: int = 0, *, attempt: int | None = None) -> Iterator[str]:
        """A unit's log as text, piece by piece as it is written, until the unit ends."""
        import codecs

        from simweb.client.logs import Log

        return codecs.iterdecode(Log(self.transport, run, task, unit).follow(attempt), "utf-8", "replace")

    def units(
        self, run: RunOrId, task: str, *, state: str | None = None, limit: int | None = None
    ) -> list[Unit]:
        return list(self.transport.pages(f"{task_path(run, task)}units/", limit, state=state))

    def units_frame(self, run: RunOrId, task: str) -> Any:
        """A pandas DataFrame with a row for each unit, and columns `params.NAME` and `summary.KEY`."""
        from simweb.client import frames

        return frames.frame(*frames.unit_records(self.units(run, task)), index="index")

    def group_frame(self, group: str, task: str | None = None) -> Any:
        """As `units_frame`, for all the units of a group or of one of its tasks, with `run` and `task`."""
        from simweb.client import frames

        runs = self.runs(group=group, limit=None) if group else []
        if not runs:
            raise NotFound(f'No run is in the group "{group}".')
        places = [(run["id"], own["id"]) for run in reversed(runs) for own in run["tasks"]]
        chosen = [(run, name) for run, name in places if task in (None, name)]
        if not chosen:
            names = ", ".join(dict.fromkeys(name for _, name in places))
            raise NotFound(f'No run of the group "{group}" has a task "{task}"; they have {names}.')
        units = {(run, name): self.units(run, name) for run, name in chosen}
        return frames.frame(*frames.group_records(units), index="run").reset_index()

    def curves(self, run: RunOrId, task: str, unit: int = 0) -> list[Document]:
        """The values behind a unit's `results`, each with `name`, `x` and `y`. Long ones are thinned."""
        return self.transport.get(f"{task_path(run, task)}units/{unit}/curves/")["curves"]

    def points(self, run: RunOrId, task: str) -> list[Document]:
        """Each point, with `n`, `mean`, `sd` and a 95% interval (`low`, `high`) for each result."""
        return self.transport.get(f"{task_path(run, task)}points/")["results"]

    def points_frame(self, run: RunOrId, task: str) -> Any:
        """The same as a pandas DataFrame, with a row for each point and result."""
        from simweb.client import frames

        return frames.frame(*frames.point_records(self.points(run, task)), index="key").reset_index()

    def outputs(self, run: RunOrId, task: str, unit: int = 0) -> list[Document]:
        return list(self.transport.pages(f"{task_path(run, task)}units/{unit}/outputs/"))

    def read_output(self, run: RunOrId, task: str, path: str, unit: int = 0) -> bytes:
        from simweb.client.downloads import read_file

        name = quote(os.fsencode(path))
        return read_file(self.transport, f"{task_path(run, task)}units/{unit}/outputs/{name}")

    def arrays(
        self, run: RunOrId, task: str, path: str, array: str | None = None, unit: int = 0, **options: object
    ) -> Document:
        """An output's `arrays` and, for `array`, a `view` of it. See `GET units/I/arrays/`."""
        return self.transport.get(
            f"{task_path(run, task)}units/{unit}/arrays/", path=path, array=array, **options
        )

    def download(
        self, run: RunOrId, task: str, to: str | os.PathLike[str], unit: int | None = None
    ) -> list[Path]:
        """Write one unit's outputs, or the whole task's, into a folder. Gives the files written.

        If any is missing or damaged, the others are written, and then `Damaged` names it.
        Those that stayed on a host under `keep: host` are left out; `outputs` marks them with `kept_on`.
        """
        from simweb.client.downloads import save_outputs

        folder = Path(to).expanduser()
        folder.mkdir(parents=True, exist_ok=True)
        return save_outputs(self.transport, f"{task_path(run, task)}outputs/", folder, unit)

    def compare(self, runs: Iterable[RunOrId] = (), **options: object) -> Document:
        """`columns`, and `rows` with a record for each run. Options are those of `GET compare/`.

        With `outputs=True`, it waits until every file has been compared.
        """
        chosen = [run_id(run) for run in runs] or None
        comparison = self.transport.get("compare/", runs=chosen, **options)
        with Bar(self.progress) as bar:
            total = comparison.get("pending", 0)
            while options.get("outputs") and comparison.get("pending"):
                bar.show("Comparing outputs", max(total - comparison["pending"], 0), total, "")
                time.sleep(PENDING_PAUSE_SECONDS)
                comparison = self.transport.get("compare/", runs=chosen, **options)
        return comparison

    def compare_frame(self, runs: Iterable[RunOrId] = (), **options: object) -> Any:
        from simweb.client import frames

        comparison = self.compare(runs, **options)
        return frames.frame(comparison["columns"], comparison["rows"], index="run")

    def compare_units(self, runs: Iterable[RunOrId] = (), **options: object) -> Document:
        """Two runs' units paired by point, with each value and output. See `GET compare/units/`."""
        return self.transport.get("compare/units/", runs=[run_id(run) for run in runs] or None, **options)

    def diff(self, a: RunOrId, b: RunOrId, *, source: str | None = None, binary: bool = True) -> Document:
        """What changed from one run to the other: `patch`, `files`, `workflow` and `environment`."""
        return self.transport.get("diff/", runs=[run_id(a), run_id(b)], source=source, binary=binary)

    def bisect(self, a: RunOrId, b: RunOrId, keys: str | Iterable[str] = (), **options: object) -> Document:
        """Start the search for the changes from one run to the other that moved a result.

        Options: rtol, atol, noise, max_trials, repeat_unrestartable, priority and dry_run.
        """
        followed = [keys] if isinstance(keys, str) else list(keys)
        body = {"runs": [run_id(a), run_id(b)], "keys": followed} | _given(**options)
        return self.transport.send("POST", "bisections/", body, headers=_once())

    def bisection(self, bisection: BisectionOrId) -> Document:
        return self.transport.get(bisection_path(bisection))

    def bisections(self, run: RunOrId | None = None, *, limit: int | None = 100) -> list[Document]:
        """Newest first: all, or those of one run."""
        return list(self.transport.pages("bisections/", limit, run=None if run is None else run_id(run)))

    def wait_for_bisection(self, bisection: BisectionOrId, timeout: float | None = None) -> Document:
        """The bisection, once it has ended. Like `wait`, it outlasts an outage of the server."""
        started = time.monotonic()
        deadline = started + (math.inf if timeout is None else timeout)
        with Bar(self.progress) as bar:
            while True:
                left = max(deadline - time.monotonic(), 0)
                now = self.transport.request("GET", bisection_path(bisection), read_json, patience=left)
                if now["state"] in FINAL:
                    return now
                if not left:
                    raise TimedOut(f"Bisection {now['id']} is still {now['state']}. {now['message']}")
                done = sum(step["outcome"] is not None for step in now["steps"])
                total = max(now["expected_trials"], done + 1)
                bar.show(f"Bisection {now['id']}", done, total, now["message"])
                pause = 0.1 + (time.monotonic() - started) / 100
                time.sleep(min(pause, LONGEST_PAUSE_SECONDS, left))

    def cancel_bisection(self, bisection: BisectionOrId) -> Document:
        return self.transport.send("POST", f"{bisection_path(bisection)}cancel/")

    def cause_patch(self, bisection: BisectionOrId) -> bytes:
        """Its causes as one patch. `git apply -R` takes them out of the second run's tree."""
        return self.transport.request("GET", f"{bisection_path(bisection)}patch/", whole)

    def run_without_cause(self, bisection: BisectionOrId) -> Run:
        """The whole of its second run again, with the causes taken out."""
        return self.create(f"{bisection_path(bisection)}rerun/", {})

    def checkout(self, run: RunOrId, to: str | os.PathLike[str], *, source: str | None = None) -> list[Entry]:
        """Write the run's sources into a new or empty folder. Several get a subfolder each."""
        from simweb.client.checkout import checkout

        return checkout(self.transport, self.status(run), Path(to).expanduser(), source)

    def replay(
        self, run: RunOrId, task: str, to: str | os.PathLike[str], unit: int | None = None
    ) -> Document:
        """Write one unit into a new or empty folder, whose `script` then runs it with no server.

        By default it is the first unit that failed, or else unit 0. `notes` say what couldn't be brought.
        """
        from simweb.client.replay.folder import replay

        if unit is None:
            failed = self.units(run, task, state="failed", limit=1)
            unit = failed[0]["index"] if failed else 0
        return replay(self.transport, run, task, unit, Path(to).expanduser())

    def reproduce(
        self,
        run: RunOrId,
        *,
        timeout: float | None = None,
        submitted: Callable[[Any], object] | None = None,
        **options: object,
    ) -> Document:
        """Run it again with no cache, and give `compare_units` with `reproduced`, `verdict` and `check`.

        Options: rtol, atol, ignore, differences, and the limit on units listed. `submitted` gets the new run.
        """
        # This comes first so that bad options are refused before any work is spent.
        if (state := self.compare([run], **options)["states"][0]) not in FINAL:
            raise Refused(f"Run {run_id(run)} is still {state}, so there is nothing to reproduce yet.")
        is_round = self.status(run).get("round") is not None
        again = self.rerun(run, cache=False, once=is_round or None)
        if submitted:
            submitted(again)
        self.wait(again, timeout)
        runs = [again["rerun_of"] or run, again]
        comparison = self.compare(runs, check=True, outputs=True, **options)
        check = comparison["check"]
        conclusion = {
            "reproduced": check["result"] == "passed",
            "verdict": comparison["verdict"],
            "check": check,
        }
        return self.compare_units(runs, **options) | conclusion

    def export(
        self, run: RunOrId, to: str | os.PathLike[str], *, license: str | None = None, cwl: bool = False
    ) -> Document:
        """Write the run to a zip, as a Workflow Run RO-Crate.

        With `cwl`, write its workflow and sources into a new or empty folder instead, as CWL 1.2.
        """
        if cwl:
            from simweb.client.cwl.export import export as export_cwl

            if license:
                raise Invalid("A licence is recorded only in a crate. Put a LICENSE file beside the CWL.")
            return export_cwl(self, self.status(run), Path(to).expanduser())
        from simweb.client.crate import export

        return export(self, self.status(run), Path(to).expanduser(), license)

    def cancel(self, run: RunOrId) -> Run:
        return self.transport.send("POST", f"runs/{run_id(run)}/cancel/")

    def cancel_unit(self, run: RunOrId, task: str, unit: int = 0) -> Unit:
        """Stop one unit. It keeps its outputs, and its task goes on without it."""
        return self.transport.send("POST", f"{task_path(run, task)}units/{unit}/cancel/")

    def retry(self, run: RunOrId) -> Run:
        """Run again what did not succeed, in the same run."""
        return self.transport.send("POST", f"runs/{run_id(run)}/retry/", repeatable=False)

    def rerun(
        self, run: RunOrId, params: Params = None, *, workflow: Workflow | None = None, **fields: Any
    ) -> Run:
        """A new run from the same snapshots. Takes what `submit` takes, but for sources and reserve.

        A round's rerun is a new loop from that round on, or with `once=True` that round alone.
        """
        from simweb.client.submission import read_workflow, texts

        text = None if workflow is None else read_workflow(workflow).text
        return self.create(
            f"runs/{run_id(run)}/rerun/", _given(params=texts(params), workflow=text, **fields)
        )

    def edit(self, run: RunOrId, **fields: object) -> Run:
        """Change any of note, tags, starred, alias, group and priority."""
        return self.transport.send("PATCH", f"runs/{run_id(run)}/", fields)

    def delete(self, run: RunOrId) -> None:
        self.transport.request("DELETE", f"runs/{run_id(run)}/", whole, repeatable=False)

    def me(self) -> Document:
        return self.transport.get("me/")

    def secrets(self) -> list[Document]:
        """Your secrets, or an agent's person's, without their values."""
        return list(self.transport.pages("secrets/"))

    def set_secret(self, name: str, value: str) -> Document:
        """Units of your tasks that name it under `secrets` get it as a variable. Nothing gives it back."""
        if problem := name_problem(name) or value_problem(value):
            raise Invalid(problem)  # here, since a value given as the name would go into an address
        return self.transport.send("PUT", f"secrets/{name}/", {"value": value})

    def delete_secret(self, name: str) -> None:
        if problem := name_problem(name):
            raise Invalid(problem)
        self.transport.request("DELETE", f"secrets/{name}/", whole, repeatable=False)

    def hosts(self) -> list[Document]:
        return list(self.transport.pages("hosts/"))

    def licences(self) -> list[Document]:
        """The licence pools, and who holds their seats."""
        return list(self.transport.pages("licences/"))

    def queue(self, *, limit: int | None = 100) -> list[Document]:
        return list(self.transport.pages("queue/", limit))

    def events(self, run: RunOrId | None = None, *, limit: int | None = 100) -> list[Document]:
        """Newest first."""
        return list(self.transport.pages("events/", limit, run=None if run is None else run_id(run)))

    def map(
        self,
        function: Callable[..., T],
        points: Iterable[Any],
        *,
        chunksize: int = 1,
        timeout: float | None = None,
        return_exceptions: bool = False,
        **options: Any,
    ) -> Sequence[T]:
        """Call the function on each point, as one run, and give the results in order.

        A point that is a mapping of the function's arguments is passed as keywords. The first exception
        is raised here, with its remote traceback. With `return_exceptions`, every call is made, and one
        that failed gives its exception in place of a result. Options are those of `executor`.
        """
        from simweb.client.calls.runs import Caller

        return Caller(self, **options).map(function, points, chunksize, timeout, return_exceptions)

    def executor(self, **options: Any) -> Executor:
        """A `concurrent.futures.Executor` whose calls are runs of one group.

        Options: name, group, project, priority and sources, and a task's keys, such as resources or data.
        """
        from simweb.client.calls.executor import Executor

        return Executor(self, **options)


def _once() -> dict[str, str]:
    return {"Idempotency-Key": os.urandom(16).hex()}


def _given(**fields: Any) -> Document:
    if fields.get("reuse") is not None:
        fields["reuse"] = run_id(fields["reuse"])
    return {name: value for name, value in fields.items() if value is not None}


def _draw(bar: Bar, run: Run) -> None:
    if not bar.shown:
        return
    done = sum(map(units_ended, run["tasks"]))
    total = sum(task["total"] or 1 for task in run["tasks"])
    note = f"{done}/{total} {run['state']}"
    if run.get("loop"):
        note += f" in round {run['round']}"
    if left := run["eta_seconds"]:
        note += f", about {format_time(left)} left"
    waits = [reason for task in run["tasks"] for reason in task["waiting_for"]]
    if waits and run["state"] == "queued":
        note += f": {waits[0]}"
    if run["state"] in FINAL:
        done = total
    bar.show(f"Run {run['id']}", done, total, note)
