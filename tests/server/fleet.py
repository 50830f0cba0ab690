"""A host that speaks the real protocol through the real views, and does only what a test tells it to.

With it a test can stop between any two messages. tests/e2e has the same stories with real workers.
"""

import hashlib
import json
import time

from django.test import Client

from runs import accounts
from workers.protocol import VERSION
from workers.protocol.orders import Lease, Orders
from workers.protocol.reports import Reply, Report


class Api(Client):
    """Paths lie under /api/v1/, and bodies are JSON."""

    def __init__(self, secret):
        super().__init__(headers={"Authorization": f"Bearer {secret}"} if secret else {})
        self.secret = secret

    def call(self, method, path, body=None, expect=None, **extra):
        data = body if isinstance(body, bytes) else b"" if body is None else json.dumps(body)
        extra.setdefault("content_type", "application/json")
        response = self.generic(method, f"/api/v1/{path}", data, **extra)
        assert response.status_code == expect if expect else response.status_code < 300, response.getvalue()
        return response

    def read(self, path):
        return self.call("GET", path).json()

    def snapshot(self, files):
        entries = []
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            entries.append({"path": path, "sha256": hashlib.sha256(data).hexdigest()})
            self.call("PUT", f"blobs/{entries[-1]['sha256']}/", data)
        return self.call("POST", "snapshots/", {"files": entries}).json()["id"]

    def submit(self, workflow, files=None, **fields):
        """Gives the run's id."""
        if files is not None:
            fields["sources"] = [{"name": "source", "snapshot": self.snapshot(files)}]
        return self.call("POST", "runs/", {"workflow": workflow, **fields}, 201).json()["id"]

    def refusal(self, workflow, status=400, **fields):
        return self.call("POST", "runs/", {"workflow": workflow, **fields}, status).json()["detail"]

    def run(self, run):
        return self.read(f"runs/{run}/")

    def task(self, run, name):
        return next(task for task in self.run(run)["tasks"] if task["id"] == name)

    def units(self, run, task):
        return self.read(f"runs/{run}/tasks/{task}/units/?limit=1000")["results"]

    def outcomes(self, run, task, index=0):
        return [attempt["outcome"] for attempt in self.units(run, task)[index]["attempts"]]


class FakeHost:
    def __init__(self, name, schedule, **capabilities):
        self.row = accounts.ensure_host(name)
        self.token, secret = accounts.create_token(self.row)
        self.api, self.schedule, self.instance = Api(secret), schedule, f"{name}-1"
        self.capabilities = {"cpus": 1, "memory": 16 * 10**9} | capabilities
        self.held, self.inbox, self.skew = {}, [], 0
        self.register()

    def register(self, expect=200, **fields):
        hello = {"version": VERSION, "instance": self.instance, "capabilities": self.capabilities} | fields
        return self.api.call("POST", "host/register/", hello, expect).json()

    def deliver(self, encoded):
        self.inbox += Orders.model_validate({"orders": [json.loads(order) for order in encoded]}).orders

    def orders(self):
        """Let the scheduler make a pass, and take what it has sent here."""
        self.schedule()
        orders, self.inbox = self.inbox, []
        self.held |= {order.id: order for order in orders if isinstance(order, Lease)}
        return orders

    def leases(self):
        return [order for order in self.orders() if isinstance(order, Lease)]

    def lease(self):
        [lease] = self.leases()
        return lease

    def report(self, *events, expect=200, **fields):
        body = {"instance": self.instance, "sent_at": self.now(), "held": list(self.held), "events": events}
        response = self.api.call(
            "POST", "host/report/", Report.model_validate(body | fields).model_dump(), expect
        )
        if expect != 200:
            return response.json()
        reply = Reply.model_validate(response.json())
        for event in () if reply.rewind or reply.missing else events:
            if event["kind"] == "closed":
                self.held.pop(event["lease"], None)
        return reply

    def now(self):
        return time.time() + self.skew

    def start(self, lease, index=None):
        index = lease.units[0].index if index is None else index
        return self.report({"kind": "started", "lease": lease.id, "index": index, "at": self.now()})

    def finish(self, lease, outcome="succeeded", *, indexes=None, close=True, **result):
        """Each of `summary`, `outputs` ({path: text}) and `log` may be a function of the unit."""
        events, blobs, chunks = [], {}, []
        for unit in lease.units:
            if indexes is None or unit.index in indexes:
                given = {name: value(unit) if callable(value) else value for name, value in result.items()}
                events.append(self.finished(lease, unit, outcome, blobs, chunks, **given))
        closing = [{"kind": "closed", "lease": lease.id}] if close else []
        return self.report(*events, *closing, blobs=blobs, chunks=chunks)

    def finished(self, lease, unit, outcome, blobs, chunks, *, summary=None, outputs=(), log=b"", **fields):
        files = dict(outputs) | ({} if summary is None else {"summary.json": json.dumps(summary)})
        if "checkpoint" in fields:
            fields["checkpoint"] = entries(fields["checkpoint"], blobs)
        if log:
            chunks.append({"lease": lease.id, "index": unit.index, "offset": 0, "data": log})
        return {
            "kind": "finished",
            "lease": lease.id,
            "index": unit.index,
            "outcome": outcome(unit) if callable(outcome) else outcome,
            "exit_code": {"succeeded": 0, "failed": 1}.get(outcome),
            "started_at": self.now(),
            "ended_at": self.now(),
            "log_size": len(log),
            "outputs": entries(files, blobs),
            **fields,
        }

    def work(self, outcome="succeeded", **result):
        """Finish every lease until no more come. Gives them all."""
        done = []
        while leases := self.leases():
            for lease in leases:
                self.finish(lease, outcome, **result)
            done += leases
        return done


def entries(files, blobs):
    listed = []
    for path, content in sorted(files.items()):
        data = content.encode() if isinstance(content, str) else content
        blobs[sha256 := hashlib.sha256(data).hexdigest()] = data
        listed.append({"path": path, "sha256": sha256, "size": len(data), "executable": False})
    return listed
