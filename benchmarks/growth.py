"""How the cost grows with the work."""

import base64
import json
import multiprocessing
import sqlite3
import statistics
import subprocess
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from urllib.parse import urlsplit

import httpx
import redis

from benchmarks.bench import MIB, parts, peak_memory, run, timed
from benchmarks.speed import log_socket, sweep
from tests.stack import until
from workers.protocol import HEARTBEAT_SECONDS, QUEUE, VERSION


def browser(bench, stack):
    client = bench.cleanup.enter_context(httpx.Client(base_url=stack.url, timeout=60, trust_env=False))
    client.get(link := stack.admin("token", "link", "viewer").stdout.strip())
    client.post(link, data={"csrfmiddlewaretoken": client.cookies["csrftoken"]})
    return client


def fetch(client, path):
    return timed(lambda: client.get(path).raise_for_status())


def _watched_sweep(bench, units):
    """On a new server: the seconds a unit, each part's peak memory, and the seconds of each answer."""
    stack, answers = bench.new_stack(), []
    pages = browser(bench, stack)

    def ask(state):
        answers.append(fetch(stack.http, f"runs/{state['id']}/tasks/a/units/"))
        answers.append(fetch(pages, f"/runs/{state['id']}/"))

    each = run(stack, sweep(units, run="true"), ask) / units
    peaks = {name: peak_memory(process) for name, process in parts(stack).items()}
    stack.stop()
    return each, peaks, answers


def big_sweep(bench):
    """a unit of 100,000 × true against one of 10,000, with the API and the run's page asked once a second"""
    peaks, answers = {}, []

    def measure(units):
        each, peaks[units], waits = _watched_sweep(bench, units)
        answers.extend(waits)
        return each

    bench.compare({f"{units:,}": partial(measure, units) for units in (100_000, 10_000)}, 3)
    ratios = (f"{name} {peak / peaks[10_000][name]:.2f}" for name, peak in peaks[100_000].items())
    print("  ratios of peak memory:", ", ".join(ratios))
    print(f"  answers in {statistics.median(answers) * 1000:.0f} ms, at worst {max(answers) * 1000:.0f} ms")


def multiply(stack, copies):
    """Copy the only run, with its task, unit, lease, attempt, values and events, straight in the database."""
    changes = {
        "run": {"id": "id + n", "group": "'g' || (n % 50)", "state": "iif(n % 20, state, 'failed')"},
        "task": {"id": "id + n", "run_id": "run_id + n"},
        "unit": {"id": "id + n", "task_id": "task_id + n"},
        "lease": {"id": "id || n", "run_id": "run_id + n", "task_id": "task_id + n"},
        "attempt": {"id": "id + n", "unit_id": "unit_id + n", "lease_id": "lease_id || n"},
        "runvalue": {"id": "NULL", "run_id": "run_id + n"},
        "event": {"id": "NULL", "run": "run + n"},
    }
    numbers = (
        f"WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {copies})"
    )
    with closing(sqlite3.connect(stack.data / "simweb.sqlite3", timeout=60)) as database, database:
        for table, changed in changes.items():
            columns = [row[1] for row in database.execute(f"PRAGMA table_info(runs_{table})")]
            values = ", ".join(changed.get(column, f'"{column}"') for column in columns)
            database.execute(f"{numbers} INSERT INTO runs_{table} SELECT {values} FROM numbers, runs_{table}")


class SimulatedHost:
    """Speaks the real protocol over HTTP and Redis. It takes leases, and holds them for ever."""

    def __init__(self, http, cpus):
        self.http, self.held = http, set()
        hello = {
            "version": VERSION,
            "instance": "simulated",
            "capabilities": {"cpus": cpus, "tags": ["simulated"]},
        }
        welcome = http.post("host/register/", json=hello).raise_for_status().json()
        url, self.queue = urlsplit(welcome["redis_url"]), welcome["key_prefix"] + QUEUE
        self.redis = redis.Redis("127.0.0.1", url.port, username=url.username, password=url.password)

    def report(self, **fields):
        report = {"instance": "simulated", "sent_at": time.time(), "held": list(self.held), **fields}
        self.http.post("host/report/", json=report).raise_for_status()

    def live(self, stop):
        while not stop.is_set():
            if message := self.redis.brpop([self.queue], HEARTBEAT_SECONDS):
                [document], *_ = json.loads(base64.b64decode(json.loads(message[1])["body"]))
                self.held |= {
                    order["id"] for order in json.loads(document)["orders"] if order["kind"] == "lease"
                }
            self.report()


def many_runs(bench):
    """100,000 stored runs against 1,000"""
    ways = {}
    for runs in (100_000, 1000):
        stack = bench.new_stack()
        stack.wait(stack.submit("params: {dt: 1}\ntasks: [{id: a, run: 'true'}]"))
        multiply(stack, runs - 1)
        assert stack.get("runs/")["results"][0]["id"] == runs
        pages, host = (
            browser(bench, stack),
            SimulatedHost(stack.http_as(stack.token_for("idle", host=True)), 0),
        )

        def submit(stack=stack):
            seconds = timed(lambda: stack.submit("tasks: [{id: a, run: 'true'}]"))
            stack.wait(stack.get("runs/", limit=1)["results"][0])
            return seconds

        for name, way in {
            "list": lambda s=stack: fetch(s.http, "runs/?limit=20"),
            "filter": lambda s=stack: fetch(s.http, "runs/?limit=10&state=failed&group=g10&owner=admin"),
            "list page": lambda p=pages: fetch(p, "/"),
            "run page": lambda p=pages: fetch(p, "/runs/500/"),
            "submission": submit,
            "heartbeat": lambda h=host: timed(h.report),
        }.items():
            ways.setdefault(name, {})[f"{name}, {runs:,}"] = way
    for pair in ways.values():
        bench.compare(pair, 3 * bench.repeats)


