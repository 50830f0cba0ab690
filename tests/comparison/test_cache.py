"""The server's half of `cache: true`. tests/e2e/test_comparing.py has the host's half."""

import hashlib

import pytest

from runs.store import trees

FILES = {"sim.py": "1", "lib/m.py": "1", "plot.py": "1", "deck.in": "{{ dt }}", "sub/sim.py": "1"}


class Lab:
    """A host that, like a real one, answers `reused` when it is offered a result whose dependencies hold."""

    def __init__(self, admin, host):
        self.admin, self.host = admin, host
        self.records = True  # as a worker of 0.1.0 doesn't

    def computed(
        self, task=(), files=(), *, top=(), given="in", fingerprint="f", fails=False, lib="1", **fields
    ):
        """The units of the cached task that had to run."""
        cached = {"id": "sim", "run": "python3 sim.py", "cache": True, "inputs": {"start": "prepare"}} | dict(
            task
        )
        tasks = [{"id": "prepare", "run": "true"}, {key: v for key, v in cached.items() if v is not None}]
        snapshots = {"source": self.snapshot(FILES | dict(files)), "lib": self.snapshot({"l.py": lib})}
        sources = [{"name": name, "snapshot": snapshot} for name, snapshot in snapshots.items()]
        self.run = self.admin.submit(
            {"params": {"dt": "1"}, "tasks": tasks, **dict(top)}, sources=sources, **fields
        )
        ran = []
        while leases := self.host.leases():
            for lease in leases:
                if lease.task == "prepare":
                    self.host.finish(lease, outputs={"start": given})
                else:
                    ran += self.work(lease, fingerprint, "failed" if fails else "succeeded")
        return sorted((*unit.point.values(), unit.replicate) for unit in ran)

    def work(self, lease, fingerprint, outcome):
        holding = {key for key, needs in lease.dependencies.items() if needs.fingerprint == fingerprint}
        fresh = [unit for unit in lease.units if holding.isdisjoint(unit.results)]
        reused = [
            {"kind": "reused", "lease": lease.id, "index": unit.index, "result": result}
            for unit in lease.units
            for result in holding.intersection(unit.results)
        ]
        described = {"kind": "described", "lease": lease.id, "facts": {}, "fingerprint": fingerprint}
        if self.records:
            described["dependencies"] = {"fingerprint": fingerprint}
        self.host.report(described, *reused)
        result = {"summary": lambda unit: {"seed": unit.seed}, "outputs": {"o": "made"}, "log": b"worked"}
        self.host.finish(lease, outcome, indexes=[unit.index for unit in fresh], **result)
        return fresh

    def snapshot(self, files):
        """A value is content, or more fields of the entry."""
        texts = {path: item if isinstance(item, str) else "1" for path, item in files.items()}
        entries = []
        for entry in trees.entries(self.admin.snapshot(texts)):
            extra = item if isinstance(item := files[entry["path"]], dict) else {}
            entries.append({"path": entry["path"], **extra} if "link" in extra else entry | extra)
        return trees.make_snapshot(entries).id


@pytest.fixture
def lab(admin, fleet):
    return Lab(admin, fleet.add(cpus=2))


def test_an_identical_unit_is_reused_whole_and_names_its_first_run(lab, admin):
    assert lab.computed()
    first = lab.run
    assert not lab.computed() and not lab.computed(group="other")
    admin.call("DELETE", f"runs/{first}/")
    [unit] = admin.units(lab.run, "sim")
    assert unit["attempts"][0]["cached_from"] == first and "seed" in admin.task(lab.run, "sim")["summary"]
    path = f"runs/{lab.run}/tasks/sim/units/0/"
    assert admin.call("GET", f"{path}log/").getvalue() == b"worked"
    assert admin.read(f"{path}outputs/")["results"][0]["sha256"] == hashlib.sha256(b"made").hexdigest()


def test_a_result_that_came_without_its_dependencies_is_never_reused(lab):
    lab.records = False
    assert lab.computed() and lab.computed()
    lab.records = True
    assert lab.computed() and not lab.computed()


def test_a_task_counts_its_reused_units_by_the_run_that_computed_them(lab, admin):
    lab.computed({"sweep": {"grid": {"x": [1, 2]}}})
    first = lab.run
    lab.computed({"sweep": {"grid": {"x": [1, 2, 3]}}})
    second = lab.run
    assert not lab.computed({"sweep": {"grid": {"x": [1, 2, 3]}}})
    assert admin.task(first, "sim")["reused_from"] == []
    assert admin.task(lab.run, "sim")["reused_from"] == [
        {"run": first, "units": 2},
        {"run": second, "units": 1},
    ]


