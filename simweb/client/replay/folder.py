"""Fetches one unit's files, and lays them out as its host did."""

import json
import os
import posixpath
import tempfile
import time
from pathlib import Path

from simweb.client import checkout
from simweb.client.errors import Refused
from simweb.client.records import Document, RunOrId, task_path
from simweb.client.replay import script
from simweb.client.replay.gaps import Gap, gaps_of
from simweb.client.transport import Transport
from workers.protocol.files import Entry, is_inside, tree_problems
from workers.protocol.orders import Lease
from workers.units import working_trees
from workers.units.call_request import HARNESS
from workers.units.variables import CannotRun


def replay(server: Transport, run: RunOrId, task: str, unit: int, folder: Path) -> Document:
    """The files appear only once all of them have been fetched."""
    checkout.require_empty(folder)
    reply = server.get(f"{task_path(run, task)}units/{unit}/replay/")
    order = Lease.model_validate(reply["order"])
    root = folder.resolve()
    gaps = gaps_of(order, reply["inputs"], reply["attempt"])
    root.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".simweb-", dir=root) as scratch:
        draft = _Draft(server, order, Path(scratch), root)
        try:
            draft.fetch(reply["inputs"])
            gaps += draft.fill_templates()
            draft.add_script(gaps)
        except CannotRun as error:
            raise Refused(f"Unit {unit} of {task} can't be laid out, here or on a host. {error}") from None
        for child in draft.path.iterdir():
            child.rename(root / child.name)
    checkout.set_times(root, draft.times)
    return {
        "run": order.run,
        "task": order.task,
        "unit": unit,
        "script": str(root / "run.sh"),
        "command": script.command_of(script.view_at(order, str(root))),
        "attempt": reply["attempt"],
        "has_checkpoint": bool(order.units[0].checkpoint),
        "notes": [{"kind": gap.kind, "message": gap.message} for gap in gaps],
    }


class _Draft:
    """The folder while it is written at `path`. It will end up at `root`."""

    def __init__(self, server: Transport, order: Lease, path: Path, root: Path) -> None:
        self._server = server
        self._order = order
        self.path = path
        self._root = root
        self.times: dict[str, int] = {}
        self._moving_templates: list[str] = []

    def fetch(self, inputs: dict[str, list[Entry]]) -> None:
        order = self._order
        sources: list[Entry] = []
        for name, place in script.source_places(order).items():
            entries = list(self._server.pages(f"snapshots/{order.sources[name]}/files/"))
            source = {"name": name, "times": order.times_of(name)}
            times = checkout.source_times(self._server, source, entries, self.path)
            self.times |= {f"{place}/{path}".rstrip("/"): moment for path, moment in times.items()}
            sources += _under(place, entries)
        given = _under(script.SAVED_CHECKPOINT, order.units[0].checkpoint)
        for name, entries in inputs.items():
            given += _under(f"inputs/{name}", [entry for entry in entries if "kept_on" not in entry])
        files = sources + given
        if problem := next(tree_problems(files), None):
            raise CannotRun(f"{problem}.")
        checkout.write_files(self._server, files, self.path)

        folders = self.times.keys() - {entry["path"] for entry in files}
        folders |= {script.start_folder(order), *script.source_places(order).values()}
        folders |= {f"inputs/{name}" for name in inputs}
        for folder in sorted(folders):
            self._place(folder).mkdir(exist_ok=True)
        # As on a host, inputs are newer than every source, so that what is built from them is built anew.
        after_sources = max([time.time_ns(), *self.times.values()]) + 1000
        self.times |= {entry["path"]: after_sources for entry in given}

    def fill_templates(self) -> list[Gap]:
        order = self._order
        here = script.view_at(order, str(self._root))
        elsewhere = script.view_at(order, script.ROOT)
        paths = {
            name: posixpath.normpath(f"{script.start_folder(order)}/{name}") for name in order.work.templates
        }
        # All are read first, as one may be a link to another.
        originals = {name: self._read_source(path) for name, path in paths.items()}
        gaps = []
        for name, path in paths.items():
            filled = here.fill_template(originals[name], name)
            target = self._place(path)
            mode = target.stat().st_mode
            target.unlink()
            target.write_bytes(filled)
            target.chmod(mode)
            self.times.pop(path, None)
            if filled == elsewhere.fill_template(originals[name], name):
                continue
            if b"\0" in filled:  # which bash can't rewrite
                gaps.append(
                    Gap("template", f"{name} is UTF-16 and holds this folder's path, so don't move it.")
                )
            else:
                self._moving_templates.append(path)
        return gaps

    def add_script(self, gaps: list[Gap]) -> None:
        order = self._order
        files = {
            "run.sh": os.fsencode(script.text(order, gaps, self._moving_templates)),
            "provenance.json": json.dumps(order.provenance, indent=1).encode(),
            script.FILLED_AT: os.fsencode(self._root),
            script.HARNESS: HARNESS.read_bytes(),
            f"{script.IMPORTS}/{working_trees.IMPORT_HOOK_NAME}": working_trees.IMPORT_HOOK.read_bytes(),
        }
        self._place("run.sh").touch(0o777)
        for path, content in files.items():
            self._place(path).write_bytes(content)

    def _read_source(self, path: str) -> bytes:
        file = self._place(path).resolve()
        if not file.is_relative_to(self.path / "work") or not file.is_file():
            raise CannotRun(f"The snapshot has no file {path.removeprefix('work/')!r}.")
        return file.read_bytes()

    def _place(self, path: str) -> Path:
        if not is_inside(path):
            raise CannotRun(f"{path!r} is not inside its folder.")
        return checkout.place(self.path, {"path": path})


def _under(folder: str, entries: list[Entry]) -> list[Entry]:
    return [entry | {"path": f"{folder}/{entry['path']}"} for entry in entries]
