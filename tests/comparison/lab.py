"""Bisections on hosts that a test plays, where a Python function stands for the simulation."""

from types import SimpleNamespace

from runs.operations import bisecting
from runs.store import blobs, trees

ONE_TASK = "tasks: [{id: solve, run: solve}]"


class Lab:
    """`program(unit)` gives a summary, or the arguments of `FakeHost.finish` under "finish"."""

    def __init__(self, api, fleet):
        self.api = api
        self.fleet = fleet
        self.hosts = []
        self.program = None
        self.ran = []  # each unit that a host has run
        self.rounds = 0

    def add_host(self, name="box", facts=None, **capabilities):
        host = self.fleet.add(name, **capabilities)
        host.name = name
        host.facts = facts or {}
        self.hosts.append(host)
        return host

    def run(self, files, workflow=ONE_TASK, **fields):
        if not self.hosts:
            self.add_host()
        number = self.api.submit(workflow, files, **fields)
        while self.work():
            pass
        return number

    def work(self):
        """End all that is running now, which takes one round. False if nothing was."""
        leases = [(host, lease) for host in self.hosts for lease in host.leases()]
        for host, lease in leases:
            facts = {"programs": {}} | host.facts
            host.report({"kind": "described", "lease": lease.id, "facts": facts, "fingerprint": "f"})
            for order in lease.units:
                unit = self._unit(host, lease, order)
                self.ran.append(unit)
                given = self.program(unit)
                result = given.get("finish") or {"summary": given}
                host.finish(lease, indexes=[order.index], close=order is lease.units[-1], **result)
        self.rounds += bool(leases)
        return bool(leases)

    def _unit(self, host, lease, order):
        def read(entries):
            return {entry["path"]: blobs.read(entry["sha256"]).decode() for entry in entries}

        return SimpleNamespace(
            run=lease.run,
            task=lease.task,
            host=host.name,
            seed=order.seed,
            params=lease.params | order.point,
            command=lease.work.run,
            files=read(entry for tree in lease.sources.values() for entry in trees.entries(tree)),
            inputs=read(entry for tree in lease.inputs.values() for entry in trees.entries(tree)),
        )

    def start(self, a, b, expect=201, **question):
        self.ran = []
        self.rounds = 0
        return self.api.call("POST", "bisections/", {"runs": [a, b], **question}, expect).json()

    def step(self, bisection):
        """As a scheduler that has just started, and so remembers nothing."""
        bisecting.step(bisection["id"], {})
        return self.api.read(f"bisections/{bisection['id']}/")

    def finish(self, bisection):
        for _ in range(200):
            if bisection["state"] not in ("queued", "running"):
                return bisection
            bisection = self.step(bisection)
            self.work()
        raise AssertionError(f"It doesn't end: {bisection}")

    def bisect(self, a, b, **question):
        return self.finish(self.start(a, b, **question))


def blamed(bisection):
    positions = [position for cause in bisection["causes"] for position in cause["changes"]]
    return [bisection["changes"][position]["label"] for position in positions]


def settings_file(**values):
    return "".join(f"{name} = {value}\n\n" for name, value in values.items())


def settings_in(text):
    pairs = (line.split(" = ") for line in text.splitlines() if line)
    return {name: float(value) for name, value in pairs}
