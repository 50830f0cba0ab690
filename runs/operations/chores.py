"""What the active scheduler does about once a second, beside placing work. Each must be quick."""

from collections.abc import Callable

CHORES: list[Callable[[], object]] = []
