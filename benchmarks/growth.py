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
from contextlib import closing, suppress
from functools import partial
from urllib.parse import urlsplit

import httpx
import psutil
import redis

from benchmarks.bench import MIB, cpu_seconds, parts, peak_memory, run, scaled, timed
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
    scheduler = parts(stack)["scheduler"]
    errands = [0]

    def ask(state):
        for errand in scheduler.children():
            with suppress(OSError, IndexError):  # it has ended
                errands.append(peak_memory(errand))
        answers.append(fetch(stack.http, f"runs/{state['id']}/tasks/a/units/"))
        answers.append(fetch(pages, f"/runs/{state['id']}/"))

    each = run(stack, sweep(units, run="true"), ask) / units
    peaks = {name: peak_memory(process) for name, process in parts(stack).items()}
    peaks["scheduler"] = max(peaks["scheduler"], *errands)  # one that grew with the sweep would show here
    stack.stop()
    return each, peaks, answers


def big_sweep(bench):
    """a unit of 100,000 × true against one of 10,000, with the API and the run's page asked once a second"""
    _compare_sweeps(bench, scaled(100_000), scaled(10_000), repeats=3)


def huge_sweep(bench):
    """the same for 1,000,000 against 100,000. At most 1.2 times the time a unit, and 1.5 times the memory."""
    _compare_sweeps(bench, scaled(1_000_000), scaled(100_000), repeats=1)


def _compare_sweeps(bench, large, small, repeats):
    peaks, answers = {}, []

    def measure(units):
        each, peaks[units], waits = _watched_sweep(bench, units)
        answers.extend(waits)
        return each

    bench.compare({f"{units:,}": partial(measure, units) for units in (large, small)}, repeats)
    ratios = (f"{name} {peak / peaks[small][name]:.2f}" for name, peak in peaks[large].items())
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
passes = timeit.repeat(Dispatcher().run_pass, timer=time.process_time, number=1, repeat=7)
print(passes[0], statistics.median(passes))
"""
SILENCES = "from runs.models import Event; print(Event.objects.filter(kind='host.offline').count())"
WATCHED_SECONDS = 30  # long enough for a host to be marked silent


def long_queue(bench):
    """the scheduler's CPU time for a run, with 10,000 runs queued against 1,000. At most 1.3 times."""
    turns = 3
    each = scaled(100)
    ways = {
        f"{queued:,} queued": _Queue(bench, queued + turns * (each + 10), each).cpu_a_run
        for queued in (scaled(10_000), scaled(1000))
    }
    bench.compare(ways, turns)


class _Queue:
    """Runs of one task each, which a real worker gets through only while a gate is open."""

    def __init__(self, bench, length, each):
        self.stack = bench.new_stack()
        self.gate = bench.folder() / "gate"
        self.each = each
        # They take too long to share a slot, so each costs passes of its own.
        command = f"until [ -e {self.gate} ]; do sleep 0.2; done; sleep 0.15"
        for number in range(length):
            self.stack.submit({"tasks": [{"id": "a", "shell": f"{command} # {number}"}]})

    def _succeeded(self):
        with closing(sqlite3.connect(self.stack.data / "simweb.sqlite3")) as database:
            return database.execute("SELECT count(*) FROM runs_run WHERE state = 'succeeded'").fetchone()[0]

    def cpu_a_run(self):
        scheduler = parts(self.stack)["scheduler"]
        runs_before = self._succeeded()
        cpu_before = cpu_seconds(scheduler)
        self.gate.touch()
        until(lambda: self._succeeded() >= runs_before + self.each, 600, "the runs to succeed")
        seconds = (cpu_seconds(scheduler) - cpu_before) / (self._succeeded() - runs_before)
        self.gate.unlink()
        return seconds


def many_hosts(bench):
    """1,000, 200 and 20 simulated hosts of 4 CPUs, with 10,000 queued tasks. None may be marked silent."""
    for hosts in (20, 200, 1000):
        _watch_hosts(bench, scaled(hosts))


def _watch_hosts(bench, count):
    stack, stop, hosts, threads = bench.new_stack("--no-worker"), threading.Event(), [], []
    bench.cleanup.callback(stop.set)
    for token in stack.admin("shell", "-v0", "-c", HOST_TOKENS.format(hosts=count)).stdout.split():
        # With no certificates to load, a client takes kilobytes and not megabytes.
        headers = {"Authorization": f"Bearer {token}"}
        http = httpx.Client(
            base_url=stack.http.base_url, headers=headers, timeout=60, trust_env=False, verify=False
        )
        hosts.append(SimulatedHost(bench.cleanup.enter_context(http), 4))
        threads.append(threading.Thread(target=hosts[-1].live, args=[stop], daemon=True))
        threads[-1].start()
    for part in range(0, scaled(10_000) + 4 * count, 80):
        stack.submit({"tasks": [{"id": f"t{n}", "run": f"solve {part + n}"} for n in range(80)]})
    until(lambda: sum(len(host.held) for host in hosts) >= 4 * count, 300, "every slot to be leased")
    watched = {name: psutil.Process(stack.pid(name)) for name in ("web", "scheduler")}
    before = {name: cpu_seconds(process) for name, process in watched.items()}
    time.sleep(WATCHED_SECONDS)
    shares = [
        f"{name} {(cpu_seconds(process) - before[name]) / WATCHED_SECONDS:.0%}"
        for name, process in watched.items()
    ]
    silent = stack.admin("shell", "-v0", "-c", SILENCES).stdout.strip()
    first, later = map(float, stack.admin("shell", "-v0", "-c", PASS).stdout.split())
    print(
        f"  {count:,} hosts: {silent} marked silent; of a core, {', '.join(shares)}; "
        f"CPU time of a pass {later * 1000:.0f} ms, and of a new scheduler's first {first * 1000:.0f} ms",
        flush=True,
    )
    stop.set()
    for thread in threads:
        thread.join()
    stack.stop()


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


WORKLOADS = [big_sweep, huge_sweep, many_runs, long_queue, many_hosts, big_log, idle]
