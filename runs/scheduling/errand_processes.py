"""Each errand gets a process, so that it takes no time from passes and gives its memory back."""

import gc
import logging
import subprocess
import sys
import time

import django

logger = logging.getLogger(__name__)

MOST_AT_ONCE = 4
AGAIN_SECONDS = 10.0  # after one has failed


class ErrandProcesses:
    def __init__(self) -> None:
        self._running: dict[int, subprocess.Popen[bytes]] = {}  # by task
        self._put_off_until: dict[int, float] = {}

    def start(self, task_id: int) -> None:
        """If it may. The scheduler asks again at each pass."""
        self.reap()
        if task_id in self._running or task_id in self._put_off_until or len(self._running) == MOST_AT_ONCE:
            return
        command = [sys.executable, "-P", "-m", __name__, str(task_id)]
        self._running[task_id] = subprocess.Popen(command, stdin=subprocess.DEVNULL)

    def reap(self) -> None:
        now = time.monotonic()
        self._put_off_until = {task: until for task, until in self._put_off_until.items() if until > now}
        for task_id, process in list(self._running.items()):
            if process.poll() is None:
                continue
            del self._running[task_id]
            if process.returncode:
                logger.error(
                    "The errand of the task with the id %s ended with %s, and will be tried again",
                    task_id,
                    process.returncode,
                )
                self._put_off_until[task_id] = now + AGAIN_SECONDS

    def stop(self) -> None:
        """The next scheduler starts them again."""
        for process in self._running.values():
            process.kill()
            process.wait()


def main() -> None:
    django.setup()
    from runs.scheduling import errands

    gc.freeze()
    gc.set_threshold(100_000)  # a large table is millions of small objects, none of them garbage
    errands.run(int(sys.argv[1]))


if __name__ == "__main__":
    main()
