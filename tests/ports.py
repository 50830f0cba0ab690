"""Ports for the servers that tests start.

A port is chosen seconds before its server listens. So each of pytest's workers takes them in turn from a band
of its own, below the ports that `simweb up` chooses for Redis.
"""

import itertools
import os
import secrets

from simweb.up.addresses import is_free

FIRST_PORT = 12000  # above every port that browsers refuse to open
BAND = 500
BANDS = 16

_turns = itertools.count(secrets.randbelow(BAND))  # two runs of pytest at once start far apart


def free_port():
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    first = FIRST_PORT + worker % BANDS * BAND
    while True:
        port = first + next(_turns) % BAND
        if is_free("127.0.0.1", port):
            return port
