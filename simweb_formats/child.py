"""Runs a reader in a child process, under limits of time and memory. This needs only the standard library.

A damaged file can crash or hang the C libraries that read it, and a small one can unpack to any size.
Arguments and results travel as JSON, a line each.
"""

import importlib
import json
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Self

from simweb_formats import errors
from simweb_formats.errors import OutOfTime, Unreadable, Unsupported

PROGRESS_SECONDS = 0.5
# The child gets none of its parent's secrets.
_INHERITED = ("PATH", "PYTHONPATH", "PYTHONHOME", "HOME", "LD_LIBRARY_PATH", "TMPDIR", "LANG", "LC_ALL")
_SETTINGS = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "HDF5_USE_FILE_LOCKING": "FALSE"}


@dataclass(frozen=True)
class Limits:
    seconds: float = 60  # for each call
    memory: int = 2 * 1024**3


class Child:
    """One process for many calls, by one thread at a time. After a crash, the next call starts another."""

    def __init__(self, limits: Limits | None = None) -> None:
        self.limits = limits or Limits()
        self._process: subprocess.Popen[bytes] | None = None
        self._received = bytearray()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(
        self,
        function: str,
        *arguments: Any,
        seconds: float | None = None,
        on_progress: Callable[[float], object] | None = None,
    ) -> Any:
        """What `function`, named as "package.module:name", returns. Raises Unreadable."""
        if seconds is None:
            seconds = self.limits.seconds
        deadline = time.monotonic() + seconds
        try:
            self._send({"function": function, "arguments": arguments, "seconds": seconds})
            while "progress" in (reply := self._receive(deadline)):
                if on_progress:
                    on_progress(reply["progress"])
        except TimeoutError:
            self.close()
            raise OutOfTime(f"reading it took more than {seconds:g} s") from None
        except (EOFError, BrokenPipeError):
            self.close()
            raise Unreadable("its reader crashed, so it is damaged or too large for memory") from None
        except BaseException:
            self.close()
            raise
        if "error" in reply:
            raise (Unsupported if reply["unsupported"] else Unreadable)(reply["error"])
        return reply["result"]

    def close(self) -> None:
        if self._process:
            with suppress(BrokenPipeError), self._process:
                self._process.kill()
        self._process = None
        self._received.clear()

    def _send(self, request: dict[str, Any]) -> None:
        if self._process and self._process.poll() is not None:
            self.close()
        if not self._process:
            inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(self.limits.memory)],
                env=inherited | _SETTINGS,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )
        assert self._process.stdin
        self._process.stdin.write(json.dumps(request, default=os.fspath).encode() + b"\n")
        self._process.stdin.flush()

    def _receive(self, deadline: float) -> dict[str, Any]:
        assert self._process and self._process.stdout
        waiting = select.poll()
        waiting.register(self._process.stdout, select.POLLIN)
        while (end := self._received.find(b"\n")) < 0:
            left = deadline - time.monotonic()
            if left <= 0 or not waiting.poll(left * 1000):
                raise TimeoutError
            chunk = os.read(self._process.stdout.fileno(), 1 << 20)
            if not chunk:
                raise EOFError
            self._received += chunk
        reply = json.loads(self._received[:end])
        del self._received[: end + 1]
        return reply


def run(function: str, *arguments: Any, limits: Limits | None = None) -> Any:
    """One call, in a process of its own. Raises Unreadable."""
    with Child(limits) as child:
        return child.call(function, *arguments)


# In the child.

_replies: IO[str] | None = None
_reported_at = 0.0


def report_progress(fraction: float) -> None:
    """A reader may call this as often as it likes."""
    global _reported_at
    if _replies and time.monotonic() - _reported_at > PROGRESS_SECONDS:
        _reported_at = time.monotonic()
        print(json.dumps({"progress": fraction}), file=_replies, flush=True)


def serve(memory: int) -> None:
    global _replies
    with suppress(ValueError):  # a lower limit is in force already
        resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Libraries print warnings, which must not be taken for replies.
    _replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        request = json.loads(line)
        signal.alarm(int(request["seconds"]) + 5)  # ends a reader that hangs after its parent was killed
        print(_answer(request), file=_replies, flush=True)
        signal.alarm(0)


def _answer(request: dict[str, Any]) -> str:
    module, _, name = request["function"].partition(":")
    try:
        function = getattr(importlib.import_module(module), name)
        return json.dumps({"result": function(*request["arguments"])})
    except Exception as error:
        return json.dumps({"error": errors.reason(error), "unsupported": isinstance(error, Unsupported)})


if __name__ == "__main__":
    # Readers import this module by its name, and must find the same `_replies`.
    importlib.import_module("simweb_formats.child").serve(int(sys.argv[1]))
