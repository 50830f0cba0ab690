"""A task's `results`, whichever launcher runs the unit."""

import json
import sys

from tests.contract.test_launchers import gate, is_in_pods
from tests.stack import until
from workers.protocol.orders import Limits, Stop


def values(result):
    return {name: json.loads(found.value) for name, found in result.results.items() if found.value}


def problems(result):
    return {name: found.problem for name, found in result.results.items() if found.problem}


def test_results_come_from_the_log_and_from_files_whether_kept_or_not(host):
    script = f"""
        echo "Loop time of 1.5 on 1 procs"
        printf 't,e\\n0,1\\n1,2\\n2,6\\n' >"$SIMWEB_OUT/history.csv"
        mkdir -p 'post/0.5' && printf '# Time Cd\\n1 0.25\\n2 0.5\\n' >post/0.5/forces.dat
        {sys.executable} -c 'import numpy; numpy.savez("field.npz", u=[[1, 7], [3, 2]])'
    """
    rules = {
        "seconds": {"pattern": r"Loop time of (\S+)"},
        "energy": {"file": "history.csv", "column": "e", "take": "mean", "skip": 1},
        "drag": {"file": "post/*/forces.dat", "column": "Cd"},
        "peak": {"file": "**/*.npz", "field": "u", "take": "max"},
    }
    result = host.run_one({"shell": script, "results": rules}, files={"case[1]/a": ""}, directory="case[1]")
    assert problems(result) == {}
    assert values(result) == {"seconds": 1.5, "energy": 4, "drag": 0.5, "peak": 7}
    assert [entry["path"] for entry in result.outputs] == ["history.csv"]
    curve = result.curves["energy"]
    assert (curve.against, curve.x, curve.y, curve.skipped_until) == ("t", [0, 1, 2], [1, 2, 6], 1)


def test_a_file_that_is_missing_doubled_stale_or_elsewhere_gives_no_value(host, tmp_path):
    (tmp_path / "secret").write_text("e=3\n")
    script = f"echo e=1 | tee a.dat b.dat new.txt again.log; ln -s {tmp_path}/secret link"
    globs = {
        "none": "x.dat",
        "two": "*.dat",
        "stale": "old.txt",
        "fresh": "*.txt",
        "out": "link",
        "again": "*.log",
    }
    rules = {name: {"file": glob, "pattern": r"e=(\S+)"} for name, glob in globs.items()}
    result = host.run_one(
        {"shell": script, "results": rules}, files={"old.txt": "e=2\n", "again.log": "e=1\n"}
    )
    assert values(result) == {"fresh": 1, "again": 1}
    found = problems(result)
    assert found["none"] == 'no file matches "x.dat"'
    assert found["two"] == '2 files match "*.dat", such as a.dat and b.dat, and it must be one'
    assert found["stale"] == "old.txt came with the code, and the unit did not write it"
    assert "a link that leads out of the unit's folder" in found["out"]


def test_a_required_result_that_is_missing_fails_the_unit_and_its_folder_stays(host):
    rules = {"e": {"pattern": r"e=(\S+)", "required": True}}
    result = host.run_one({"shell": "true", "results": rules}, outcome="failed")
    assert result.message == 'The required result "e" is missing: in the log, nothing matches its pattern.'
    assert result.exit_code == 0 and (result.folder or is_in_pods(host))


def test_a_program_that_fails_gives_curves_but_no_values(host):
    rules = {"e": {"pattern": r"e=(\S+)"}}
    result = host.run_one({"shell": "echo e=1; echo e=9; exit 3", "results": rules}, outcome="failed")
    assert result.results == {} and result.curves["e"].y == [1, 9]


def test_a_long_curve_hides_no_spike_and_no_nan(host):
    script = "seq 5000 | sed 's/.*/e=1/; 1234s/1/9/; 3457s/1/nan/'"
    curve = host.run_one({"shell": script, "results": {"e": {"pattern": r"e=(\S+)"}}}).curves["e"]
    drawn = dict(zip(curve.x, curve.y, strict=True))
    assert curve.sampled and (drawn[1234], drawn[3457]) == (9, None)


