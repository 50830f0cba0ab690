"""Between `simweb open` and its owner's browser, which can't reach each other.

The command reports its file's state, and takes orders from the replies. Redis holds all this under the
owner's number, so nobody else can name it. If Redis loses it, the command is asked to report it again.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, NamedTuple

import redis
from pydantic import Field

from runs.bodies import Body, FileName, Label, Source, Text
from runs.errors import Conflict, Forbidden, NotFound, Unavailable
from runs.messaging import notices
from runs.models import Identity

SILENT_SECONDS = 10  # after which the command is taken to have stopped
ORDER_SECONDS = 3600
KEPT_SECONDS = 7 * 86400


class FileState(Body):
    path: FileName
    text: Text = ""
    version: Label = Field("", description="Changes with the file's bytes. Empty if there is no file.")
    problem: FileName = Field("", description="Why the file can't be read.")
    sources: list[Source] | None = Field(None, max_length=50, description="Those of the latest snapshot.")
    directory: Text = ""
    snapshot_problem: FileName = ""


class FileOrder(Body):
    id: str
    do: Literal["save", "snapshot"]
    text: Text
    version: Label = Field("", description="A save replaces only this version of the file.")


class FileAnswer(Body):
    order: Label
    problem: FileName = ""
    version: Label = Field("", description="What a save made.")


class FileReport(Body):
    holder: Label = Field(description="Tells this process from another that has the same file open.")
    state: FileState | None = Field(None, description="If it has changed, or the server lacks it.")
    answers: list[FileAnswer] = Field([], max_length=100)


class FileReply(Body):
    orders: list[FileOrder] = Field(description="Each is repeated until it is answered.")
    lacks_state: bool


class Seen(NamedTuple):
    state: FileState
    is_open: bool


class OpenFile:
    def __init__(self, owner: Identity, name: str) -> None:
        if owner.is_agent:
            raise Forbidden("An agent has no browser to edit in. Use your own token.")
        if not (name.isascii() and name.isalnum() and len(name) <= 64):
            raise NotFound("You have no such file open.")
        self._prefix = notices.key(f"open:{owner.id}:{name}:")

    def report(self, report: FileReport) -> FileReply:
        with _redis() as store:
            if store.set(self._key("holder"), report.holder, ex=SILENT_SECONDS, nx=True):
                store.delete(self._key("orders"))  # their pages were told that nobody would carry them out
            elif store.get(self._key("holder")) != report.holder.encode():
                raise Conflict("Another `simweb open` has this file.")
            steps = store.pipeline()
            steps.expire(self._key("holder"), SILENT_SECONDS)
            if report.state:
                steps.set(self._key("state"), report.state.model_dump_json())
            for answer in report.answers:
                steps.set(self._key(f"answer:{answer.order}"), answer.model_dump_json(), ex=ORDER_SECONDS)
                steps.hdel(self._key("orders"), answer.order)
            steps.expire(self._key("state"), KEPT_SECONDS)
            steps.hvals(self._key("orders"))
            *_, has_state, orders = steps.execute()
        return FileReply(orders=list(map(FileOrder.model_validate_json, orders)), lacks_state=not has_state)

    def close(self) -> None:
        with _redis() as store:
            store.delete(self._key("holder"), self._key("orders"))

    def look(self) -> Seen:
        with _redis() as store:
            state, holder = store.mget(self._key("state"), self._key("holder"))
        if not state:
            raise NotFound("You have no such file open.")
        return Seen(FileState.model_validate_json(state), bool(holder))

    def order(self, **fields: Any) -> str:
        if not self.look().is_open:
            raise Conflict("`simweb open` has stopped.")
        order = FileOrder(id=secrets.token_hex(8), **fields)
        with _redis() as store:
            store.hset(self._key("orders"), order.id, order.model_dump_json())
            store.expire(self._key("orders"), ORDER_SECONDS)
        return order.id

    def answer_to(self, order: str) -> FileAnswer | None:
        """None while it may still come."""
        with _redis() as store:
            steps = store.pipeline()
            steps.get(self._key(f"answer:{order}"))
            steps.hexists(self._key("orders"), order)
            steps.exists(self._key("holder"))
            answer, is_waiting, is_open = steps.execute()
        if answer:
            return FileAnswer.model_validate_json(answer)
        if is_waiting and is_open:
            return None
        return FileAnswer(order="", problem="`simweb open` did not answer.")

    def _key(self, part: str) -> str:
        return self._prefix + part


@contextmanager
def _redis() -> Iterator[Any]:
    try:
        yield notices.client()
    except redis.RedisError:
        raise Unavailable("Redis, which links the editor to `simweb open`, is down. Try again.") from None
