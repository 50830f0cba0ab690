"""A real Redis on a socket of its own, for tests that have no `simweb up`."""

import os
import shutil
import subprocess
import tempfile

import pytest
import redis

from tests.stack import until


@pytest.fixture
def redis_client():
    with tempfile.TemporaryDirectory() as folder:
        socket = f"{folder}/redis"
        program = shutil.which("redis-server") or "valkey-server"
        argv = [program, "--port", "0", "--unixsocket", socket, "--save", ""]
        with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as server:
            until(lambda: os.path.exists(socket))
            yield redis.Redis(unix_socket_path=socket)
            server.kill()
