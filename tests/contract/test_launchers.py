"""What the server may count on, whichever launcher runs a unit."""

import hashlib
import os
import signal
import sys
import uuid
from pathlib import Path

import psutil
import pytest

from tests.stack import until
from workers.protocol.orders import Limits, Peek, Recall, Stop
from workers.units.data_fingerprints import HASHED_DATA_BYTES


def gate(path):
    return f"until [ -e {path} ]; do sleep 0.02; done"


def long_sleep():
    """A command that can be told from all others. A unit's process ids may be its container's own."""
    return f"sleep 600.{uuid.uuid4().int % 10**9}"


def is_running(command):
    return any(process.info["cmdline"] == command.split() for process in psutil.process_iter(["cmdline"]))


def is_in_pods(host):
    return host.capabilities.container_runtime == "kubernetes"


def peek(host, lease, path, offset=0):
    order = Peek(id=uuid.uuid4().hex, lease=lease.id, index=0, path=path, offset=offset)
    host.send(order)
    return until(lambda: [event for event in host.events if getattr(event, "id", "") == order.id])[0]


# Running


def test_a_unit_gets_its_files_and_values_and_gives_back_its_log_and_outputs(host):
    script = """
        cat model.txt "$SIMWEB_INPUT_mesh/cells"
        echo "$SIMWEB_PARAM_rate $SIMWEB_ATTEMPT" >&2
        echo '{"step": 1}' >>"$SIMWEB_PROGRESS"
        echo made >"$SIMWEB_OUT/result"
        echo beside >table.csv
    """
    result = host.run_one(
        {"shell": script, "outputs": ["*.csv"]},
        files={"model.txt": "model\n"},
        inputs={"mesh": host.tree({"cells": "cells\n"})},
        params={"rate": "0.10"},
        units=[{"attempt": 7}],
    )
    assert host.text(result) == "model\ncells\n0.10 7\n"
    assert host.log(result, stream="progress") == b'{"step": 1}\n'
    assert host.files(result.outputs) == {"result": b"made\n", "table.csv": b"beside\n"}
    assert (result.exit_code, result.message, result.warnings, result.folder) == (0, "", [], "")
    assert result.log_size == len(host.log(result))
    assert result.started_at <= result.ended_at


def test_a_lease_is_described_before_its_result_and_closed_last(host):
    lease = host.lease("true")
    host.results(lease)
    kinds = [event.kind for event in host.events if getattr(event, "lease", "") == lease.id]
    assert kinds.index("described") < kinds.index("finished")
    assert kinds[-1] == "closed"


def test_a_call_returns_its_summary(host):
    files = {"model.py": "def run(rate: float):\n    return {'double': 2 * rate}\n"}
    result = host.run_one({"call": "model:run"}, files=files, params={"rate": "1.5"})
    assert host.summary(result) == {"double": 3.0}


def test_nothing_of_a_unit_runs_on_after_its_result(host, tmp_path):
    stray = long_sleep()
    lease = host.lease(f"setsid {stray} >/dev/null 2>&1 & {gate(tmp_path / 'go')}")
    until(lambda: is_running(stray))
    (tmp_path / "go").touch()
    host.results(lease)
    until(lambda: not is_running(stray))


# Endings


def test_a_failed_unit_keeps_its_exit_code_outputs_checkpoint_and_folder(host):
    script = 'echo o >"$SIMWEB_OUT/o"; echo 2 >>"$SIMWEB_CHECKPOINT/c"; echo core >core; exit 3'
    result = host.run_one(script, units=[{"checkpoint": host.entries({"c": "1\n"})}], outcome="failed")
    assert (result.exit_code, result.message) == (3, "")
    assert host.files(result.outputs) == {"o": b"o\n"}
    assert host.files(result.checkpoint) == {"c": b"1\n2\n"}
    if is_in_pods(host):
        assert result.folder == ""  # it goes with the pod
    else:
        assert [path.read_text() for path in Path(result.folder).rglob("core")] == ["core\n"]


def test_an_unchanged_checkpoint_is_not_sent_again(host):
    result = host.run_one("exit 1", units=[{"checkpoint": host.entries({"c": "1\n"})}], outcome="failed")
    assert result.checkpoint is None


def test_a_unit_killed_by_a_signal_fails_and_names_the_signal(host):
    result = host.run_one("kill -USR1 $$", outcome="failed")
    assert result.exit_code == 128 + signal.SIGUSR1
    assert result.message == f"It was killed by signal {signal.SIGUSR1:d} (User defined signal 1)."


