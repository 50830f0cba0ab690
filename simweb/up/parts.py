"""One supervised process: its pid file, its restarts and its end."""

import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from simweb.up.folder import read_text, write_private
from workers.protocol.backoff import Backoff

# A part that dies sooner than this is failing to start, so each restart waits longer.
STEADY_SECONDS = 5
LONGEST_PAUSE = 10


def say(message: str) -> None:
    with suppress(OSError):  # a closed terminal is no reason to stop supervising
        print(message, flush=True)


def python(module: str, *arguments: str) -> list[str]:
    # Without -P, a workers.py in the current folder would shadow our package.
    return [sys.executable, "-P", "-m", module, *arguments]


class Part:
    def __init__(self, name: str, argv: Sequence[str], env: Mapping[str, str], pid_file: Path) -> None:
        self.name = name
        self.argv = argv
        self.env = env
        self.pid_file = pid_file
        self._backoff = Backoff(first=0.1, longest=LONGEST_PAUSE)
        self._restart_at: float | None = None
        self._start()

    def _start(self) -> None:
        # A session of its own keeps Ctrl-C from it: the parts have to stop in order.
        self.process = subprocess.Popen(
            self.argv, env=self.env, stdin=subprocess.DEVNULL, start_new_session=True
        )
        self._started_at = time.monotonic()
        self._restart_at = None
        try:
            write_private(self.pid_file, f"{self.process.pid}\n")
        except OSError as error:
            say(f"Can't write {self.pid_file}: {error.strerror}.")

    def ending(self) -> str:
        """How it ended; empty while it runs."""
        code = self.process.poll()
        if code is None:
            return ""
        return f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"

    def has_just_exited(self, code: int) -> bool:
        return self._restart_at is None and self.process.poll() == code

    def revive(self) -> None:
        now = time.monotonic()
        if self._restart_at is None and (ending := self.ending()):
            if now - self._started_at > STEADY_SECONDS:
                self._backoff.reset()
                self._restart_at = now
            else:
                self._restart_at = now + self._backoff.next_pause()
            say(f"The {self.name} process {ending}; starting it again.")
        if self._restart_at is not None and now >= self._restart_at:
            self._start()

    def reap(self) -> None:
        self.process.send_signal(signal.SIGKILL)
        self.process.wait()
        self.pid_file.unlink(missing_ok=True)


def end_orphan(pid_file: Path) -> None:
    """End a part that outlived a killed `simweb up`. A worker leaves its units for the next one."""
    pid = read_text(pid_file)
    if not pid.isdecimal():
        return
    import psutil

    with suppress(psutil.Error):
        process = psutil.Process(int(pid))
        # A process that got the same number later is somebody else's.
        older = process.create_time() <= pid_file.stat().st_mtime + 2
        command = " ".join(process.cmdline())
        if older and any(name in command for name in ("-m simweb", "redis-server", "valkey-server")):
            for end in (process.terminate, process.kill):
                end()
                deadline = time.monotonic() + 10
                while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                    time.sleep(0.02)
    pid_file.unlink(missing_ok=True)
