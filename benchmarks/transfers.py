"""Large files, stalled clients and big answers."""

import hashlib
import os
import socket
import statistics
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.bench import MIB, SCALE, peak_memory, run, timed

GIB = 1024 * MIB
IDLE_SECONDS = 15
STALLED = 200


def large_output(bench):
    """A 1 GiB output handed to the next task, against cp, sync, SHA-256 and a read. At most 1.5 times."""
    stack = bench.stack
    folder = bench.folder()
    original = folder / "original"
    size = int(GIB * SCALE)
    with open(original, "wb") as file:
        for _ in range(size // MIB):
            file.write(os.urandom(MIB))
    tasks = [
        {"id": "make", "shell": f"cp {original} $SIMWEB_OUT/field"},
        {"id": "use", "inputs": {"made": "make"}, "shell": "cat $SIMWEB_INPUT_made/field > /dev/null"},
    ]
    turns = []

    def renew():
        """New content, which the server can't have yet, and nothing left for the disk to write."""
        with open(original, "r+b") as file:
            file.write(os.urandom(16))
        os.sync()

    def simweb():
        renew()
        turns.append(run(stack, tasks))
        return turns[-1]

    def by_hand():
        subprocess.run(["cp", original, folder / "copy"], check=True)
        subprocess.run(["sync", folder / "copy"], check=True)
        with open(folder / "copy", "rb") as file:
            hashlib.file_digest(file, "sha256")
        subprocess.run(["cat", folder / "copy"], stdout=subprocess.DEVNULL, check=True)

    def floor():
        (folder / "copy").unlink(missing_ok=True)
        renew()
        return timed(by_hand)

    before = _disk_use(stack.data)
    bench.compare({"simweb": simweb, "cp, sync, hash, read": floor}, min(bench.repeats, 3))
    time.sleep(IDLE_SECONDS)
    each = (_disk_use(stack.data) - before) / len(turns)
    print(f"  on disk after {IDLE_SECONDS} s of idling: {each / size:.3f} times each output's size")
    print(f"  all of that excess together: {(each - size) * len(turns) / MIB:.0f} MiB")


def _disk_use(folder):
    return int(subprocess.run(["du", "-sB1", folder], capture_output=True, check=False).stdout.split()[0])


def stalled(bench):
    """A status request beside 200 stalled downloads and 200 stalled uploads, against none. At most twice."""
    stack = bench.stack
    content = os.urandom(32 * MIB)
    sha256 = hashlib.sha256(content).hexdigest()
    stack.http.put(f"blobs/{sha256}/", content=content).raise_for_status()
    status = f"runs/{stack.last_run['id']}/"
    web = psutil.Process(stack.pid("web"))
    loads = []

    def ask():
        time.sleep(1)  # the rate limit's bucket fills again, and the transfers have stalled
        return statistics.median(timed(lambda: stack.get(status)) for _ in range(100))

    def connect(connections, line, length=0):
        client = connections.enter_context(socket.socket())
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        client.settimeout(60)
        client.connect(("127.0.0.1", stack.port))
        headers = f"Host: 127.0.0.1\r\nAuthorization: Bearer {stack.token}\r\nContent-Length: {length}"
        client.sendall(f"{line} HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        return client

    def beside_transfers():
        with ExitStack() as connections:
            for _ in range(STALLED):
                download = connect(connections, f"GET /api/v1/blobs/{sha256}/")
                assert download.recv(12) == b"HTTP/1.1 200"
                upload = connect(connections, f"PUT /api/v1/blobs/{os.urandom(32).hex()}/", len(content))
                upload.sendall(content[: MIB * 3 // 4])
            seconds = ask()
            drafts = list((stack.data / "blobs/arriving").iterdir())
            assert len(drafts) == STALLED, f"{len(drafts)} uploads are under way"
            loads.append((web.num_threads(), web.memory_info().rss))
            return seconds

    bench.compare({"beside them": beside_transfers, "idle": ask}, min(bench.repeats, 3))
    threads, memory = max(loads)
    print(f"  the web process then has {threads} threads and {memory / MIB:.0f} MiB")


def big_answers(bench):
    """Peak memory for reproduce and compare/units/, on 50,000 units against 5,000. At most 1.5 times."""
    small, large = (_answer_peaks(bench, int(units * SCALE)) for units in (5000, 50_000))
    for name in small:
        sizes = f"{large[name] / MIB:.0f} MiB against {small[name] / MIB:.0f} MiB"
        print(f"  {name:28} {sizes}, or {large[name] / small[name]:.2f} times", flush=True)


def _answer_peaks(bench, units):
    stack = bench.new_stack()
    code = "def solve(x):\n    return {f'key{n}': float(x) * n for n in range(10)}\n"
    task = {
        "id": "a",
        "call": "model.py:solve",
        "reuse_process": True,
        "sweep": {"zip": {"x": list(range(units))}},
    }
    run(stack, [task], files={"model.py": code})
    first = stack.last_run["id"]
    web = psutil.Process(stack.pid("web"))
    peaks = {}

    _forget_peak(web)
    command = [*stack.command, "reproduce", str(first)]
    with subprocess.Popen(
        command, env=stack.env, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    ) as client:
        watcher = threading.Thread(target=_watch, args=(client, peaks, "reproduce, the command"))
        watcher.start()
        printed = client.stdout.read()
    watcher.join()
    assert client.returncode == 0 and b"is identical to" in printed, printed[-2000:]
    peaks["reproduce, web process"] = peak_memory(web)

    _forget_peak(web)
    start = time.perf_counter()
    reply = stack.http.get("compare/units/", params={"runs": f"{first},{first + 1}"}, timeout=600)
    seconds = time.perf_counter() - start
    assert len(reply.json()["units"]) == units
    peaks["compare/units/, web process"] = peak_memory(web)
    print(
        f"  {units:,} units: reproduce prints {len(printed):,} bytes; "
        f"compare/units/ gives {len(reply.content):,} in {seconds:.1f} s",
        flush=True,
    )
    stack.stop()
    return peaks


def _forget_peak(process):
    Path(f"/proc/{process.pid}/clear_refs").write_text("5")


def _watch(process, peaks, name):
    """The kernel's own figure for a child would count the benchmark, from which it was forked."""
    with suppress(OSError, IndexError):  # it has ended
        while True:
            time.sleep(0.02)
            peaks[name] = peak_memory(process)


WORKLOADS = [large_output, stalled, big_answers]