def test_a_command_that_is_not_there_fails_and_says_so(host):
    result = host.run_one({"run": ["no-such-solver"]}, outcome="failed")
    assert result.exit_code == 127
    assert "PATH" in result.message


@pytest.mark.parametrize(
    ("limit", "message"),
    [
        ("time", "It passed its time limit of 1 s."),
        ("idle_time", "It wrote no log or progress for 1 s (idle_time)."),
    ],
)
def test_a_unit_that_passes_a_limit_times_out(host, limit, message):
    assert host.run_one("sleep 600", grant={limit: 1}, outcome="timed_out").message == message


def test_an_output_that_cannot_be_kept_fails_a_unit_that_exited_well(host):
    script = 'head -c 2000 /dev/zero >"$SIMWEB_OUT/big"; echo s >"$SIMWEB_OUT/small"'
    result = host.run_one(script, limits=Limits(upload=1000), outcome="failed")
    assert result.exit_code == 0
    assert "'big' could not be kept" in result.message
    assert host.files(result.outputs) == {"small": b"s\n"}


@pytest.mark.parametrize("outcome", ["cancelled", "preempted"])
def test_a_stopped_unit_may_save_and_has_the_outcome_of_the_order(host, outcome):
    script = """trap 'echo saved >"$SIMWEB_CHECKPOINT/c"; exit 0' TERM; sleep 600 & echo up; wait"""
    lease = host.lease(script)
    host.wait_for_log(lease, "up")
    host.send(Stop(lease=lease.id, outcome=outcome))
    (result,) = host.results(lease)
    assert (result.outcome, result.folder) == (outcome, "")
    assert host.files(result.checkpoint) == {"c": b"saved\n"}


def test_a_log_past_its_limit_keeps_the_same_head_and_tail_everywhere(hosts):
    whole = "".join(f"{number}\n" for number in range(1, 100_001))
    notice = f"\n[simweb: {len(whole) - 19_800:,} bytes of the log were left out: it passed its limit.]\n"
    for host in hosts.values():
        result = host.run_one("seq 100000", limits=Limits(log=20_000))
        assert host.text(result) == whole[:14_800] + notice + whole[-5000:]
        assert len(result.warnings) == 1


def test_a_log_of_exactly_its_limit_is_whole(host):
    result = host.run_one("head -c 20000 /dev/zero", limits=Limits(log=20_000))
    assert (host.log(result), result.warnings) == (bytes(20_000), [])


# Orders


def test_a_running_units_files_can_be_seen_and_no_others(host, tmp_path):
    script = f'echo half >"$SIMWEB_OUT/f"; ln -s {tmp_path}/private link; echo up; {gate(tmp_path / "go")}'
    (tmp_path / "private").write_text("not the unit's")
    lease = host.lease(script, files={"model.txt": "m"})
    host.wait_for_log(lease, "up")
    until(lambda: host.of(lease, "started"))
    assert peek(host, lease, "").files == [
        {"path": "out/f", "size": 5},
        {"path": "work/model.txt", "size": 1},
    ]
    seen = peek(host, lease, "out/f")
    assert (seen.content, seen.size) == (b"half\n", 5)
    seen = peek(host, lease, "out/f", offset=2)
    assert (seen.content, seen.offset, seen.size) == (b"lf\n", 2, 5)
    assert peek(host, lease, "out/../log").error == "'out/../log' is not a path under out/ or work/."
    for path in ("out/none", "work/link"):
        assert peek(host, lease, path).error.startswith(f"{path!r} can't be read: ")
    (tmp_path / "go").touch()
    host.results(lease)
    assert peek(host, lease, "").error


def test_a_recall_is_answered_and_leaves_a_running_unit_alone(host, tmp_path):
    lease = host.lease(f"echo up; {gate(tmp_path / 'go')}")
    host.wait_for_log(lease, "up")
    host.send(Recall(lease=lease.id))
    assert until(lambda: host.of(lease, "released"))[0].indexes == []
    (tmp_path / "go").touch()
    assert [result.outcome for result in host.results(lease)] == ["succeeded"]


def test_a_lease_that_the_server_does_not_know_is_killed(host):
    command = long_sleep()
    lease = host.lease(f"exec {command}")
    until(lambda: is_running(command))
    host.unknown = [lease.id]
    until(lambda: not is_running(command) and lease.id not in host.held)
    host.unknown = []


