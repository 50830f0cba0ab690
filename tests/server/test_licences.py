"""Seats through a lease's whole life: they are never given twice, and never left behind."""

import io
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.test import Client
from django.utils import timezone

from runs.hosts import liveness
from runs.models import Lease, LicencePool, Profile
from workers.protocol.orders import Stop

SWEEP = "tasks: [{id: a, run: solve, sweep: {count: 3}, resources: {licences: {cae: 1}}}]"


def licence(*words):
    printed = io.StringIO()
    call_command("licence", *words, stdout=printed)
    return printed.getvalue()


def waiting_for(api, run):
    return " ".join(api.read(f"runs/{run}/why/")["tasks"][0]["waiting_for"])


@pytest.fixture
def cut_off(admin, fleet):
    """The only seat's unit runs on a host that has been given up for lost, and another host is idle."""
    licence("set", "cae", "1")
    first = fleet.add("first")
    run = admin.submit(SWEEP)
    lease = first.lease()
    first.start(lease)
    second = fleet.add("second")
    fleet.silence(first, 100)
    assert admin.outcomes(run, "a") == ["lost"]
    return run, first, lease, second


def test_an_unknown_pool_or_too_many_seats_is_refused_even_with_no_host(admin):
    assert "simweb admin licence set cae SEATS" in admin.refusal(SWEEP)
    licence("set", "cae", "2")
    assert 'did you mean "cae"' in admin.refusal(SWEEP.replace("cae", "caee"))
    assert '3 seats of "cae", and that pool has 2' in admin.refusal(SWEEP.replace("cae: 1", "cae: 3"))
    swept = SWEEP.replace("count: 3", "grid: {n: [1, 5]}").replace("cae: 1", 'cae: "{{ n }}"')
    assert "5 seats" in admin.refusal(swept)
    Profile.objects.create(name="solver", resources={"licences.cae": "4"})
    assert "4 seats" in admin.refusal("tasks: [{id: a, run: solve, resources: {profile: solver}}]")


def test_a_seat_is_free_once_its_lease_has_closed_however_the_unit_ended(admin, fleet):
    licence("set", "cae", "2")
    box = fleet.add(cpus=8)
    run = admin.submit(SWEEP)
    one, two = box.leases()
    holders = [{"run": run, "task": "a", "host": "box", "seats": 2, "kept_until": None}]
    assert admin.read("licences/")["results"] == [
        {"name": "cae", "seats": 2, "in_use": 2, "holders": holders}
    ]
    assert waiting_for(admin, run) == f'It needs 1 seat of "cae", which has 2, with 2 held by run {run}.'
    box.finish(one, "failed")
    three = box.lease()

    admin.call("POST", f"runs/{run}/cancel/")
    admin.submit(SWEEP)
    assert not box.leases()
    box.finish(two, "cancelled")
    box.finish(three, "cancelled")
    assert sum(len(lease.units) for lease in box.work()) == 3
    assert "0 of 2 seats in use" in licence("list")


def test_each_point_takes_its_own_number_of_seats(admin, fleet):
    licence("set", "cae", "3")
    box = fleet.add(cpus=8)
    admin.submit(SWEEP.replace("count: 3", "grid: {n: [1, 2, 3]}").replace("cae: 1", 'cae: "{{ n }}"'))
    assert [lease.grant.licences for lease in box.leases()] == [{"cae": 1}, {"cae": 2}]


def test_a_silent_host_keeps_its_seat_until_it_answers(admin, cut_off):
    run, first, lease, second = cut_off
    assert not second.leases()
    assert "keeps its seats until first answers, or for another 58 min" in waiting_for(admin, run)
    browser = Client()
    browser.force_login(admin.identity)
    assert "lost but perhaps still running" in browser.get("/queue/").text
    first.report()
    assert not second.leases() and not first.leases()
    first.finish(lease)
    assert len(first.leases() + second.leases()) == 1


def test_a_host_that_comes_back_without_its_unit_frees_the_seat(cut_off):
    _, first, _, second = cut_off
    first.held.clear()
    first.report()
    assert len(first.leases() + second.leases()) == 1


def test_a_host_that_stays_silent_loses_its_seat_after_the_hold(fleet, cut_off):
    _, first, _, second = cut_off
    fleet.silence(first, 3601)
    assert second.lease()


def test_an_admin_can_free_a_silent_hosts_seat_and_its_unit_is_ended_if_it_returns(cut_off):
    _, first, lease, second = cut_off
    assert licence("release", "cae") == "Freed 1 seat.\n"
    assert second.lease()
    assert licence("release", "cae") == "Freed 0 seats.\n"
    assert first.report().unknown == [lease.id]


def test_an_order_that_went_astray_is_withdrawn_before_its_seat_is_given_again(admin, fleet):
    licence("set", "cae", "1")
    box = fleet.add(cpus=2)
    admin.submit(SWEEP)
    stray = box.lease()
    box.held.clear()
    long_ago = timezone.now() - timedelta(seconds=200)
    Lease.objects.update(leased_at=long_ago)
    liveness.check_hosts(long_ago)
    assert box.orders() == [Stop(lease=stray.id, outcome="preempted")]
    box.report({"kind": "closed", "lease": stray.id})
    assert box.lease()


def test_a_pool_that_shrinks_or_goes_stops_nothing_and_its_work_waits(admin, fleet):
    licence("set", "cae", "2")
    box = fleet.add(cpus=8)
    run = admin.submit(SWEEP)
    one, two = box.leases()
    box.report()
    licence("set", "cae", "1")
    box.finish(one)
    assert not box.orders()
    licence("set", "cae", "0")
    assert "that pool now has 0" in waiting_for(admin, run)
    licence("delete", "cae")
    assert "no longer exists" in waiting_for(admin, run)
    licence("set", "cae", "1")
    assert not box.orders()
    box.finish(two)
    box.work()
    assert admin.run(run)["state"] == "succeeded"


@pytest.mark.parametrize(
    "words",
    [("set", "a b", "1"), ("set", "cae", "-1"), ("set", "cae", "1", "--hold", "soon"), ("delete", "cae")],
)
def test_the_command_refuses_what_makes_no_sense(server, words):
    with pytest.raises(CommandError):
        licence(*words)
    assert not LicencePool.objects.exists()


def test_the_queue_page_does_not_speak_of_room_while_the_free_seats_are_kept(admin, fleet):
    licence("set", "cae", "2")
    box = fleet.add(cpus=8)
    one_seat = "tasks: [{id: a, run: solve, resources: {licences: {cae: 1}}, preemptible: false}]"
    admin.submit(one_seat)
    box.start(box.lease())
    ahead = admin.submit(one_seat.replace("cae: 1", "cae: 2"))
    admin.submit(one_seat, priority=-5)
    assert not box.leases()
    browser = Client()
    browser.force_login(admin.identity)
    page = browser.get("/queue/").text
    assert f"are kept for run {ahead}" in page
    assert "There is room" not in page
