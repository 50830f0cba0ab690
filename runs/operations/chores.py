"""What the active scheduler does about once a second, beside placing work. Each must be quick."""

from collections.abc import Callable

from runs.operations import courier

CHORES: list[Callable[[], object]] = [courier.queue_due]