def test_a_unit_outlives_its_worker_and_runs_once_with_its_log_whole(host, tmp_path):
    lease = host.lease(f"echo before; echo >>{tmp_path}/ran; {gate(tmp_path / 'go')}; echo after; exit 4")
    host.wait_for_log(lease, "before")
    host.stop_worker()
    (tmp_path / "go").touch()
    host.restart_worker()
    (result,) = host.results(lease)
    assert (result.exit_code, host.text(result)) == (4, "before\nafter\n")
    assert (tmp_path / "ran").read_text() == "\n"


# Provenance


def test_a_unit_whose_dependencies_hold_is_reused_and_not_run(host, tmp_path):
    script = f"echo >>{tmp_path}/ran"
    assert host.is_reused(host.run_one(script, cached=True), script)
    assert (tmp_path / "ran").read_text() == "\n"


def test_missing_data_fails_the_unit_by_name(host, tmp_path):
    result = host.run_one({"shell": "true", "data": {"mesh": f"{tmp_path}/none"}}, run=2, outcome="failed")
    assert f"has no {tmp_path}/none, which the task needs as its data 'mesh'." in result.message


def describe_on_each(hosts, work):
    # A launcher may remember a task's facts for a while, so each look is a new task.
    leases = [(host, host.lease(work, task=uuid.uuid4().hex)) for host in hosts.values()]
    return [host.described(host.results(lease)[0]) for host, lease in leases]


def data_on_each(hosts, **paths):
    """The fingerprints of these paths, on which all launchers must agree."""
    work = {"run": ["true"], "data": {name: str(path) for name, path in paths.items()}}
    first, *others = describe_on_each(hosts, work)
    for other in others:
        assert other.facts["data"] == first.facts["data"]
    return first.facts["data"]


def test_the_same_python_is_described_alike_everywhere(hosts):
    first, *others = describe_on_each(hosts, {"run": [sys.executable, "-c", "pass"]})
    assert "pytest" in first.facts["python"]["packages"]
    for other in others:
        assert other.facts["python"] == first.facts["python"]
        # An image counts too, and only some hosts have one.
        assert (other.fingerprint == first.fingerprint) == ("image" not in other.facts)


def test_a_shared_folder_has_one_fingerprint_which_follows_its_files(hosts, tmp_path):
    folder = tmp_path / "da ta*"
    elsewhere = tmp_path / "else]where"
    for path in (folder / "deep/er", folder / "empty", folder / "many", elsewhere):
        path.mkdir(parents=True)
    for name in ("a", "B", ".hidden", "-n", "é", "two\nlines", os.fsdecode(b"\xff"), "deep/er/x", "deep.txt"):
        (folder / name).write_text("1")
    for number in range(1100):
        (folder / f"many/{number}").touch()
    os.utime(folder / "a", ns=(0, 0))
    os.mkfifo(folder / "pipe")
    (elsewhere / "far").write_text("1")
    links = {"file": "a", "broken": "none", "loop": ".", "once": elsewhere, "twice": elsewhere}
    for name, target in links.items():
        (folder / name).symlink_to(target)
    (tmp_path / "alias").symlink_to(folder)

    before = data_on_each(hosts, mesh=folder, alias=f"{tmp_path}/alias/", empty=folder / "empty")
    assert before["mesh"] == before["alias"] != before["empty"]
    assert before["mesh"].startswith("listing:")
    os.utime(elsewhere / "far", ns=(0, 10**18))
    assert data_on_each(hosts, mesh=folder)["mesh"] != before["mesh"]


def test_a_shared_file_has_one_fingerprint_whatever_its_size(hosts, tmp_path):
    small = tmp_path / "small"
    small.write_bytes(b"cells")
    large = tmp_path / "large"

    def write_large(ending):
        with large.open("wb") as file:
            file.seek(HASHED_DATA_BYTES)
            file.write(ending)
        os.utime(large, ns=(0, 10**18))

    write_large(b"1")
    before = data_on_each(hosts, small=small, large=large)
    assert before["small"] == f"sha256:{hashlib.sha256(b'cells').hexdigest()}"
    write_large(b"2")
    assert data_on_each(hosts, large=large)["large"] != before["large"]


def test_a_folders_fingerprint_is_the_one_that_stored_results_have(hosts, tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("sub/b", "a"):
        (tmp_path / name).write_text("123")
        os.utime(tmp_path / name, ns=(0, 1_500_000_000))
    listing = b"\0".join([b"a", b"3 1500000000", b"sub/b", b"3 1500000000", b""])
    assert data_on_each(hosts, mesh=tmp_path) == {"mesh": f"listing:{hashlib.sha256(listing).hexdigest()}"}
