"""`python -P -m simweb.scheduler`: the scheduler, or a standby if one is active already."""

import gc
import os
import signal
import sys
from contextlib import suppress

import django


def main() -> None:
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "simweb.settings")
    django.setup()
    from runs.operations.chores import BEFORE_PASS, CHORES
    from runs.scheduling.loop import Scheduler

    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    gc.freeze()
    gc.set_threshold(20_000)  # a pass makes objects for each host and lease, and hardly any cycles
    with suppress(KeyboardInterrupt):
        Scheduler(CHORES, BEFORE_PASS).run()


if __name__ == "__main__":
    main()
