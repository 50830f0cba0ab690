"""The worker's end of the line to a keeper."""

import os
import select
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from workers.local.keeper import messages
from workers.local.keeper.messages import LOG_GREW, Job, KeeperState, Result, StopJob

_PYTHON = (sys.executable, "-I", "-S", "-X", "utf8", "-c")
_KEEPER = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from workers.local.keeper import main; main(sys.argv[2], int(sys.argv[3]))"
)
_IMPORT_ROOT = Path(__file__).parents[3]
CLOSE_SECONDS = 2


class KeeperGone(Exception):
    pass


class News(NamedTuple):
    state: KeeperState | None
    log_grew: bool


class KeeperLink:
    def __init__(
        self, folder: Path, line: socket.socket, process: subprocess.Popen[bytes] | None = None
    ) -> None:
        self._folder = folder
        self._line = line
        self._process = process  # unless an earlier worker started it
        self._poll = select.poll()
        self._poll.register(line, select.POLLIN)
        self._buffer = bytearray()
        self._sending = threading.Lock()
        self.is_outdated = False  # it is of an earlier release, and must get no new job

    @classmethod
    def start(cls, folder: Path) -> "KeeperLink":
        for name in ("socket", "exit"):
            (folder / name).unlink(missing_ok=True)
        ours, theirs = socket.socketpair()
        with theirs, (folder / "errors").open("wb") as errors:
            process = subprocess.Popen(
                [*_PYTHON, _KEEPER, str(_IMPORT_ROOT), str(folder), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                # It must not hold the worker's pipes open once the worker is gone.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=errors,
                start_new_session=True,
            )
        (folder / "pid").write_text(str(process.pid))
        return cls(folder, ours, process)

    @classmethod
    def find(cls, folder: Path) -> tuple["KeeperLink | None", KeeperState | None]:
        """The keeper that an earlier worker left, if it is alive, and its state, if that is known."""
        link = cls(folder, socket.socket(socket.AF_UNIX))
        fd = os.open(folder, os.O_RDONLY)
        try:
            # A socket's path may be only 107 bytes long.
            link._line.connect(f"/proc/self/fd/{fd}/socket")
            state = link._wait_for_state()
        except (OSError, KeeperGone):
            link.close()
            return None, _read_exit_file(folder)
        finally:
            os.close(fd)
        link.is_outdated = state.version < messages.VERSION
        return link, state

    def send(self, message: Job | StopJob) -> None:
        """A keeper that is gone shows in `receive`."""
        with self._sending, suppress(OSError):
            self._line.sendall(messages.encode(message))

    def receive(self, seconds: float) -> News:
        """Returns as soon as the keeper says anything, or after this long."""
        if state := self._take_state():
            return News(state, log_grew=False)
        if not self._poll.poll(seconds * 1000):
            return News(None, log_grew=False)
        try:
            data = self._line.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            raise KeeperGone
        self._buffer += data
        return News(self._take_state(), log_grew=True)

    def wait_for_result(self) -> Result:
        result = self._wait_for_state()
        assert isinstance(result, Result), "only a greeting is anything else"
        return result

    def is_gone(self) -> bool:
        """Only for a keeper between jobs, which has nothing to say."""
        return bool(self._poll.poll(0))

    def close(self) -> None:
        """An idle keeper ends when its line closes."""
        self._line.close()
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(CLOSE_SECONDS)
        elif self.is_outdated:
            # Its last act is to write `exit`, which must not land among the next keeper's files.
            deadline = time.monotonic() + CLOSE_SECONDS
            while not (self._folder / "exit").exists() and time.monotonic() < deadline:
                time.sleep(0.005)

    def _wait_for_state(self) -> KeeperState:
        while True:
            if state := self.receive(60).state:
                return state

    def _take_state(self) -> KeeperState | None:
        self._buffer = self._buffer.lstrip(LOG_GREW)
        return _as_state(messages.take_message(self._buffer))


def traceback_of(folder: Path) -> str:
    """Of a keeper that crashed, or couldn't start."""
    try:
        return (folder / "errors").read_text(errors="replace").strip()
    except OSError:
        return ""


def last_error(folder: Path) -> str:
    return traceback_of(folder).rpartition("\n")[2]


def _read_exit_file(folder: Path) -> KeeperState | None:
    try:
        return _as_state(messages.take_message(bytearray((folder / "exit").read_bytes())))
    except (OSError, ValueError, EOFError):
        return None


def _as_state(message: messages.Message | None) -> KeeperState | None:
    assert not isinstance(message, Job | StopJob), "a keeper sends neither"
    return message  # type: ignore[return-value]
