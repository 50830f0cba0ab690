"""A real cluster worker under the scripted server, with no scheduler or a stand-in. It needs no root."""

import json
import shlex

from tests.clusters import standins
from tests.stack import until
from tests.workers.rig import Rig


class Site(Rig):
    def __init__(self, folder, scheduler="none", **settings):
        super().__init__(folder)
        self.remote = folder / "re mote's"
        self.remote.mkdir()
        self.settings = {
            "scheduler": scheduler,
            "work_dir": str(self.remote),
            "poll": "0.3s",
            "file_delay": "3s",
        }
        if scheduler == "none":
            self.settings["limits"] = {"cpus": 8}
        else:
            self.standin = standins.install(scheduler, folder / "bin")
            self.settings["login_setup"] = f"PATH={self.standin}:$PATH"
        self.settings |= settings

    def start(self, *flags):
        (self.folder / "cluster.yaml").write_text(json.dumps(self.settings))
        self.start_worker("--cluster", self.folder / "cluster.yaml", *flags)
        return self

    def close(self):
        # Stand-ins give their jobs a bare environment.
        for script in self.remote.glob("*/units/*/unit.sh"):
            script.unlink()
        super().close()

    def sweep(self, count, work, **fields):
        """A lease for each unit, in one message."""
        leases = [self.make_lease(work, **fields) for _ in range(count)]
        for index, lease in enumerate(leases):
            lease.units[0] = lease.units[0].model_copy(update={"index": index})
        self.send(*leases)
        return leases

    def result(self, lease, outcome="succeeded"):
        (result,) = self.results(lease)
        assert result.outcome == outcome, (result, self.log(result))
        return result

    def job(self, lease, state=""):
        def listed():
            return [event for event in self.of(lease, "job") if event.id and state in event.state]

        return until(listed, what=f"a job that is {state!r}")[-1]

    def calls(self, command):
        lines = (self.standin / "calls").read_text().splitlines()
        return [line for line in lines if line.startswith(f"{command} ")]

    def unit_folder(self, lease):
        return until(lambda: next(self.remote.glob(f"*/units/{lease.id}"), None))

    def gate(self, name="go"):
        return f"until [ -e {shlex.quote(str(self.folder / name))} ]; do sleep 0.1; done"

    def open_gate(self, name="go"):
        (self.folder / name).touch()

    def is_tidy(self):
        return not any(
            next(self.remote.glob(f"*/{part}"), None) for part in ("units/*", "jobs/*", "queue/*/*")
        )
