"""The Celery task that keeps bisections going, for as long as there are any."""

import logging
import threading
import time

from django.db import Error as DatabaseError

from runs.bisection import actions, driver
from runs.bisection.case import Case
from runs.bisection.readings import NoReading
from runs.core.states import ACTIVE, FAILED
from runs.errors import Refusal
from runs.models import Bisection
from runs.operations import background

logger = logging.getLogger(__name__)

TASK = "simweb.drive_bisections"
# It looks for trials that have ended this often at first, and less often as they take longer.
SHORTEST_PAUSE = 0.05
LONGEST_PAUSE = 1.0

_driving = threading.Lock()


def _active() -> list[int]:
    return list(Bisection.objects.filter(state__in=ACTIVE).order_by("id").values_list("id", flat=True))


def queue_active() -> None:
    """A task that is lost is simply sent again, and one that is spare finds the lock taken."""
    if not _driving.locked() and _active():
        background.send(TASK)


def drive() -> None:
    if not _driving.acquire(blocking=False):
        return
    try:
        cases: dict[int, Case] = {}
        last_news = time.monotonic()
        # Once the scheduler is stopping, it would otherwise wait for this thread.
        while threading.main_thread().is_alive() and (active := _active()):
            cases = {number: case for number, case in cases.items() if number in active}
            for number in active:
                if number not in cases or driver.has_news(number):
                    step(number, cases)
                    last_news = time.monotonic()
            time.sleep(min(max((time.monotonic() - last_news) / 20, SHORTEST_PAUSE), LONGEST_PAUSE))
    finally:
        _driving.release()


def step(number: int, cases: dict[int, Case]) -> None:
    """`cases` keeps what was loaded, from one step to the next."""
    try:
        if number not in cases:
            cases[number] = Case(actions.get(number))
        driver.advance(cases[number])
    except DatabaseError:  # no fault of this bisection's, which goes on with the next task
        raise
    except (Refusal, NoReading) as error:
        actions.end(number, FAILED, f"The search can't go on: {error}")
    except Exception:
        logger.exception("Bisection %s failed", number)
        actions.end(number, FAILED, "The search met an error in simweb itself. The server's log has it.")


background.TASKS[TASK] = drive
