"""What a worker and a keeper say to each other, on a socket and in the keeper's `exit` file.

The two can be of different releases, either way round: a keeper outlives the worker that started it, and
a running worker starts keepers from whatever code is on the disk now. So:

- A field is never renamed or removed, and never changes its meaning. A new one has a default.
- Any addition raises `VERSION`. A worker follows an older keeper's job to its end, and then replaces
  that keeper, which would ignore what it doesn't know. A keeper refuses a job that is newer than itself.

Release 0.1.0 sent the same fields with no `kind` or `version`, which is read here as version 0.
"""

from __future__ import annotations

import marshal

# Importing `typing` or `dataclasses` would add megabytes to every keeper, so only mypy sees them.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal, dataclass_transform

    # Why a keeper ended a job. "kernel" is the kernel's own kill for lack of memory.
    StopCause = Literal["", "cancelled", "preempted", "time", "idle", "memory", "kernel"]
else:

    def dataclass_transform(**_):
        return lambda cls: cls


VERSION = 2

# Between messages, a keeper sends this one byte to say that the job's log has grown.
LOG_GREW = b"L"
# A message is this byte, its length in four bytes, and a dictionary in `marshal`'s format 4.
_MESSAGE = b"M"
_HEADER_BYTES = 5
_MARSHAL_FORMAT = 4


@dataclass_transform(kw_only_default=True)
class Message:
    """A record whose fields are its class's annotations."""

    version: int = VERSION

    def __init__(self, **fields: Any) -> None:
        vars(self).update(fields)


class Job(Message):
    """To the keeper: run this command."""

    token: str  # names the job in the other messages
    argv: list[str]
    env: dict[str, str]
    cwd: str
    user: tuple[int, int, list[int]] | None  # uid, gid and groups, to run as another user
    log: str  # the file to append its output to
    log_limit: int
    progress: str  # a file whose growth shows that it isn't idle
    grace: float  # seconds from SIGTERM to SIGKILL
    time: float | None = None
    idle_time: float | None = None
    memory: int = 0  # 0 is no limit
    cgroup: str = ""  # one that enforces `memory`; without it the keeper measures
    cleanup: list[str] | None = None  # to run if the job had to be stopped
    warm: str = ""  # jobs with the same key go to one harness, which stays between them
    request: bytes = b""  # the line that asks that harness for this job
    secrets: list[bytes] | None = None  # to mask in its output, in each of their spellings


class StopJob(Message):
    """To the keeper: end the job with this token, or whichever is running if the token is empty."""

    token: str
    stop: StopCause
    grace: float


class Result(Message):
    """From the keeper: a job has ended, and nothing of it is left running."""

    token: str
    exit_code: int | None  # -N after signal N
    error: str  # why it couldn't start
    stopped: StopCause
    started_at: float
    ended_at: float
    peak_memory: int
    cpu_seconds: float
    message: str  # the harness's words for a failure
    warning: str  # if the log isn't whole


class Busy(Message):
    """From the keeper, to greet a new worker: the job with this token is running."""

    running: str


class Unused(Message):
    """From the keeper, in place of its last `Result`: it was never given a job."""

    token: str = ""


# What a keeper tells a new worker, in person or through its `exit` file.
KeeperState = Busy | Result | Unused

_KINDS: dict[str, type[Message]] = {kind.__name__: kind for kind in (Job, StopJob, Result, Busy, Unused)}


def token_of(state: KeeperState) -> str:
    """The last job that the keeper was given."""
    if isinstance(state, Busy):
        return state.running
    return state.token


def encode(message: Message) -> bytes:
    kind = type(message)
    fields = {name: getattr(message, name) for name in kind.__annotations__}
    fields["kind"] = kind.__name__
    fields["version"] = message.version
    data = marshal.dumps(fields, _MARSHAL_FORMAT)
    return _MESSAGE + len(data).to_bytes(4, "big") + data


def take_message(buffer: bytearray) -> Message | None:
    """Take the first message off the buffer, if it is all there."""
    end = _HEADER_BYTES + int.from_bytes(buffer[1:_HEADER_BYTES], "big")
    if len(buffer) < end:
        return None
    fields = marshal.loads(buffer[_HEADER_BYTES:end])
    del buffer[:end]
    if "version" not in fields:
        return _kind_in_version_0(fields)(version=0, **fields)
    return _KINDS[fields.pop("kind")](**fields)


def _kind_in_version_0(fields: dict[str, Any]) -> type[Message]:
    if "argv" in fields:
        return Job
    if "stop" in fields:
        return StopJob
    if "running" in fields:
        return Busy
    if "exit_code" in fields:
        return Result
    return Unused
