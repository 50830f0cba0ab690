"""Reading logs by offset, which is what lets a reader carry on through a restart of the server."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass

from simweb.client.errors import NotFound
from simweb.client.records import FINAL, RunOrId, Task, Unit, run_id, task_path
from simweb.client.transport import Response, Transport, read_json, whole
from workers.protocol.backoff import Backoff

PAGE = 4 * 1024**2
SHORTEST_PAUSE = 0.03
LONGEST_PAUSE = 0.5


@dataclass(frozen=True)
class Page:
    data: bytes
    offset: int
    size: int
    attempt: int | None
    complete: bool

    @property
    def end(self) -> int:
        return self.offset + len(self.data)


class Log:
    def __init__(self, server: Transport, run: RunOrId, task: str, index: int) -> None:
        self._server = server
        if isinstance(run, str):  # a name may move to another run while its log is read
            run = server.get(f"runs/{run_id(run)}/")
        self._run = run_id(run)
        self._task = task
        self._path = f"{task_path(run, task)}units/{index}/"

    def page(self, offset: int, limit: int, attempt: int | None, patience: float | None = None) -> Page:
        query = {"offset": offset, "limit": limit, "attempt": attempt}
        return self._server.request("GET", f"{self._path}log/", _page, query=query, patience=patience)

    def read(self, offset: int = 0, attempt: int | None = None) -> Iterator[bytes]:
        """What is there now. A negative offset counts from the end."""
        page = self.page(offset, PAGE, attempt)
        size = page.size
        yield page.data
        while page.data and page.end < size:
            page = self.page(page.end, PAGE, page.attempt)
            yield page.data

    def follow(self, attempt: int | None = None) -> Iterator[bytes]:
        """The log as it grows, until the unit ends. Unless one is named, later attempts follow on."""
        last = -1  # the number of the last attempt that was followed
        backoff = Backoff(SHORTEST_PAUSE, LONGEST_PAUSE, factor=1.5)
        while True:
            unit = self._unit()
            ended = bool(unit and unit["state"] in FINAL)
            for number in _attempts_to_follow(unit, attempt, last):
                yield from self._follow_attempt(number)
                last = number
                backoff.reset()
            if ended and attempt is not None and last < 0:
                raise NotFound(f"That unit ended without an attempt {attempt}.")
            if ended or (attempt is not None and last >= 0):
                return
            time.sleep(backoff.next_pause())

    def _follow_attempt(self, attempt: int) -> Iterator[bytes]:
        offset = 0
        backoff = Backoff(SHORTEST_PAUSE, LONGEST_PAUSE, factor=1.5)
        while True:
            page = self.page(offset, PAGE, attempt, patience=math.inf)
            if page.data:
                yield page.data
                offset = page.end
                backoff.reset()
            if offset >= page.size or not page.data:
                if page.complete:
                    return
                time.sleep(backoff.next_pause())

    def _unit(self) -> Unit | None:
        """None while its task's sweep has yet to be expanded."""
        try:
            return self._server.request("GET", self._path, read_json, patience=math.inf)
        except NotFound:
            task = current_task(self._server, self._run, self._task)
            if task["state"] not in FINAL and (task["total"] is None or not task["counts"]):
                return None
        return self._server.request("GET", self._path, read_json, patience=math.inf)


def current_task(server: Transport, run: RunOrId, name: str) -> Task:
    tasks = server.request("GET", f"runs/{run_id(run)}/", read_json, patience=math.inf)["tasks"]
    for task in tasks:
        if task["id"] == name:
            return task
    names = ", ".join(task["id"] for task in tasks)
    raise NotFound(f'Run {run_id(run)} has no task "{name}"; its tasks are: {names}.')


def _attempts_to_follow(unit: Unit | None, wanted: int | None, last: int) -> list[int]:
    if not unit:
        return []
    numbers = [entry["number"] for entry in unit["attempts"] if entry["number"] > last]
    if wanted is not None:
        return [number for number in numbers if number == wanted]
    if last >= 0 or unit["attempt"] not in numbers:
        return numbers
    # A reader who has just come starts with the attempt that counts, not with those that it replaced.
    if unit["state"] in FINAL:
        return [number for number in numbers if number == unit["attempt"]]
    return numbers[-1:]


def _page(response: Response) -> Page:
    data = whole(response)
    attempt = response.getheader("X-Log-Attempt", "")
    return Page(
        data,
        offset=int(response.getheader("X-Log-Offset") or 0),
        size=int(response.getheader("X-Log-Size") or 0),
        attempt=int(attempt) if attempt.isdecimal() else None,
        complete=response.getheader("X-Log-Complete") == "true",
    )
