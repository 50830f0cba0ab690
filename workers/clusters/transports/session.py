"""One long-lived bash on the login node that runs script after script, so a poll costs no login.

Each reply lies between two random marks, which leaves banners and other noise outside it.
"""

import base64
import os
import secrets
import select
import shlex
import subprocess
import tempfile
import threading
import time
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import IO, NamedTuple, Protocol

# Longer than any script stays silent: each slow command in them has a `timeout` below this.
SILENCE_SECONDS = 400.0

_SERVE = r"""
set +eu +o pipefail +o noclobber
while read -r mark script_size input_size; do
    script=$(head -c "$script_size")
    printf '%s<' "$mark"
    {
        errors=$(head -c "$input_size" | {
            (eval "$script") 2>&1 >&3 3>&-
            code=$?
            cat >/dev/null
            exit "$code"
        })
        code=$?
    } 3>&1
    printf '%s>%s %s\n' "$mark" "$code" "$(printf %s "$errors" | tail -c 2000 | base64 -w0)"
done
"""


class OutOfReach(Exception):
    """No whole reply came. The script may have run, wholly or in part, or not at all."""


class ScriptFailed(Exception):
    """The script ended with an error. The message is the last that it said."""


class Payload(NamedTuple):
    size: int
    blocks: Iterable[bytes]


NOTHING = Payload(0, ())


class Shell(Protocol):
    """A bash on the far side, by as much as a session uses of `subprocess.Popen`."""

    @property
    def stdin(self) -> IO[bytes] | None: ...

    @property
    def stdout(self) -> IO[bytes] | None: ...

    def poll(self) -> int | None: ...

    def wait(self, timeout: float | None = None) -> int: ...

    def kill(self) -> None: ...


class Session:
    """For one thread at a time. It logs in when first used, and again after a failure."""

    def __init__(self, command: list[str], environ: Mapping[str, str], setup: str = "") -> None:
        self._command = command
        self._environ = dict(environ)
        self._setup = setup
        self._process: Shell | None = None
        self._noise: IO[bytes] | None = None
        self._moved_at = 0.0
        self._unreadable: OSError | None = None

    def run(self, script: str, payload: Payload = NOTHING) -> bytes:
        return b"".join(self.stream(script, payload))

    def stream(self, script: str, payload: Payload = NOTHING) -> Iterator[bytes]:
        """The script's output, as it comes. Its standard input is the payload."""
        mark = secrets.token_hex(16).encode()
        # In braces, a script that is cut short is a syntax error and not half a command.
        text = os.fsencode(f"{{ :\n{script}\n}}")
        head = b"%s %d %d\n%s" % (mark, len(text), payload.size, text)
        if not self._process or self._process.poll() is not None:
            head = self._log_in() + head
        assert self._process
        self._moved_at = time.monotonic()
        self._unreadable = None
        writer = threading.Thread(target=self._write, args=(self._process, head, payload), daemon=True)
        writer.start()
        try:
            code, errors = yield from self._read(self._process, mark)
        except BaseException:
            self.close()
            raise
        writer.join()
        if code:
            raise ScriptFailed(last_words(errors) or f"it ended with exit code {code}")

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            for file in (process.stdout, process.stdin, self._noise):
                if file:
                    with suppress(OSError):
                        file.close()

    def _log_in(self) -> bytes:
        self.close()
        # A file, since a control master that ssh leaves behind would keep a pipe open.
        self._noise = tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self._process = self._start_shell(self._noise)
        except OSError as error:
            self._noise.close()
            raise OutOfReach(f"can't run {self._command[0]}: {error.strerror}") from None
        setup = f"eval {shlex.quote(self._setup)} </dev/null >&2 || {{ echo login_setup failed >&2; exit; }}"
        return os.fsencode(f"{{\n{setup}\n{_SERVE}\nexit\n}}\n")

    def _start_shell(self, noise: IO[bytes]) -> Shell:
        return subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=noise,
            env=self._environ,
            bufsize=0,
            start_new_session=True,
        )

    def _write(self, process: Shell, head: bytes, payload: Payload) -> None:
        assert process.stdin
        try:
            for blocks in ([head], payload.blocks):
                for block in blocks:
                    rest = memoryview(block)
                    while rest:
                        rest = rest[process.stdin.write(rest) :]
                        self._moved_at = time.monotonic()
        except (BrokenPipeError, ValueError):
            pass  # the reader finds out why
        except OSError as error:
            self._unreadable = error
            process.kill()
            process.stdin.close()

    def _read(self, process: Shell, mark: bytes) -> Generator[bytes, None, tuple[int, str]]:
        start = mark + b"<"
        end = mark + b">"
        data = b""
        while start not in data:
            data = data[-len(start) :] + self._receive(process)
        data = data.partition(start)[2]
        while end not in data:
            if len(data) > len(end):
                yield data[: -len(end)]
            data = data[-len(end) :] + self._receive(process)
        output, _, data = data.partition(end)
        while b"\n" not in data:
            data += self._receive(process)
        if output:
            yield output
        code, _, errors = data.partition(b"\n")[0].partition(b" ")
        return int(code), base64.b64decode(errors).decode(errors="replace")

    def _receive(self, process: Shell) -> bytes:
        assert process.stdout and self._noise
        waiting = select.poll()
        waiting.register(process.stdout, select.POLLIN)
        while not waiting.poll(1000):
            if time.monotonic() - self._moved_at > SILENCE_SECONDS:
                raise OutOfReach(f"it gave no answer for {SILENCE_SECONDS:g} s")
        self._moved_at = time.monotonic()
        if block := process.stdout.read(1 << 18):
            return block
        if self._unreadable:
            raise self._unreadable
        with suppress(subprocess.TimeoutExpired):
            process.wait(2)
        self._noise.seek(max(self._noise.seek(0, os.SEEK_END) - 2000, 0))
        raise OutOfReach(
            last_words(self._noise.read().decode(errors="replace"), 2) or "the connection closed"
        )


def last_words(text: str, lines: int = 4) -> str:
    """The end of what a command said, on one line. Banners come first, and the cause last."""
    said = [" ".join(line.split()) for line in text.splitlines() if line.strip()]
    return "; ".join(line.rstrip(".") for line in said[-lines:])[-600:]
