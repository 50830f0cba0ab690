"""A run as a Workflow Run RO-Crate: one zip of its workflow, code, results and provenance."""

from __future__ import annotations

import hashlib
import io
import json
import mimetypes
import os
import stat
import time
import zipfile
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote

from runs.core.summaries import leaves
from simweb.client import checkout
from simweb.client.downloads import download, fetch_outputs
from simweb.client.errors import NotFound, Refused
from simweb.client.interface import RunClient
from simweb.client.records import FINAL, Document, Run, Task, Unit, task_path
from workers.protocol import RELEASE
from workers.protocol.file_times import folders_of
from workers.protocol.files import is_inside

CONTEXT = [
    "https://w3id.org/ro/crate/1.1/context",
    {"sha256": "https://w3id.org/ro/terms/workflow-run#sha256"},
]
WORKFLOW_CRATE = "https://w3id.org/workflowhub/workflow-ro-crate/1.0"
PROFILES = {
    "https://w3id.org/ro/wfrun/process/0.5": "Process Run Crate",
    "https://w3id.org/ro/wfrun/workflow/0.5": "Workflow Run Crate",
    WORKFLOW_CRATE: "Workflow RO-Crate",
}
WORKFLOW = "workflow.yaml"


def export(client: RunClient, run: Run, target: Path, licence: str | None) -> Document:
    """The file appears only once it is whole."""
    if run["state"] not in FINAL:
        raise Refused(
            f"Run {run['id']} is still {run['state']}. Export it once it has ended: simweb wait {run['id']}"
        )
    if target.is_dir() or not target.parent.is_dir():
        raise Refused(f"{target} can't be written: name a file, such as crate.zip, in a folder that exists.")
    draft = target.with_name(f".{target.name[:100]}.{os.urandom(4).hex()}")
    try:
        with zipfile.ZipFile(draft, "x", zipfile.ZIP_DEFLATED) as archive:
            crate = _Crate(client, run, archive, target.parent)
            crate.fill(licence)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
    return {
        "run": run["id"],
        "file": str(target),
        "files": len(archive.filelist),
        "kept_on_hosts": crate.kept,
    }


def _link(entity: Document | str) -> Document:
    return {"@id": entity if isinstance(entity, str) else entity["@id"]}


def _spelled(path: str) -> str:
    """A zip and JSON-LD can hold only Unicode names."""
    return path.encode(errors="backslashreplace").decode()


