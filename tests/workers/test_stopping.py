"""Nothing that a unit started survives it, and each ending has its true name."""

import pytest

from tests.stack import is_alive, until
from workers.protocol.orders import Recall, Stop

BROOD = """
    (sleep 600 & echo $!; wait) &
    setsid env -i sh -c 'trap "" TERM; echo $$; sleep 600' &
    (setsid sleep 600 & echo $!)
"""
HOG = "import time; x = b'x' * {0}_000_000; print('full'); time.sleep({1})"


def pids(rig, lease):
    until(lambda: len(rig.text(lease).split()) >= 3)
    return [int(word) for word in rig.text(lease).split()[:3]]


def test_a_cancel_ends_the_whole_tree_and_releases_the_rest(rig):
    lease = rig.lease({"shell": BROOD + "trap 'exit 0' TERM; sleep 600 & wait", "grace": 0.3}, units=3)
    brood = pids(rig, lease)
    rig.send(Stop(lease=lease.id, outcome="cancelled"))
    assert [result.outcome for result in rig.results(lease)] == ["cancelled"]
    assert not any(map(is_alive, brood))
    assert rig.of(lease, "released")[0].indexes == [1, 2]


def test_background_children_that_hold_the_log_end_with_their_unit(rig):
    lease = rig.lease("(" + BROOD + ") | { head -3; cat & }")
    assert rig.results(lease)[0].outcome == "succeeded"
    assert not any(map(is_alive, pids(rig, lease)))


def test_a_filter_that_is_still_writing_when_the_script_ends_may_finish(rig):
    script = """
        exec > >(while read -r line; do echo "$line"; done | tee "$SIMWEB_OUT/copy")
        seq 5000
    """
    result = rig.run_one(script)
    assert rig.text(result).endswith("\n5000\n") and rig.files(result.outputs)["copy"] == rig.log(result)


def test_a_background_child_that_stays_busy_is_killed_all_the_same(rig):
    result = rig.run_one("while :; do :; done & echo $!")
    assert not is_alive(int(rig.text(result)))


def test_a_preempted_solver_has_its_grace_to_save_though_its_wrapper_dies(rig):
    solver = "trap 'sleep 0.2; echo 7 > $SIMWEB_CHECKPOINT/step; exit' TERM; echo ready; sleep 600 & wait"
    lease = rig.lease("bash solver; true", {"solver": solver})
    rig.wait_for_log(lease, "ready")
    rig.send(Stop(lease=lease.id, outcome="preempted"))
    (result,) = rig.results(lease)
    assert (result.outcome, rig.files(result.checkpoint)) == ("preempted", {"step": b"7\n"})


def test_stopping_chosen_units_lets_the_lease_go_on(rig):
    lease = rig.lease("echo up; [ $SIMWEB_INDEX != 0 ] || sleep 600", units=3)
    rig.wait_for_log(lease, "up")
    rig.send(Stop(lease=lease.id, outcome="cancelled", indexes=[0, 1]))
    assert [(result.index, result.outcome) for result in rig.results(lease)] == [
        (0, "cancelled"),
        (2, "succeeded"),
    ]


def test_a_recall_takes_back_unstarted_units_and_is_always_answered(rig, tmp_path):
    lease = rig.lease(f"echo up; until [ -e {tmp_path}/go ]; do sleep 0.02; done", units=5)
    rig.wait_for_log(lease, "up")
    rig.send(Recall(lease=lease.id, keep=1), Recall(lease=lease.id, keep=1))
    until(lambda: [event.indexes for event in rig.of(lease, "released")] == [[2, 3, 4], []])
    (tmp_path / "go").touch()
    assert [result.index for result in rig.results(lease)] == [0, 1]


def test_a_lease_runs_once_however_often_it_comes_and_never_after_its_stop(rig, tmp_path):
    twice, stopped = (rig.make_lease(f"echo {name} >> {tmp_path}/ran") for name in ("twice", "stopped"))
    rig.send(Stop(lease=stopped.id, outcome="cancelled"), stopped, twice, twice)
    assert rig.results(stopped) == [] and len(rig.results(twice)) == 1
    rig.send(twice, stopped)
    rig.run_one("true")
    assert (tmp_path / "ran").read_text() == "twice\n"


def test_a_lease_that_the_server_disowns_is_killed_and_forgotten(rig):
    lease = rig.lease(BROOD + "while sleep 0.1; do echo; done", units=2)
    brood = pids(rig, lease)
    rig.unknown = [lease.id]
    until(lambda: not any(map(is_alive, brood)) and not list(rig.data.glob(f"spool/{lease.id}*")))
    assert not rig.of(lease, "finished")


def test_a_time_limit_ends_only_its_unit(rig):
    results = rig.run("[ $SIMWEB_INDEX = 1 ] || sleep 600", units=2, grant={"time": 1})
    assert [result.outcome for result in results] == ["timed_out", "succeeded"]
    assert "1 s" in results[0].message


def test_idle_time_ends_a_silent_unit_but_not_one_that_makes_progress(rig):
    script = 'for i in {1..15}; do sleep 0.1; echo {} >> "$SIMWEB_PROGRESS"; done; echo busy; sleep 600'
    result = rig.run_one(script, grant={"idle_time": 1}, outcome="timed_out")
    assert "idle_time" in result.message and rig.text(result) == "busy\n"


def test_memory_is_enforced_on_the_sum_of_the_tree(rig):
    script = f'for i in 1 2 3; do python3 -c "{HOG.format(60, 600)}" & done; wait'
    result = rig.run_one(
        script, grant={"memory": 130_000_000, "enforce_memory": True}, outcome="out_of_memory"
    )
    assert result.peak_memory > 130e6 and "130 MB" in result.message


def test_pages_that_forks_share_count_once(rig):
    script = "import os, time; x = b'x' * 80_000_000; os.fork(); os.fork(); time.sleep(0.5)"
    rig.run_one({"run": ["python3", "-c", script]}, grant={"memory": 150_000_000, "enforce_memory": True})


def test_a_learned_figure_is_not_enforced(rig):
    rig.run_one({"run": ["python3", "-c", HOG.format(60, 0.3)]}, grant={"memory": 10_000_000})


@pytest.mark.parametrize("script", ["exit 137", "sleep 0.1; kill -9 $$"])
def test_exit_137_alone_is_no_evidence_of_running_out_of_memory(rig, script):
    assert (
        rig.run_one(script, grant={"memory": 10**9, "enforce_memory": True}, outcome="failed").exit_code
        == 137
    )


def test_a_unit_whose_keeper_is_killed_is_lost_and_leaves_nothing(rig):
    results = rig.run("[ $SIMWEB_INDEX = 1 ] || { echo $$; sleep 0.2; kill -9 $PPID; sleep 600; }", units=2)
    assert [result.outcome for result in results] == ["lost", "succeeded"]
    assert not is_alive(int(rig.text(results[0])))


def test_a_unit_whose_keeper_crashes_fails_with_the_cause_and_is_not_queued_again(rig):
    # Allowed no descriptors, a keeper fails at its next poll, as it would of a fault in its own code.
    script = "sleep 0.2; prlimit --pid $PPID --nofile=0; echo wake; sleep 600"
    result = rig.run_one(script, outcome="failed")
    assert "watched over it on the host failed: OSError" in result.message
    assert "Traceback" in rig.worker_log()