def test_a_log_that_lost_its_middle_gives_only_what_the_gap_cannot_change(host):
    rules = {take: {"pattern": r"e=(\S+)", "take": take} for take in ("first", "last", "mean", "count")}
    result = host.run_one({"shell": "seq -f e=%g 50000", "results": rules}, limits=Limits(log=20_000))
    assert values(result) == {"first": 1, "last": 50000}
    assert all("middle was left out" in problems(result)[take] for take in ("mean", "count"))


def test_the_log_of_a_unit_that_resumed_gives_no_mean(host):
    saved = host.run_one({"shell": 'echo 1 >"$SIMWEB_CHECKPOINT/state"; false'}, outcome="failed").checkpoint
    rules = {take: {"pattern": r"e=(\S+)", "take": take} for take in ("last", "mean")}
    result = host.run_one({"shell": "echo e=2", "results": rules}, units=[{"checkpoint": saved}])
    assert values(result) == {"last": 2}
    assert "went on from a checkpoint" in problems(result)["mean"]


def test_curves_of_the_log_and_of_a_file_arrive_while_the_unit_runs(host, tmp_path):
    script = f"""
        printf 'Step Temp\\n0 3\\n10 2\\n20 1' | tee thermo.txt
        {gate(tmp_path / "go")}
        echo .5 | tee -a thermo.txt
    """
    rules = {"log": {"column": "Temp"}, "file": {"file": "*.txt", "column": "Temp"}}
    lease = host.lease({"shell": script, "results": rules})
    (plotted, *_) = until(lambda: [event for event in host.of(lease, "plotted") if len(event.curves) == 2])
    (tmp_path / "go").touch()
    assert [curve.y for curve in plotted.curves.values()] == [[3, 2], [3, 2]]
    assert values(host.results(lease)[0]) == {"log": 1.5, "file": 1.5}


def test_a_watched_unit_gives_its_values_as_it_runs_and_when_it_is_stopped(host):
    script = """printf 'e=1\\ne=25\\ne=3' | tee "$SIMWEB_OUT/history"; sleep 600"""
    rule = {"pattern": r"e=(\S+)"}
    rules = {"log": rule, "file": rule | {"file": "history"}}
    lease = host.lease({"shell": script, "results": rules, "watched": True})
    until(lambda: any(values(event) == {"log": 25, "file": 25} for event in host.of(lease, "plotted")))
    host.send(Stop(lease=lease.id, outcome="cancelled", indexes=[0]))
    (result,) = host.results(lease)
    assert (result.outcome, result.exit_code, result.message) == ("cancelled", 143, "")
    assert values(result) == {"log": 25, "file": 25}
    assert host.files(result.outputs) == {"history": b"e=1\ne=25\ne=3"}


def test_a_cached_units_results_are_taken_from_its_kept_files_and_without_them_it_runs(host):
    work = {
        "shell": "echo e=1",
        "results": {"e": {"pattern": r"e=(\S+)"}, "b": {"file": "*.csv", "column": "b"}},
    }
    offer = {"earlier": host.described(host.run_one(work, cached=True, run=50)).dependencies}
    log, table = host.entries({"log": "e=4\n", "t.csv": "a,b\n1,2\n"})

    def offered(log):
        kept = {"attempt": 9, "names": ["e", "b"], "files": {"*.csv": table}, "log": log}
        units = [{"results": ["earlier"], "kept": {"earlier": kept}}]
        return host.lease(work, units=units, dependencies=offer, cached=True, run=51)

    lease = offered(log)
    assert host.results(lease) == []
    (reused,) = host.of(lease, "reused")
    assert (reused.taken_from, values(reused)) == (9, {"e": 4, "b": 2})
    assert values(host.results(offered(log | {"sha256": "0" * 64}))[0]) == {"e": 1}