CHANGES = {
    "a file": {"files": {"lib/m.py": "2"}},
    "a new file": {"files": {"new.py": ""}},
    "a run bit": {"files": {"sim.py": {"executable": True}}},
    "another source": {"lib": "2"},
    "the starting folder": {"directory": "sub"},
    "the command": {"task": {"run": "python3 sim.py -v"}},
    "a parameter": {"params": {"dt": "2"}},
    "a parameter's spelling": {"params": {"dt": "1.0"}},
    "the seed": {"top": {"seed": 1}},
    "an input's content": {"given": "other"},
    "an input's name": {"task": {"inputs": {"begin": "prepare"}}},
    "a variable": {"task": {"env": {"MODE": "fast"}}},
    "the templates": {"task": {"templates": ["deck.in"]}},
    "the outputs kept": {"task": {"outputs": ["*.dat"]}},
    "the set-up": {"task": {"environment": {"setup": "module load gcc"}}},
    "the CPUs": {"task": {"resources": {"cpus": 2}}},
    "the host's environment": {"fingerprint": "g"},
    "asking for no cache": {"cache": False},
}


def test_changing_any_one_thing_that_determines_a_unit_misses(lab):
    assert lab.computed()
    assert [name for name, change in CHANGES.items() if not lab.computed(**change)] == []
    assert not lab.computed()


def test_a_result_computed_without_the_cache_replaces_the_older_one(lab, admin):
    assert lab.computed() and not lab.computed() and lab.computed(cache=False)
    fresh = lab.run
    assert not lab.computed()
    assert admin.units(lab.run, "sim")[0]["attempts"][0]["cached_from"] == fresh


def test_a_failure_is_never_reused(lab):
    assert lab.computed(fails=True) and lab.computed()


def test_extending_a_sweep_computes_only_the_new_points_and_replicates(lab, admin):
    def sweep(values, count):
        files = {"workflow.yaml": str((values, count))}
        return lab.computed({"sweep": {"grid": {"mu": values}, "count": count}}, files)

    assert sweep([2, 3], 2) == [("2", 0), ("2", 1), ("3", 0), ("3", 1)]
    assert sweep([1, 2, 3], 2) == [("1", 0), ("1", 1)]
    assert sweep([3], 3) == [("3", 2)]
    assert len({unit["summary"]["seed"] for unit in admin.units(lab.run, "sim")}) == 3


@pytest.mark.parametrize(
    ("task", "files", "reads_index"),
    [
        ({"run": "sim {{ index }}"}, {}, True),
        ({}, {"lib/m.py": "os.environ['SIMWEB_INDEX']"}, True),
        ({"templates": ["deck.in"]}, {"deck.in": "{{ index }}"}, True),
        ({"run": None, "call": "sim.py:f"}, {"sim.py": "def f(mu=(1),\n index=0): pass"}, True),
        ({"run": None, "call": "sim.py:f"}, {"sim.py": "def f(mu) -> int:\n return [mu].index(mu)"}, False),
    ],
)
def test_a_renumbered_point_runs_again_only_if_it_reads_its_index(lab, task, files, reads_index):
    lab.computed(task | {"sweep": {"grid": {"mu": [2]}}}, files)
    assert (("2", 0) in lab.computed(task | {"sweep": {"grid": {"mu": [1, 2]}}}, files)) == reads_index


def test_a_renumbered_point_runs_again_if_another_source_reads_its_index(lab):
    lab.computed({"sweep": {"grid": {"mu": [2]}}}, lib="$SIMWEB_INDEX")
    assert ("2", 0) in lab.computed({"sweep": {"grid": {"mu": [1, 2]}}}, lib="$SIMWEB_INDEX")


@pytest.mark.parametrize(
    ("globs", "files", "counting"),
    [
        (["lib/*.py"], {}, {"sim.py", "lib/m.py"}),
        (["lib"], {}, {"sim.py", "lib/m.py"}),
        (["*.py", "!plot.py"], {}, {"sim.py"}),
        (["!plot.py"], {}, {"sim.py", "lib/m.py"}),
        (["lbi/*.py"], {}, {"sim.py", "lib/m.py", "plot.py"}),
        (["now.py"], {"now.py": {"link": "here/m.py"}, "here": {"link": "lib"}}, {"sim.py", "lib/m.py"}),
    ],
)
def test_a_task_can_narrow_the_files_that_count(lab, globs, files, counting):
    task = {"cache": {"files": globs}}
    lab.computed(task, files)
    assert {
        path for path in ("sim.py", "lib/m.py", "plot.py") if lab.computed(task, files | {path: "2"})
    } == counting
