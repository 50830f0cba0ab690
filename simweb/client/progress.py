"""A one-line progress bar. Redrawing with a carriage return works in terminals and notebooks alike."""

import os
import sys
import time
from typing import Self

WIDTH = 24


def is_watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


class Bar:
    """Draws on standard error; by default only where someone is looking."""

    def __init__(self, shown: bool | None = None) -> None:
        self.shown = is_watched() if shown is None else shown
        self._line = ""
        self._drawn_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._line:
            print(file=sys.stderr, flush=True)

    def show(self, label: str, done: float, total: float, note: str = "") -> None:
        if not self.shown or (done < total and time.monotonic() - self._drawn_at < 0.1):
            return
        filled = round(WIDTH * min(done / total, 1)) if total else 0
        line = f"{label} [{'#' * filled}{'-' * (WIDTH - filled)}] {note}"[: _columns() - 1]
        if line != self._line:
            print("\r" + line.ljust(len(self._line)), end="", file=sys.stderr, flush=True)
            self._line = line
            self._drawn_at = time.monotonic()


def _columns() -> int:
    try:
        return os.get_terminal_size(sys.stderr.fileno()).columns or 120
    except (OSError, ValueError):
        return 120
