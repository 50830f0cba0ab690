"""Errands in their real processes."""

import os
import signal

import psutil
import pytest

from tests.stack import Stack, until

ROWS = 12_000
WORKFLOW = f"""
tasks:
  - {{id: a, shell: "(echo x; seq {ROWS}) > $SIMWEB_OUT/points.csv"}}
  - {{id: b, run: sleep 600, sweep: {{from: a/points.csv}}}}
"""


@pytest.mark.slow
def test_an_errand_that_is_killed_with_its_scheduler_is_done_again():
    def is_all_queued():
        counts = stack.run(run)["tasks"][1]["counts"]
        return counts.get("queued", 0) + counts.get("running", 0) == ROWS

    with Stack() as stack:
        scheduler = psutil.Process(stack.pid("scheduler"))
        run = stack.submit(WORKFLOW)["id"]
        [errand] = until(scheduler.children, what="the errand to start")
        for process in (scheduler, errand):
            os.kill(process.pid, signal.SIGKILL)
        until(is_all_queued, 120)
        stack.http.post(f"runs/{run}/cancel/").raise_for_status()
        assert stack.wait(run)["tasks"][1]["counts"] == {"cancelled": ROWS}
        logs = stack.data / "logs" / str(run)
        logs.mkdir(parents=True, exist_ok=True)
        stack.http.delete(f"runs/{run}/").raise_for_status()
        until(lambda: not logs.exists(), what="the deletion to finish")
