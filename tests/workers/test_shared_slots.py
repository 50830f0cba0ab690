import pytest

from tests.stack import until
from workers.local import shared_slots
from workers.local.shared_slots import SharedSlots
from workers.protocol.orders import Lease, Work


def in_slot(rig, slot, *commands):
    leases = [rig.make_lease(command).model_copy(update={"slot": slot}) for command in commands]
    rig.send(*leases)
    return leases


def test_leases_of_a_slot_run_in_turn_and_one_that_waits_can_be_withdrawn(monkeypatch):
    monkeypatch.setattr(shared_slots, "LONGEST_TURN_SECONDS", 1000)
    monkeypatch.setattr(shared_slots, "LONGEST_WAIT_SECONDS", 1000)
    ran, given_back = [], []
    slots = SharedSlots(ran.append, given_back.append)
    a, b, c, late = (Lease(id=name, run=1, task=name, work=Work(), units=[], slot="s") for name in "abcd")
    for lease in (a, b, c):
        slots.offer(lease)
    slots.withdraw("a")
    slots.withdraw("b")
    assert (ran, given_back) == ([a], [b])
    slots.ended(a)
    slots.ended(c)
    slots.offer(late)
    assert (ran, given_back) == ([a, c, late], [b])


def test_those_behind_a_long_unit_are_given_back_unstarted(rig, tmp_path):
    long, behind = in_slot(
        rig, "one", f"until [ -e {tmp_path}/go ]; do sleep 0.02; done", f"touch {tmp_path}/ran"
    )
    assert rig.results(behind) == []
    (tmp_path / "go").touch()
    assert [result.outcome for result in rig.results(long)] == ["succeeded"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_restarted_worker_keeps_a_slot_to_one_lease(own_rig, tmp_path):
    rig = own_rig
    rig.start_worker()
    long, behind = in_slot(
        rig, "one", f"touch {tmp_path}/up; until [ -e {tmp_path}/go ]; do sleep 0.02; done", "true"
    )
    until((tmp_path / "up").exists)
    rig.restart_worker()
    [late] = in_slot(rig, "one", "true")
    assert rig.results(behind) == rig.results(late) == []
    (tmp_path / "go").touch()
    assert [result.outcome for result in rig.results(long)] == ["succeeded"]
