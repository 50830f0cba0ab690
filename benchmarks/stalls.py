"""What one person's large job costs everyone else."""

import sqlite3
import threading
import time
from contextlib import closing, contextmanager

from benchmarks.bench import scaled, timed
from tests.stack import until

PATIENCE = 1800
LIMIT = 10_000_000  # SIMWEB_MAX_UNITS, by default
WRITE_SECONDS = 0.02  # between the other person's writes
HOLD = "sleep 3600"


class Bystander:
    """Another person, who keeps changing the note of a run."""

    def __init__(self, stack):
        token = stack.token_for("bystander")
        self.http = stack.http_as(token)
        self.run = stack.wait(stack.submit("tasks: [{id: a, run: 'true'}]", token=token))["id"]

    def _write(self):
        self.http.patch(f"runs/{self.run}/", json={"note": str(time.time())}).raise_for_status()

    @contextmanager
    def beside(self, title):
        waits, errors = [], []
        is_over = threading.Event()

        def keep_writing():
            try:
                while not (waits and is_over.wait(WRITE_SECONDS)):
                    waits.append(timed(self._write))
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=keep_writing)
        start = time.perf_counter()
        thread.start()
        try:
            yield
        finally:
            is_over.set()
            thread.join()
        assert not errors, errors
        took = time.perf_counter() - start
        print(f"  {title:48} took {took:6.1f} s; the slowest write {max(waits) * 1000:5.0f} ms", flush=True)


def _until_queued(stack, run, units):
    def is_queued():
        counts = stack.run(run)["tasks"][-1]["counts"]
        return counts.get("queued", 0) + counts.get("running", 0) == units

    until(is_queued, PATIENCE, "every unit to be queued")


def _cancel(stack, run):
    stack.http.post(f"runs/{run['id']}/cancel/").raise_for_status()
    assert stack.wait(run, PATIENCE)["state"] == "cancelled"


def _statistics(bench, stack, bystander):
    units = scaled(2000)
    summary = bench.folder() / "summary.json"
    summary.write_text("{" + ", ".join(f'"k{key}": {key / 7}' for key in range(1000)) + "}")
    tasks = [
        {"id": "a", "shell": f"cp {summary} $SIMWEB_OUT", "sweep": {"count": units}},
        {"id": "b", "inputs": {"a": "a"}, "shell": "wc -l < $SIMWEB_INPUT_a/units.csv"},
    ]
    with bystander.beside(f"{units:,} units of 1,000 keys, and their units.csv"):
        ended = stack.wait(stack.submit({"tasks": tasks}), PATIENCE)
    assert ended["tasks"][0]["stats"]["k999"]["count"] == units
    assert int(stack.unit_log(ended, "b")) == units + 1


def _from_table(rows):
    write = f"(echo x,y; seq {rows} | sed 's/$/,0.5/') > $SIMWEB_OUT/points.csv"
    return {
        "tasks": [{"id": "a", "shell": write}, {"id": "b", "run": HOLD, "sweep": {"from": "a/points.csv"}}]
    }


def _tables(stack, bystander):
    rows = scaled(200_000)
    with bystander.beside(f"a `from` table of {rows:,} rows"):
        run = stack.submit(_from_table(rows))
        _until_queued(stack, run, rows)
    _cancel(stack, run)
    with bystander.beside(f"refusing one of {scaled(LIMIT) + 1:,} rows"):
        ended = stack.wait(stack.submit(_from_table(scaled(LIMIT) + 1)), PATIENCE)
    assert "over the limit" in ended["message"], ended["message"]


def _sample(stack, bystander):
    units = scaled(100_000)
    ranges = {name: {"low": 1, "high": 1000, "scale": "integer"} for name in "ab"}
    task = {"id": "a", "run": HOLD, "sweep": {"sample": {"n": units, "method": "lhs", "ranges": ranges}}}
    with bystander.beside(f"a sample of {units:,} whole numbers"):
        run = stack.submit({"tasks": [task]})
        _until_queued(stack, run, units)
    _cancel(stack, run)


def _life_of_a_sweep(stack, bystander):
    def is_gone():
        with closing(sqlite3.connect(stack.data / "simweb.sqlite3")) as database:
            return not database.execute("SELECT id FROM runs_run WHERE id = ?", [run["id"]]).fetchall()

    units = scaled(1_000_000)
    with bystander.beside(f"submitting {units:,} units"):
        run = stack.submit({"tasks": [{"id": "a", "run": HOLD, "sweep": {"count": units}}]})
        _until_queued(stack, run, units)
    with bystander.beside("cancelling them"):
        _cancel(stack, run)
    with bystander.beside("retrying them"):
        stack.http.post(f"runs/{run['id']}/retry/").raise_for_status()
        _until_queued(stack, run, units)
    _cancel(stack, run)
    with bystander.beside("deleting them"):
        stack.http.delete(f"runs/{run['id']}/").raise_for_status()
        until(is_gone, PATIENCE, "its rows to go")


def stalls(bench):
    """another person's slowest write, beside each kind of large job. At most 0.5 s."""
    stack = bench.new_stack(env={"SIMWEB_MAX_UNITS": str(scaled(LIMIT))})
    bystander = Bystander(stack)
    with bystander.beside("nothing"):
        time.sleep(3)
    _statistics(bench, stack, bystander)
    _tables(stack, bystander)
    _sample(stack, bystander)
    _life_of_a_sweep(stack, bystander)


WORKLOADS = [stalls]
