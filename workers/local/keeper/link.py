"""The worker's end of the line to a keeper."""

import os
import select
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from workers.local.keeper.main import LOG_GREW, frame, unframe

_PYTHON = (sys.executable, "-I", "-S", "-X", "utf8", "-c")
_KEEPER = (
    "import sys; sys.path.append(sys.argv[1]); "
    "from workers.local.keeper.main import main; main(sys.argv[2], int(sys.argv[3]))"
)


class KeeperGone(Exception):
    pass


class KeeperLink:
    def __init__(self, line: socket.socket, process: subprocess.Popen[bytes] | None = None) -> None:
        self._line, self._process = line, process
        self._poll = select.poll()
        self._poll.register(line, select.POLLIN)
        self._buffer = bytearray()
        self._sending = threading.Lock()

    @classmethod
    def start(cls, folder: Path) -> "KeeperLink":
        for name in ("socket", "exit"):
            (folder / name).unlink(missing_ok=True)
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [*_PYTHON, _KEEPER, str(Path(__file__).parents[3]), str(folder), str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env={name: value for name, value in os.environ.items() if name == "LD_LIBRARY_PATH"},
                # It must not hold the worker's pipes open once the worker is gone.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        (folder / "pid").write_text(str(process.pid))
        return cls(ours, process)

    @classmethod
    def find(cls, folder: Path) -> tuple["KeeperLink | None", dict[str, Any] | None]:
        """The keeper that an earlier worker left, and `{"running": TOKEN}` or its last result, if known."""
        link = cls(socket.socket(socket.AF_UNIX))
        fd = os.open(folder, os.O_RDONLY)
        try:
            # A socket's path may be only 107 bytes long.
            link._line.connect(f"/proc/self/fd/{fd}/socket")
            while not isinstance(news := link.receive(60), dict):
                pass
            return link, news
        except (OSError, KeeperGone):
            link.close()
        finally:
            os.close(fd)
        try:
            return None, unframe(bytearray((folder / "exit").read_bytes()))
        except (OSError, ValueError, EOFError):
            return None, None

    def send(self, message: dict[str, Any]) -> None:
        """A keeper that is gone shows in `receive`."""
        with self._sending, suppress(OSError):
            self._line.sendall(frame(message))

    def receive(self, seconds: float) -> dict[str, Any] | bool:
        """A message; or else whether the log grew in that time."""
        if (message := unframe(self._buffer)) is not None:
            return message
        if not self._poll.poll(seconds * 1000):
            return False
        try:
            data = self._line.recv(1 << 16)
        except OSError:
            data = b""
        if not data:
            raise KeeperGone
        self._buffer += data if self._buffer else data.lstrip(LOG_GREW)
        message = unframe(self._buffer)
        self._buffer = self._buffer.lstrip(LOG_GREW)
        return True if message is None else message

    def is_gone(self) -> bool:
        """Only for a keeper between jobs, which has nothing to say."""
        return bool(self._poll.poll(0))

    def close(self) -> None:
        """An idle keeper ends when its line closes."""
        self._line.close()
        if self._process:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(2)