def _zip_time(nanoseconds: int) -> tuple[int, int, int, int, int, int]:
    """A zip holds only the years from 1980 to 2107."""
    moment = time.localtime(nanoseconds // 10**9)[:6]
    return min(max(moment, (1980, 1, 1, 0, 0, 0)), (2107, 12, 31, 0, 0, 0))


class _Crate:
    def __init__(self, client: RunClient, run: Run, archive: zipfile.ZipFile, near: Path) -> None:
        self.client = client
        self.run = run
        self.archive = archive
        self.near = near
        self.graph: list[Document] = []
        self.files: list[Document] = []
        self.times: dict[str, int] = {}  # of the sources' files, which `make` goes by
        self.actions: list[Document] = []  # of the earlier runs that made some of its units
        self.kept: list[str] = []  # the tasks whose outputs the server doesn't have

    def fill(self, licence: str | None) -> None:
        run = self.run
        written = self.client.workflow(self.run)
        self.kept = [task["id"] for task in written["resolved"]["tasks"] if task["work"]["keep"] == "host"]
        workflow = self._text(WORKFLOW, written["text"])
        inputs = [
            self._value(f"params.{name}", text, workflow, "input") for name, text in run["params"].items()
        ]
        inputs += self._sources(run, "")
        before = self._rounds_before()
        if before:
            inputs += self._previous_outputs(before[-1], written["resolved"]["tasks"])
        earlier = self._earlier_runs(before)
        units = {task["id"]: self._units(task) for task in run["tasks"]}
        results = [
            entity for task in run["tasks"] for entity in self._results(task, units[task["id"]], workflow)
        ]
        record = {"run": run, "resolved": written["resolved"], "units": units, "earlier": earlier}
        if before:
            record["rounds_before"] = before
        self._text("provenance.json", json.dumps(record, indent=1))
        readme = self._text("README.md", _readme(run, self.kept, earlier))
        readme |= {"about": _link("./"), "encodingFormat": "text/markdown"}
        language = self._add("#simweb", "ComputerLanguage", name="simweb", version=RELEASE)
        workflow |= {
            "@type": ["File", "SoftwareSourceCode", "ComputationalWorkflow"],
            "name": run["name"],
            "encodingFormat": "application/yaml",
            "programmingLanguage": _link(language),
        }
        self._root(self._action(inputs, results), licence)

    def _add(self, identifier: str, kind: str, **properties: Any) -> Document:
        given = {name: value for name, value in properties.items() if value not in (None, [])}
        self.graph.append({"@id": identifier, "@type": kind, **given})
        return self.graph[-1]

    def _store(self, path: str, mode: int) -> IO[bytes]:
        member = zipfile.ZipInfo(_spelled(path), _zip_time(self.times.get(path, time.time_ns())))
        member.external_attr = mode << 16
        member.compress_type = zipfile.ZIP_DEFLATED
        return self.archive.open(member, "w", force_zip64=True)

    def _file(self, path: str, content: IO[bytes], executable: bool = False) -> Document:
        digest = hashlib.sha256()
        size = 0
        with self._store(path, stat.S_IFREG | (0o755 if executable else 0o644)) as member:
            while block := content.read(1 << 20):
                digest.update(block)
                size += member.write(block)
        kind = mimetypes.guess_type(path)[0] or "application/octet-stream"
        facts = {"name": _spelled(path), "encodingFormat": kind, "contentSize": str(size)}
        self.files.append(self._add(quote(_spelled(path)), "File", **facts, sha256=digest.hexdigest()))
        return self.files[-1]

    def _text(self, path: str, text: str) -> Document:
        return self._file(path, io.BytesIO(text.encode(errors="backslashreplace")))

    def _symlink(self, path: str, target: str) -> None:
        with self._store(path, stat.S_IFLNK | 0o777) as member:
            member.write(os.fsencode(target))

    def _value(self, name: str, value: Any, workflow: Document, role: str) -> Document:
        kind = {bool: "Boolean", int: "Integer", float: "Float"}.get(type(value), "Text")
        name = _spelled(name)
        formal = self._add(f"#{role}/{quote(name)}", "FormalParameter", name=name, additionalType=kind)
        workflow.setdefault(role, []).append(_link(formal))
        text = _spelled(value) if isinstance(value, str) else json.dumps(value)
        return self._add(
            f"#value/{quote(name)}", "PropertyValue", name=name, value=text, exampleOfWork=_link(formal)
        )

    def _rounds_before(self) -> list[Run]:
        if not self.run.get("round"):
            return []
        rounds = self.client.transport.get(f"runs/{self.run['id']}/rounds/")["rounds"]
        return [self.client.status(one["run"]) for one in rounds if one["round"] < self.run["round"]]

    def _previous_outputs(self, before: Run, specs: list[Document]) -> Iterator[Document]:
        """What this round was given as `previous.TASK`."""
        read = {given["task"] for spec in specs for given in spec["previous"].values()}
        for name in sorted(read):
            yield from self._outputs(before, name, f"previous/{name}/")

    def _earlier_runs(self, rounds: list[Run]) -> list[Run]:
        """Add the code and workflow of each run that made a unit which this one took, or stands on."""
        found: dict[int, Run] = {}
        wanted = [maker for run in (self.run, *rounds) for maker in _makers(run)]
        # The rounds of one loop share their code, so the last of each earlier loop stands for it.
        wanted += {run["loop"]: run["id"] for run in rounds if run["loop"] != self.run["loop"]}.values()
        while wanted:
            number = wanted.pop()
            if number in found:
                continue
            try:
                run = self.client.status(number)
            except NotFound:
                continue  # the cache took the unit, so nothing kept its maker; the README says so
            found[number] = run
            wanted += _makers(run)
            self._earlier_run(run)
        return [found[number] for number in sorted(found)]

    def _earlier_run(self, run: Run) -> None:
        folder = f"earlier/{run['id']}/"
        workflow = self._text(folder + WORKFLOW, self.client.workflow(run)["text"])
        workflow |= {"@type": ["File", "SoftwareSourceCode"], "encodingFormat": "application/yaml"}
        action = self._add(
            f"#run-{run['id']}",
            "CreateAction",
            name=f"Run {run['id']} of {run['name']}",
            description=f"It computed units on which run {self.run['id']} builds.",
            instrument=_link(workflow),
            object=list(map(_link, self._sources(run, folder))),
            endTime=run["ended_at"] and _moment(datetime.fromisoformat(run["ended_at"])),
        )
        self.actions.append(action)

    def _sources(self, run: Run, prefix: str) -> Iterator[Document]:
        server = self.client.transport
        for source in run["sources"]:
            folder = f"{prefix}sources/{source['name']}/"
            entries = checkout.source_files(server, run, source["name"])
            times = checkout.source_times(server, source, entries, self.near)
            self.times |= {folder + path: modified for path, modified in times.items()}
            self.archive.mkdir(folder)
            paths = [entry["path"] for entry in entries]
            for empty in sorted(times.keys() - folders_of(paths) - set(paths)):
                self.archive.mkdir(_spelled(folder + empty))
            parts = [
                _link(self._file(folder + entry["path"], content, entry.get("executable", False)))
                for entry, content in checkout.contents(server, entries, self.near)
            ]
            for entry in entries:
                if "link" in entry:
                    self._symlink(folder + entry["path"], entry["link"])
            facts = {"name": source["name"], "description": _described(source), "version": source["commit"]}
            self.files.append(self._add(quote(folder), "Dataset", **facts, hasPart=parts))
            yield self.files[-1]

    def _units(self, task: Task) -> list[Unit]:
        """Each with its attempts' environments, which only a unit's own route gives."""
        path = task_path(self.run, task["id"])
        return [
            self.client.transport.get(f"{path}units/{unit['index']}/") if unit["attempts"] else unit
            for unit in self.client.units(self.run, task["id"])
        ]

    def _results(self, task: Task, units: list[Unit], workflow: Document) -> Iterator[Document]:
        name = task["id"]
        for key, value in leaves(task["summary"], f"{name}."):
            yield self._value(key, value, workflow, "output")
        yield from self._outputs(self.run, name, f"outputs/{name}/")
        for unit in units:
            if any(attempt["log_size"] for attempt in unit["attempts"]):
                self._log(name, unit["index"])

    def _outputs(self, run: Run, task: str, folder: str) -> Iterator[Document]:
        with fetch_outputs(self.client.transport, f"{task_path(run, task)}outputs/", self.near) as outputs:
            for member in (member for member in outputs if is_inside(member.name)):
                path = folder + member.name
                if member.issym():
                    self._symlink(path, member.linkname)
                elif member.isfile() and (content := outputs.extractfile(member)):
                    yield self._file(path, content, bool(member.mode & 0o100))

    def _log(self, task: str, index: int) -> None:
        with download(
            self.client.transport, f"{task_path(self.run, task)}units/{index}/log/", self.near
        ) as log:
            self._file(f"logs/{task}/{index}.log", log)["encodingFormat"] = "text/plain"

    def _remarks(self) -> Iterator[str]:
        """A run can succeed without all of its work, which its status alone would hide."""
        if self.run["agent"]:
            yield f"Submitted through the agent {self.run['agent']}."
        for task in self.run["tasks"]:
            if task["state"] == "skipped":
                yield f"Task {task['id']} was skipped: {task['message']}."
            elif task["counts"].get("stopped"):
                yield f"Task {task['id']}: {task['message']}."

    def _action(self, inputs: list[Document], results: list[Document]) -> Document:
        run = self.run
        succeeded = self.run["state"] == "succeeded"
        return self._add(
            f"#run-{run['id']}",
            "CreateAction",
            name=f"Run {run['id']} of {run['name']}",
            description=" ".join(self._remarks()) or None,
            instrument=_link(WORKFLOW),
            agent=_link(self._add(f"#person/{quote(run['owner'])}", "Person", name=run["owner"])),
            object=list(map(_link, inputs)),
            result=list(map(_link, results)),
            startTime=run["started_at"] and _moment(datetime.fromisoformat(run["started_at"])),
            endTime=run["ended_at"] and _moment(datetime.fromisoformat(run["ended_at"])),
            actionStatus=f"http://schema.org/{'Completed' if succeeded else 'Failed'}ActionStatus",
            error=None if succeeded else run["message"] or run["state"],
        )

    def _root(self, action: Document, licence: str | None) -> None:
        profiles = [
            self._add(uri, "CreativeWork", name=name, version=uri[-3:]) for uri, name in PROFILES.items()
        ]
        named = licence or "No licence is given; ask the authors."
        self._add(
            "./",
            "Dataset",
            name=action["name"],
            description=self.run["note"]
            or f"The workflow, code, results and provenance of {action['name']}.",
            datePublished=_moment(datetime.now(UTC)),
            license=_link(self._add(named, "CreativeWork", name=named)) if "://" in named else named,
            keywords=", ".join(self.run["tags"]) or None,
            author=action["agent"],
            conformsTo=list(map(_link, profiles)),
            mainEntity=_link(WORKFLOW),
            mentions=list(map(_link, [action, *self.actions])),
            hasPart=list(map(_link, self.files)),
        )
        versions = [_link("https://w3id.org/ro/crate/1.1"), _link(WORKFLOW_CRATE)]
        self._add("ro-crate-metadata.json", "CreativeWork", about=_link("./"), conformsTo=versions)
        with self._store("ro-crate-metadata.json", stat.S_IFREG | 0o644) as member:
            member.write(json.dumps({"@context": CONTEXT, "@graph": self.graph[::-1]}, indent=1).encode())


def _moment(when: datetime) -> str:
    return when.isoformat(timespec="milliseconds")


def _described(source: Document) -> str:
    if not source["commit"]:
        return f"The snapshot {source['snapshot']}."
    return f"Commit {source['commit']}; files changed since: {len(source['changed_files'])}."


def _makers(run: Run) -> list[int]:
    """The cache alone proves that the run's own code would give the same, so it needs no other."""
    if all(link["kind"] == "round" for link in run.get("built_on", [])):
        return []
    return [reuse["run"] for task in run["tasks"] for reuse in task["reused_from"]]


def _readme(run: Run, kept: list[str], earlier: list[Run]) -> str:
    lines = [
        f"# Run {run['id']} of {run['name']}\n",
        f"Submitted by {run['owner']} at {run['submitted_at']}. Its state: {run['state']}.\n",
        f"- `{WORKFLOW}`: the workflow as submitted.",
        "- `sources/`: the code exactly as it ran.",
        "- `outputs/`: each task's files. A sweep has a folder for each unit, and `units.csv`.",
        "- `logs/`: each unit's log.",
        "- `provenance.json`: parameters, summaries, hosts, environments and costs, unit by unit.",
    ]
    if run.get("round"):
        lines.append(
            f"- `previous/`: this is round {run['round']} of a loop, and these are the outputs that it read "
            "from the round before. `provenance.json` has the results of all earlier rounds."
        )
    if earlier:
        lines.append(
            "- `earlier/`: the workflow and code of earlier runs. A unit that was reused was made by "
            "that run's code and parameters, and not by `sources/`."
        )
    if gone := sorted(set(_makers(run)) - {other["id"] for other in earlier}):
        lines.append(
            f"\nThe code of these runs is missing, as they were deleted: {', '.join(map(str, gone))}."
        )
    for task in run["tasks"]:
        for reuse in task.get("reused_from", []):
            units = f"{reuse['units']:,} of {task['total']:,}"
            lines.append(f"\nUnits of {task['id']} that were reused from run {reuse['run']}: {units}.")
    if kept:
        lines.append(f"\nThe outputs of these tasks stayed on their hosts: {', '.join(kept)}.")
    return "\n".join(lines) + "\n"
