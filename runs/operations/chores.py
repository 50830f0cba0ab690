"""What the active scheduler does about once a second, beside placing work. Each must be quick."""

from collections.abc import Callable

from runs import looping
from runs.operations import bisecting, long_comparisons
from runs.operations.notifications import task

CHORES: list[Callable[[], object]] = [task.queue_due, long_comparisons.queue_asked, bisecting.queue_active]
# These come before every pass, so that what they submit is placed at once.
BEFORE_PASS: list[Callable[[], object]] = [looping.advance_due]
