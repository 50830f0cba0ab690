"""Large files through a line that keeps breaking, and between a server and the worker beside it."""

import hashlib
import random
import select
import socket
import socketserver
import threading
from contextlib import contextmanager, suppress

import pytest

from simweb import Client

MIB = 2**20
SIZE = 24 * MIB


class BreakingLine(socketserver.BaseRequestHandler):
    """Passes 8 MiB of a connection on, and then cuts it. No file gets through in one piece."""

    def handle(self):
        line = self.server
        passed = 0
        with suppress(OSError), socket.create_connection(("127.0.0.1", line.target)) as inner:
            other_end = {self.request: inner, inner: self.request}
            while passed < 8 * MIB:
                source = select.select(list(other_end), [], [])[0][0]
                if not (data := source.recv(MIB)):
                    return
                other_end[source].sendall(data)
                passed += len(data)
                if source is inner:
                    line.fetched.append(len(data))


@contextmanager
def breaking_line(stack):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), BreakingLine) as line:
        line.daemon_threads = True
        line.target = stack.port
        line.fetched = []
        line.url = f"http://127.0.0.1:{line.server_address[1]}"
        threading.Thread(target=line.serve_forever, args=(0.05,), daemon=True).start()
        yield line
        line.shutdown()


@pytest.mark.slow
def test_every_transfer_goes_on_after_a_break_and_a_worker_fetches_nothing_that_it_made(new_stack, tmp_path):
    stack = new_stack("--no-worker")
    content = random.Random(0).randbytes(SIZE)
    (tmp_path / "code").mkdir()
    (tmp_path / "code/mesh").write_bytes(content)
    tasks = [
        {"id": "make", "shell": "(cat mesh; echo more) > $SIMWEB_OUT/field"},
        {"id": "use", "inputs": {"made": "make"}, "shell": "sha256sum < $SIMWEB_INPUT_made/field"},
    ]
    with breaking_line(stack) as line:
        stack.add_worker("far", "--url", line.url)
        client = Client(line.url, stack.token)
        run = client.submit({"tasks": tasks}, sources={"source": tmp_path / "code"})
        assert stack.wait(run)["state"] == "succeeded"
        made = content + b"more\n"
        assert hashlib.sha256(made).hexdigest().encode() in stack.unit_log(run, "use")
        assert sum(line.fetched) < 1.5 * SIZE  # the mesh, and not the field
        assert client.read_output(run, "make", "field") == made
        [written] = client.download(run, "make", tmp_path / "out")
        assert written.read_bytes() == made
        assert sum(line.fetched) < 3.5 * SIZE


def test_the_local_worker_shares_a_large_output_and_a_unit_harms_only_its_own_copy(stack):
    spoil = "sha256sum < $SIMWEB_INPUT_made/field; echo spoilt 1<> $SIMWEB_INPUT_made/field"
    tasks = [
        {"id": "make", "shell": f"head -c {2 * MIB} /dev/urandom > $SIMWEB_OUT/field"},
        {"id": "use", "inputs": {"made": "make"}, "shell": spoil, "sweep": {"count": 3}},
    ]
    run = stack.wait(stack.submit({"tasks": tasks}))
    assert run["state"] == "succeeded"
    content = stack.http.get(f"runs/{run['id']}/tasks/make/units/0/outputs/field").content
    sha256 = hashlib.sha256(content).hexdigest()
    assert all(sha256.encode() in stack.unit_log(run, "use", index) for index in range(3))
    assert not (stack.data / "worker/cache" / sha256).exists()
    assert (stack.data / "blobs" / sha256[:2] / sha256).stat().st_nlink == 1