HOST_TOKENS = """
from runs import accounts
for n in range({hosts}): print(accounts.create_token(accounts.ensure_host(f"h{{n}}"))[1])
"""
PASS = """
import statistics, time, timeit
from runs.scheduling.dispatch import Dispatcher
print(statistics.median(timeit.repeat(Dispatcher().run_pass, number=1, repeat=7)))
"""


def many_hosts(bench):
    """a scheduling pass over 10,000 queued tasks, with 200 simulated hosts of 4 CPUs against 20"""
    passes = {hosts: _pass_with(bench, hosts) for hosts in (20, 200)}
    print(f"  200 hosts / 20 hosts = {passes[200] / passes[20]:.2f}")


def _pass_with(bench, count):
    stack, stop, hosts, threads = bench.new_stack("--no-worker"), threading.Event(), [], []
    for token in stack.admin("shell", "-v0", "-c", HOST_TOKENS.format(hosts=count)).stdout.split():
        hosts.append(SimulatedHost(stack.http_as(token), 4))
        threads.append(threading.Thread(target=hosts[-1].live, args=[stop], daemon=True))
        threads[-1].start()
    for part in range(0, 10_000 + 4 * count, 80):
        stack.submit({"tasks": [{"id": f"t{n}", "run": f"solve {part + n}"} for n in range(80)]})
    until(lambda: sum(len(host.held) for host in hosts) == 4 * count, 300, "every slot to be leased")
    seconds = float(stack.admin("shell", "-v0", "-c", PASS).stdout)
    time.sleep(15)  # long enough for a host to be marked silent
    silent = stack.admin(
        "shell",
        "-v0",
        "-c",
        "from runs.models import Event as E; print(E.objects.filter(kind='host.offline').count())",
    )
    print(
        f"  {count} hosts: {seconds * 1000:.0f} ms a pass; {silent.stdout.strip()} marked silent", flush=True
    )
    stop.set()
    for thread in threads:
        thread.join()
    stack.stop()
    return seconds


def _view(stack, job, viewers, results):
    def view():
        checksum = size = 0
        with log_socket(stack, job, ping_interval=None) as frames:
            results.put(None)
            for frame in frames:
                checksum, size = zlib.crc32(frame, checksum), size + len(frame)
        results.put((checksum, size))

    with ThreadPoolExecutor(viewers) as pool:
        for viewer in [pool.submit(view) for _ in range(viewers)]:
            viewer.result()


def big_log(bench):
    """a unit that prints 1 GB, to 50 viewers of which one stalls until the others have it all"""
    stack, gate, printer = bench.stack, bench.folder() / "gate", "seq 200000000 | head -c 1000000000"
    job = stack.submit(
        {"tasks": [{"id": "a", "shell": f"until [ -e {gate} ]; do sleep 0.1; done; {printer} || true"}]}
    )
    before, results = (
        {name: process.memory_info().rss for name, process in parts(stack).items()},
        multiprocessing.Queue(),
    )
    for _ in range(7):
        multiprocessing.Process(target=_view, args=[stack, job, 7, results]).start()
    assert [results.get(timeout=60) for _ in range(49)] == [None] * 49
    with log_socket(stack, job, max_queue=1, ping_interval=None) as stalled:
        start = time.perf_counter()
        gate.touch()
        seen = [results.get(timeout=900) for _ in range(49)]
        seconds, checksum, size = time.perf_counter() - start, 0, 0
        for frame in stalled:
            checksum, size = zlib.crc32(frame, checksum), size + len(frame)
    with subprocess.Popen(printer, shell=True, stdout=subprocess.PIPE) as original:
        expected = 0
        while piece := original.stdout.read(MIB):
            expected = zlib.crc32(piece, expected)
    assert {*seen, (checksum, size)} == {(expected, 10**9)}
    grown = ", ".join(
        f"{name} {(peak_memory(p) - before[name]) / MIB:.0f}" for name, p in parts(stack).items()
    )
    print(f"  all 50 exact; 49 had it after {seconds:.0f} s; growth in MiB: {grown}")


def idle(bench):
    """all of `simweb up`, for 30 s after a run and a look at its page"""
    stack = bench.stack
    fetch(browser(bench, stack), f"/runs/{stack.last_run['id']}/")
    time.sleep(5)
    processes = stack.processes()
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(30)
    share = (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / 30
    resident, proportional = (
        sum(getattr(p.memory_full_info(), kind) for p in processes) / MIB for kind in ("rss", "pss")
    )
    each = ", ".join(
        f"{name} {process.memory_info().rss / MIB:.0f}" for name, process in parts(stack).items()
    )
    print(f"  {share:.1%} of a core; {proportional:.0f} MiB PSS; {resident:.0f} MiB RSS ({each})")


WORKLOADS = [big_sweep, many_runs, many_hosts, big_log, idle]
