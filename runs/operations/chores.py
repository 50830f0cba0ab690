"""What the active scheduler does about once a second, beside placing work. Each must be quick."""

from collections.abc import Callable

from runs.operations import bisecting, long_comparisons
from runs.operations.notifications import task

CHORES: list[Callable[[], object]] = [task.queue_due, long_comparisons.queue_asked, bisecting.queue_active]
