"""Lends one file to the editor in the user's browser, through the server.

Nothing listens on this machine. It asks the server for orders, and an order names no path: it can only
save this file, or take a snapshot of its working tree.
"""

import hashlib
import os
import secrets
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from queue import SimpleQueue
from typing import Self

from runs.core.yaml_tree import MAX_BYTES
from simweb.client import text_file
from simweb.client.errors import Invalid, Refused, SimwebError, Unreachable
from simweb.client.records import Document
from simweb.client.submission import Folder, Sources, WorkflowText, draft_of
from simweb.client.transport import Transport

LOOK_SECONDS = 0.4
REPLY_SECONDS = 30


class OpenFile:
    """From `Client.open`. `url` is the editor's address, and `serve` keeps the two tied."""

    def __init__(self, server: Transport, file: Folder, sources: Sources = None) -> None:
        self._server = server
        self._sources = sources
        self._named = Path(file).expanduser().absolute()
        self.path = self._named.resolve()  # once, so that no link can lead a later save elsewhere
        if not self.path.parent.is_dir():
            raise Invalid(f"There is no folder {self.path.parent}.")
        content = text_file.read(self.path)
        self.roots = draft_of(WorkflowText("", str(self._named)), sources).roots
        # The same file has the same address each time, so a page that was left open goes on.
        name = hashlib.sha256(os.fsencode(f"{socket.gethostname()}:{self._named}")).hexdigest()[:24]
        self.url = f"{server.url}/open/{name}/"
        self._route = f"open-files/{name}/"
        self._holder = secrets.token_hex(8)
        self._state: Document = {"path": str(self._named), "text": content.text, "version": content.version}
        self._stamp: object = None  # of the file, when it was last read
        self._reported: Document | None = None
        self._answers: list[Document] = []
        self._begun: set[str] = set()
        self._to_snapshot: SimpleQueue[Document | None] = SimpleQueue()
        self._snapshots: SimpleQueue[tuple[str, Document]] = SimpleQueue()
        self._closed = threading.Event()
        try:
            self._report()
        except Refused as error:
            if error.status == HTTPStatus.CONFLICT:
                advice = "If that command was just killed, try again in ten seconds."
                raise Refused(
                    f"{file} is open already, at {self.url}\n{advice}", status=error.status
                ) from None
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def serve(self, tell: Callable[[str], object] = lambda _: None) -> None:
        """Until `close`. It outlasts the server's outages. `tell` hears what happens."""
        self._to_snapshot.put({"id": "", "text": self._state["text"]})
        threading.Thread(target=self._take_snapshots, daemon=True).start()
        is_cut_off = False
        while not self._closed.is_set():
            self._look()
            try:
                orders = self._report()
            except (Unreachable, Refused) as error:
                if isinstance(error, Refused) and error.status != HTTPStatus.TOO_MANY_REQUESTS:
                    raise
                if not is_cut_off:
                    tell(f"{error} Still trying.")
                is_cut_off = True
                orders = []
            else:
                if is_cut_off:
                    tell("The server is back.")
                is_cut_off = False
            for order in orders:
                self._begin(order, tell)
            if is_cut_off or not self._answers:
                self._closed.wait(LOOK_SECONDS)

    def close(self) -> None:
        self._closed.set()
        self._to_snapshot.put(None)
        with suppress(SimwebError):  # the server also notices the silence
            self._server.send("DELETE", self._route, patience=0, reply_seconds=2)

    def _look(self) -> None:
        while not self._snapshots.empty():
            order, found = self._snapshots.get()
            self._state |= found
            if order:
                self._answers.append({"order": order, "problem": found["snapshot_problem"]})
        stamp = None
        with suppress(OSError):
            status = self.path.stat()
            stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if stamp and stamp == self._stamp:
            return
        self._stamp = stamp
        try:
            content = text_file.read(self.path)
            self._state |= {"text": content.text, "version": content.version, "problem": ""}
        except Invalid as error:
            self._state["problem"] = str(error)

    def _report(self) -> list[Document]:
        state = dict(self._state)
        report: Document = {"holder": self._holder, "answers": self._answers}
        if state != self._reported:
            report["state"] = state
        reply = self._server.send("PUT", self._route, report, patience=0, reply_seconds=REPLY_SECONDS)
        self._answers = []
        self._reported = None if reply["lacks_state"] else state
        return [order for order in reply["orders"] if order["id"] not in self._begun]

    def _begin(self, order: Document, tell: Callable[[str], object]) -> None:
        self._begun.add(order["id"])
        if order["do"] == "snapshot":
            self._to_snapshot.put(order)
            return
        try:
            self._answers.append({"order": order["id"], "version": self._save(order)})
            tell(f"Saved {self._named.name}.")
        except Invalid as error:
            self._answers.append({"order": order["id"], "problem": str(error)})

    def _save(self, order: Document) -> str:
        if order["do"] != "save":
            raise Invalid("This `simweb open` is too old for that. Upgrade it.")
        self._stamp = None
        current = text_file.read(self.path)
        if current.version and current.text == order["text"]:
            return current.version
        if current.version != order["version"]:
            raise Invalid("The file has changed on disk since you began.")
        data = current.encoded(order["text"])
        if len(data) > MAX_BYTES:
            raise Invalid(f"The text is over a workflow's limit of {MAX_BYTES:,} bytes.")
        text_file.write(self.path, data)
        return text_file.version_of(data)

    def _take_snapshots(self) -> None:
        """In a thread, as a large tree takes longer than the server waits to hear from us."""
        while order := self._to_snapshot.get():
            try:
                # The editor's text says which ignored files to `include`.
                body = draft_of(WorkflowText(order["text"], str(self._named)), self._sources).upload(
                    self._server
                )
                found = {"sources": body["sources"], "directory": body["directory"], "snapshot_problem": ""}
            except Exception as error:  # whatever it is, the page is waiting to hear
                found = {"sources": None, "snapshot_problem": str(error) or repr(error)}
            self._snapshots.put((order["id"], found))
