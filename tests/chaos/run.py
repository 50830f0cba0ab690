"""Seeded crashes and network cuts under a sweep: `make chaos`. Needs root, for network namespaces.

Each seed starts PostgreSQL, a server and three workers on hosts of their own, and injects every
kind of fault, in an order and at points of the sweep that the seed chooses.
"""

import argparse
import hashlib
import os
import random
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import ExitStack, suppress
from itertools import accumulate

import redis

from tests.chaos.studies import Studies
from tests.network import PrivateNetwork, remote_worker
from tests.postgres import Postgres
from tests.stack import FINAL, Stack, until

HOSTS = ("one", "two", "three")
HOST_TIMEOUT = 6
WORKFLOW = """
seed: 7
params: {ledger: "", units: "", seats: 0}
tasks:
  - id: sweep
    sweep: {count: "{{ units }}"}
    preemptible: false  # or the runs of the loop and the bisection would rightly make units run twice
    resources: {licences: {solver: "{{ seats }}"}}
    shell: |
      # A file for each process, with the times of its signs of life.
      alive="$SIMWEB_PARAM_ledger.alive/$SIMWEB_RUN-$SIMWEB_INDEX-$SIMWEB_ATTEMPT"
      echo "$EPOCHREALTIME" > "$alive"
      echo "$SIMWEB_RUN $SIMWEB_INDEX $SIMWEB_ATTEMPT" >> "$SIMWEB_PARAM_ledger"
      echo "begin $SIMWEB_INDEX"
      sleep 0.0$((SIMWEB_UNIT_SEED % 10))
      echo "{\\"value\\": $SIMWEB_UNIT_SEED}" > "$SIMWEB_OUT/summary.json"
      echo "end $SIMWEB_INDEX"
      # With seats, some units outlast the host's timeout, so that they are lost while they run.
      if [ "$SIMWEB_PARAM_seats" = 1 ] && [ $((SIMWEB_INDEX % 20)) = 0 ]; then
        for _ in {1..50}; do sleep 0.2; echo "$EPOCHREALTIME" >> "$alive"; done
      fi
      echo "$EPOCHREALTIME" >> "$alive"
  - id: merge
    inputs: {all: sweep}
    shell: |
      cd "$SIMWEB_INPUT_all"
      cut -d, -f1,2,5- units.csv | cat - $(ls -v */summary.json) > "$SIMWEB_OUT/merged"
"""


class Lab(ExitStack):
    def __enter__(self):
        super().__enter__()
        self.network = self.enter_context(PrivateNetwork())
        self.postgres = self.enter_context(Postgres())
        env = {"SIMWEB_DATABASE_URL": self.postgres.url, "SIMWEB_HOST_TIMEOUT": str(HOST_TIMEOUT)}
        self.stack = self.enter_context(Stack("--bind", "0.0.0.0", "--no-worker", env=env))
        self.ledger = self.stack.folder / "ledger"
        self.alive = self.stack.folder / "ledger.alive"
        self.alive.mkdir()
        for name in HOSTS:
            self.start_worker(name)
        return self

    def start_worker(self, name):
        remote_worker(self.stack, self.network, name, "--cpus", "2")

    def submit(self, units, seats=0):
        if seats:
            self.stack.admin("licence", "set", "solver", str(seats))
        params = {"ledger": str(self.ledger), "units": str(units), "seats": "1" if seats else "0"}
        return self.stack.submit(WORKFLOW, params=params)["id"]

    def most_at_once(self, run):
        steps = []
        for file in self.alive.glob(f"{run}-*"):
            if times := [float(time.replace(",", ".")) for time in file.read_text().split()]:
                steps += [(times[0], 1), (times[-1], -1)]
        return max(accumulate(step for _, step in sorted(steps)))

    def read(self, path):
        """Through any outage."""
        return until(lambda: (reply := self.stack.http.get(path)).is_success and reply, 120, path)

    def all_of(self, path):
        while path:
            page = self.read(path).json()
            yield from page["results"]
            path = page["next"]

    def lost_hosts(self, run):
        events = self.all_of(f"events/?run={run}&limit=1000")
        return {event["host"] for event in events if " was silent for " in event["message"]}

    def starts(self, run):
        lines = self.ledger.read_text().splitlines() if self.ledger.exists() else []
        return [
            (index, attempt) for of, index, attempt in (map(int, line.split()) for line in lines) if of == run
        ]

    def merged(self, run):
        until(
            lambda: self.read(f"runs/{run}/wait/?timeout=5").json()["state"] in FINAL, 300, "the run to end"
        )
        ended = self.read(f"runs/{run}/").json()
        assert ended["state"] == "succeeded", ended["message"]
        return hashlib.sha256(self.read(f"runs/{run}/tasks/merge/units/0/outputs/merged").content).hexdigest()

    def kill_part(self, part):
        pid = self.stack.pid(part)
        os.kill(pid, signal.SIGKILL)
        until(lambda: self.stack.pid(part) != pid, what=f"{part} to be restarted")

    def kill_worker(self, name, down_for):
        self.stack.workers[name].kill()
        self.stack.workers[name].wait()
        time.sleep(down_for)  # the length of the fault, not a wait for anything
        self.read("me/")
        self.start_worker(name)

    def flush_redis(self):
        def flushed():
            with suppress(redis.RedisError):
                return redis.Redis.from_url(
                    (self.stack.data / "run/redis.url").read_text().strip()
                ).flushall()

        until(flushed)

    def restart_postgres(self):
        self.postgres.crash()
        self.postgres.start()

    def cut(self, name, seconds):
        self.network.cut(name)
        time.sleep(seconds)
        self.network.mend(name)


