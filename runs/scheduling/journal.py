"""Tells the scheduler which tasks have changed since it last looked."""

from typing import NamedTuple

from runs.models import Task, TaskChange, prepared
from runs.scheduling import situation
from runs.scheduling.situation import ActiveTask
from runs.transitions import changing

# Entries that have been read are deleted this many at a time.
PRUNED_AT_ONCE = 2000

_latest = prepared.Prepared(lambda: TaskChange.objects.order_by("-id").values_list("id"))
_since = prepared.Prepared(
    lambda entry: TaskChange.objects.filter(id__gte=entry).order_by("id").values_list("id", "task"), int
)
_changed = prepared.Prepared(
    lambda after, last: (
        Task.objects.filter(id__in=TaskChange.objects.filter(id__gt=after, id__lte=last).values("task"))
        .order_by("id")
        .values_list(*ActiveTask._fields)
    ),
    int,
    int,
)


class News(NamedTuple):
    tasks: list[ActiveTask]  # in any state
    is_everything: bool  # they are the whole queue, and what was known before is void


class Journal:
    """Changes take turns, so their entries appear in order, and none can come to light late."""

    def __init__(self) -> None:
        self._last_read = 0
        self._pruned_to = 0

    def read(self) -> News:
        entries = _since(self._last_read) if self._last_read else []
        # The entry that was read last is kept. If it has gone, another scheduler has been at work.
        if not entries or entries[0][0] != self._last_read:
            return self._everything()
        if len(entries) == 1:
            return News([], is_everything=False)
        last = entries[-1][0]
        tasks = list(map(ActiveTask._make, _changed(self._last_read, last)))
        if len(tasks) < len({task for _, task in entries[1:]}):  # one has been deleted since it ended
            return self._everything()
        self._last_read = last
        self._prune()
        return News(tasks, is_everything=False)

    def forget(self) -> None:
        """The next reading gives everything."""
        self._last_read = 0

    def _everything(self) -> News:
        latest = _latest(limit=1)
        self._last_read = latest[0][0] if latest else 0
        return News(situation.active_tasks(None), is_everything=True)

    def _prune(self) -> None:
        if self._last_read - self._pruned_to < PRUNED_AT_ONCE:
            return
        with changing():
            TaskChange.objects.filter(id__lt=self._last_read).delete()
        self._pruned_to = self._last_read
