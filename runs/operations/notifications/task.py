"""The Celery task that sends notifications."""

from runs.operations import background
from runs.operations.notifications import deliveries

TASK = "simweb.notify"
background.TASKS[TASK] = deliveries.attempt


def queue_due() -> None:
    for delivery in deliveries.take_due():
        if not background.send(TASK, delivery):
            return
