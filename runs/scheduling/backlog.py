"""What changes have left undone for large tasks: rows to write or move, and errands."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from django.db import InterfaceError, OperationalError

from runs.errors import NotFound
from runs.models import Task, prepared
from runs.scheduling import errands
from runs.scheduling.pace import Pace
from runs.transitions import changing, consequences

logger = logging.getLogger(__name__)

RUNS_A_PASS = 4


class _Behind(NamedTuple):
    """Its fields are columns of `Task`."""

    id: int
    run: int
    errand: str
    moves: list[object] | None
    unfollowed: int | None


_behind = prepared.Prepared(lambda: Task.objects.filter(behind=True).values_list(*_Behind._fields))


class Backlog:
    def __init__(self, start_errand: Callable[[int], None] | None = None) -> None:
        """Without `start_errand`, errands are done on the spot, and nothing ever rests."""
        self._start_errand = start_errand
        self._pace = Pace() if start_errand else Pace(rest_seconds=0)
        self._stepped_at: dict[int, float] = {}  # by run, so that they take turns

    def work(self) -> float | None:
        """A step for some of the runs. Returns the seconds until there may be more to do, if there may."""
        again_in = None
        by_run = defaultdict(list)
        for task in map(_Behind._make, _behind()):
            if not task.errand or task.moves or task.unfollowed is not None:
                by_run[task.run].append(task)
            if task.errand and self._start_errand:
                self._start_errand(task.id)
            elif task.errand:
                errands.run(task.id)
                again_in = 0.0
        self._stepped_at = {run_id: self._stepped_at.get(run_id, 0) for run_id in by_run}
        steps = 0
        for run_id in sorted(by_run, key=self._stepped_at.__getitem__):
            if steps == RUNS_A_PASS or self._pace.rest_left:
                return self._pace.rest_left
            self._stepped_at[run_id] = time.monotonic()
            if self._step(run_id, by_run[run_id]):
                steps += 1
                again_in = 0.0
        return again_in

    def _step(self, run_id: int, tasks: list[_Behind]) -> bool:
        """Says whether it got on. A task's units may have to wait for an earlier task."""
        try:
            with self._pace.step(), changing() as change:
                budgets = (change.row_budget, change.move_budget)
                change.load_tasks(task.id for task in tasks)
                for task in tasks:
                    consequences.catch_up(change, change.task(task.id))
        except NotFound:
            return False  # the run was deleted just now
        except (OperationalError, InterfaceError):
            raise
        except Exception:
            logger.exception("Run %s could not go on", run_id)
            return False
        return budgets != (change.row_budget, change.move_budget) or any(task.moves for task in tasks)
