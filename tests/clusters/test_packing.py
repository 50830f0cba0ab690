"""Packing, with real job scripts under a stand-in scheduler."""

import pytest

from tests.clusters.test_standins import TIME_LIMIT, end_job
from tests.stack import until
from workers.protocol.orders import Grant, Stop


def test_packed_units_share_allocations_that_give_back_their_units_and_end_when_idle(new_site):
    site = new_site("lsf", pack={"cpus": 2, "allocations": 2, "idle": "1s"}).start()
    running = site.sweep(4, f"echo up; {site.gate()}")
    for index, lease in enumerate(running):
        site.wait_for_log(lease, "up", index)
    queued = site.sweep(30, f'echo $SIMWEB_INDEX >>{site.folder}/starts; [ "$SIMWEB_INDEX" != 7 ]')
    assert len(site.calls("bsub")) == 2

    ended = site.job(running[0])
    end_job(site, ended, TIME_LIMIT["lsf"])
    cut_off = [lease for lease in running if site.job(lease).id == ended.id]
    assert [site.results(lease)[0].outcome for lease in cut_off] == ["preempted"] * 2
    site.open_gate()
    outcomes = [site.results(lease)[0].outcome for lease in queued]
    assert outcomes == ["succeeded"] * 7 + ["failed"] + ["succeeded"] * 22
    assert sorted(map(int, (site.folder / "starts").read_text().split())) == list(range(30))
    until(lambda: not list(site.remote.glob("*/jobs/*")), what="the allocations to end")
    assert len(site.calls("bsub")) <= 4


def test_packed_units_fail_with_the_cause_when_no_allocation_is_to_be_had(new_site):
    site = new_site("pbs", pack={"cpus": 2}, options=["-q", "nope"]).start()
    assert "Unknown queue" in site.run_one("true", outcome="failed").message


def test_a_restarted_worker_takes_up_its_allocation_and_its_ledger(new_site):
    site = new_site("lsf", pack={"cpus": 2}).start()
    leases = site.sweep(8, f"echo $SIMWEB_INDEX >>{site.folder}/starts; echo up; {site.gate()}")
    for index in (0, 1):
        site.wait_for_log(leases[index], "up", index)
    site.stop_worker()
    site.start().send(*(Stop(lease=leases[index].id, outcome="cancelled") for index in (0, 7)))
    site.result(leases[0], "cancelled")
    assert site.results(leases[7]) == []
    site.open_gate()
    assert [site.text(site.result(lease)) for lease in leases[1:7]] == ["up\n"] * 6
    assert sorted(map(int, (site.folder / "starts").read_text().split())) == list(range(7))
    assert len(site.calls("bsub")) == 1


@pytest.mark.slow
def test_units_of_another_size_get_an_allocation_while_a_long_sweep_holds_them_all(new_site):
    site = new_site("lsf", pack={"cpus": 2, "allocations": 2}).start()
    sweep = site.sweep(400, "echo up; sleep 2")
    site.wait_for_log(sweep[0], "up")
    site.run_one("true", grant=Grant(cpus=2))
    assert not site.of(sweep[-1], "closed")


@pytest.mark.slow
def test_an_allocation_starts_only_what_fits_and_gives_back_a_unit_before_its_time_ends(new_site):
    site = new_site("lsf", pack={"cpus": 2, "time": "1m", "idle": "1s", "allocations": 2}).start()
    endless = site.lease(
        "trap 'echo 1 >\"$SIMWEB_CHECKPOINT/c\"; exit' TERM; sleep 15; echo late; sleep 600 & wait"
    )
    site.wait_for_log(endless, "late")
    too_long = site.lease("true", grant=Grant(time=45))
    result = site.result(endless, "preempted")
    assert "ran out of time" in result.message and site.files(result.checkpoint) == {"c": b"1\n"}
    site.result(too_long)
    assert site.job(too_long).id != site.job(endless).id


def test_units_claimed_in_a_batch_wait_neither_behind_a_long_one_nor_for_a_dead_allocation(new_site):
    site = new_site("lsf", pack={"cpus": 2}, file_delay="0s").start()
    # Short units make the batches grow. Unit 30 then blocks its lane, and unit 50 kills the other.
    special = f'case $SIMWEB_INDEX in 30) {site.gate()};; 50) kill -KILL "$PPID";; esac'
    leases = site.sweep(60, f"echo $SIMWEB_INDEX >>{site.folder}/starts; {special}")
    until(lambda: site.of(leases[30], "started"))
    until((site.unit_folder(leases[50]) / "started").exists)
    site.open_gate()
    outcomes = [site.results(lease)[0].outcome for lease in leases]
    assert outcomes == ["succeeded"] * 50 + ["lost"] + ["succeeded"] * 9
    assert sorted(map(int, (site.folder / "starts").read_text().split())) == list(range(60))