def disturb(lab, run, units, dice):
    faults = [
        lambda: lab.kill_part("web"),
        lambda: lab.kill_part("scheduler"),
        lambda: lab.kill_part("redis"),
        lambda: lab.kill_worker(dice.choice(HOSTS), 0),
        lambda: lab.kill_worker(dice.choice(HOSTS), dice.uniform(0, HOST_TIMEOUT + 3)),
        lambda: lab.cut(dice.choice(HOSTS), dice.uniform(HOST_TIMEOUT - 2, HOST_TIMEOUT + 4)),
        lab.flush_redis,
        lab.restart_postgres,
    ]
    dice.shuffle(faults)
    during = 0
    for fault, share in zip(faults, sorted(dice.uniform(0, 0.5) for _ in faults), strict=True):
        until(lambda share=share: len(lab.starts(run)) > share * units, 120, "the sweep to go on")
        during += len(dict(lab.starts(run))) < units
        fault()
    return f"{during} of {len(faults)} faults before the last unit started"


def verify(lab, run, units, seats):
    lost = lab.lost_hosts(run)
    starts = lab.starts(run)
    assert max(Counter(starts).values()) == 1, "an attempt started twice"
    times = Counter(index for index, _ in starts)
    listed = list(lab.all_of(f"runs/{run}/tasks/sweep/units/?limit=1000"))
    assert [unit["index"] for unit in listed] == list(range(units)) == sorted(times)
    for unit in listed:
        index, attempts = unit["index"], unit["attempts"]
        assert [a["number"] for a in attempts if a["outcome"] == "succeeded"] == [unit["attempt"]], unit
        assert times[index] == 1 or lost & {a["host"] for a in attempts[:-1]}, f"ran twice: {unit}"
        log = lab.read(f"runs/{run}/tasks/sweep/units/{index}/log/").text
        assert log == f"begin {index}\nend {index}\n", f"unit {index} has the log {log!r}"
    until(lambda: not any(host["leases"] for host in lab.all_of("hosts/")), what="every lease to close")
    until(lambda: not any(pool["in_use"] for pool in lab.all_of("licences/")), what="every seat to be free")
    most = lab.most_at_once(run)
    assert not seats or most <= seats, f"{most} units ran at once"
    for worker in lab.stack.workers.values():
        worker.send_signal(signal.SIGINT)
    lab.stack.stop()
    until(lambda: not lab.stack.processes(), 30, "every process to end")
    return f"{len(starts) - units} repeated, {len(lost)} hosts declared lost, at most {most} at once"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first", type=int, default=1, help="the first seed")
    parser.add_argument("--units", type=int, default=2000)
    parser.add_argument("--seats", type=int, default=0, help="of a pool from which each unit takes one")
    args = parser.parse_args()
    expected, failed = None, 0
    for seed in range(args.first, args.first + args.seeds):
        try:
            with Lab() as lab:
                # The merged table holds the run's parameters, so this one asks for seats too, but has plenty.
                plenty = args.seats and args.units
                expected = expected or lab.merged(lab.submit(args.units, plenty))
                studies = Studies(lab, random.Random(seed))
                run = lab.submit(args.units, args.seats)
                faults = disturb(lab, run, args.units, random.Random(seed))
                faults += f"; {studies.verify()}"
                assert lab.merged(run) == expected, "the merged output differs from an undisturbed run's"
                print(f"seed {seed}: {faults}; {verify(lab, run, args.units, args.seats)}", flush=True)
                lab.stack.log_file.unlink()  # the stack prints its log as it closes
        except Exception:
            failed += 1
            print(f"seed {seed} FAILED\n{traceback.format_exc()}", flush=True)
    print(f"chaos: {args.seeds - failed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
