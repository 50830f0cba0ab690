"""A request's large body, which arrives while no thread waits for it.

The view runs twice. The first time it checks who asks, and raises `BodyWanted` to say where the body may
go. `runs.live.gateway` then takes the body in, and the second time the view finds it there. So a view must
change nothing before it reads its body.
"""

import io
import tempfile
from collections.abc import Callable, Mapping
from typing import IO, Any, NoReturn, Protocol, TypeVar, cast

from django.conf import settings

from runs.store import blobs

ARRIVAL = "simweb.arrival"  # in `request.META`
IN_MEMORY = 4 * blobs.CHUNK


class Sink(Protocol):
    def write(self, data: bytes) -> None:
        """Raises to refuse the rest."""

    def finish(self) -> None:
        """All of the body has been written."""

    def close(self) -> None:
        """The request is over, in whatever way."""


S = TypeVar("S", bound=Sink)


class BodyWanted(BaseException):
    """No `Exception`, which Django would turn into a reply. It has no sink if Django itself reads a form."""

    def __init__(self, sink: Sink | None) -> None:
        self.sink = sink


class Arrival:
    """Stands in for a body that had not come whole when its request was first handled."""

    def __init__(self) -> None:
        self.sink: Sink | None = None
        self.error: Exception | None = None  # with which the sink refused it

    def read(self, size: int = -1) -> NoReturn:
        raise BodyWanted(None)

    readline = read


class Spool:
    """Keeps a body to be read as a file. `check` is given its size so far, and raises if that is too much."""

    def __init__(self, check: Callable[[int], None] | None = None) -> None:
        self.file: IO[bytes] = io.BytesIO()
        self._check = check

    def write(self, data: bytes) -> None:
        size = self.file.tell() + len(data)
        if self._check:
            self._check(size)
        if size > IN_MEMORY:
            blobs.require_room(len(data))
            self._move_to_disk()
        self.file.write(data)

    def _move_to_disk(self) -> None:
        if isinstance(held := self.file, io.BytesIO):
            self.file = tempfile.TemporaryFile(dir=settings.DATA)  # noqa: SIM115
            self.file.write(held.getvalue())

    def finish(self) -> None:
        self.file.seek(0)

    def close(self) -> None:
        self.file.close()


def receive(meta: Mapping[str, Any], body: IO[bytes], make_sink: Callable[[], S]) -> S:
    """The sink, with all of the body in it. The caller closes it."""
    arrival: Arrival | None = meta.get(ARRIVAL)
    if arrival is None:
        return _fill(make_sink(), body)
    if arrival.error:
        raise arrival.error
    if arrival.sink is None:
        raise BodyWanted(make_sink())
    return cast(S, arrival.sink)


def _fill(sink: S, body: IO[bytes]) -> S:
    try:
        for chunk in blobs.chunks_of(body):
            sink.write(chunk)
        sink.finish()
    except BaseException:
        sink.close()
        raise
    return sink
