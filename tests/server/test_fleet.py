"""Priorities, resources and hosts, from the API down to the orders that hosts get."""

import pytest

from runs.models import Fleet, Identity, Profile, Project
from runs.scheduling import run_priority

ONE = "tasks: [{id: a, run: a}]"


def task(keys):
    return f"tasks: [{{id: a, run: a, {keys}}}]"


def test_priorities_follow_the_order_of_precedence(admin, api_for):
    ada, bot = api_for("ada"), api_for("bot", agent_of="ada")

    def priority(api, **fields):
        return api.run(api.submit(ONE, **fields))["priority"]

    assert [priority(api) for api in (admin, api_for("own", agent_of="admin"), ada, bot)] == [
        1000,
        1000,
        500,
        200,
    ]
    Project.objects.create(name="paper", priority=800)
    assert (priority(bot, project="paper"), priority(bot, project="paper", priority=7)) == (800, 7)
    assert "not raise it" in bot.refusal(ONE, 403, priority=201)
    Identity.objects.filter(name="ada").update(priority=100)
    assert (priority(ada, project="paper"), priority(bot, project="paper")) == (100, 100)


def test_a_project_with_members_is_theirs_and_their_agents_alone(api_for):
    Project.objects.create(name="paper").members.add(api_for("ada").identity)
    api_for("bot", agent_of="ada").submit(ONE, project="paper")
    assert "not a member" in api_for("eve").refusal(ONE, 403, project="paper")
    assert 'did you mean "paper"' in api_for("eve").refusal(ONE, project="papr")


def test_an_admins_change_reorders_the_queue_at_once(admin, api_for):
    ada, bot = api_for("ada"), api_for("bot", agent_of="bob")
    first, second = ada.submit(ONE), bot.submit(ONE)

    def order():
        return [entry["run"] for entry in admin.read("queue/")["results"]]

    assert order() == [first, second]
    Fleet.objects.update(agent_priority=600)
    run_priority.refresh()
    assert order() == [second, first]
    ada.call("PATCH", f"runs/{first}/", {"priority": 900}, 403)
    admin.call("PATCH", f"runs/{first}/", {"priority": 900})
    assert order() == [first, second]


def test_a_persons_cap_covers_their_agents(api_for, fleet):
    host, ada, bot = fleet.add(cpus=8), api_for("ada"), api_for("bot", agent_of="ada")
    Identity.objects.filter(name="ada").update(max_cpus=3)
    for api in (ada, bot):
        api.submit(task("sweep: {count: 9}"))
    assert len(host.leases()) == 3


def test_profiles_and_a_projects_defaults_fill_in_resources(admin, fleet):
    host = fleet.add(cpus=8)
    Profile.objects.create(name="big", resources={"cpus": "4"})
    Project.objects.create(name="paper", default_resources={"cpus": "2", "time": "1h"})
    admin.submit(task("resources: {profile: big}"), project="paper")
    grant = host.lease().grant
    assert (grant.cpus, grant.time) == (4, 3600)


def test_what_no_host_could_run_is_refused_and_what_an_offline_one_could_waits(admin, fleet):
    fleet.add("small", cpus=2)
    fleet.silence(fleet.add("large", cpus=8), 100)
    assert "large" in admin.refusal(task("resources: {cpus: 9}"))
    run = admin.submit(task("resources: {cpus: 8}"))
    assert "offline" in " ".join(admin.task(run, "a")["waiting_for"])
    assert [host["fits"] for host in admin.read(f"runs/{run}/why/")["tasks"][0]["hosts"]] == [False, False]


def test_a_task_goes_only_where_its_data_is(admin, fleet):
    host = fleet.add()
    admin.submit(task("data: {mesh: /data/mesh}"))
    assert (host.leases(), host.report().check_paths) == ([], ["/data/mesh"])
    host.report(capabilities=host.capabilities | {"paths": {"/data/mesh": True}})
    assert host.lease().work.data == {"mesh": "/data/mesh"}


def test_memory_and_time_are_learned_for_the_next_run(admin, fleet):
    host = fleet.add()
    admin.submit(ONE)
    host.work(peak_memory=10**9)
    [estimate] = admin.call("POST", "runs/", {"workflow": ONE, "dry_run": True}, 200).json()["tasks"]
    assert (estimate["learned"], estimate["resources"]["memory"]) == (True, 11 * 10**8)
    assert estimate["seconds"] is not None
    admin.submit(ONE)
    grant = host.lease().grant
    assert (grant.memory, grant.enforce_memory) == (11 * 10**8, False)


def test_a_memory_kill_is_tried_once_more_with_half_as_much_again(admin, fleet):
    host, run = fleet.add(), admin.submit(task("resources: {memory: 1GB}, sweep: {count: 2}"))
    leases = host.work(lambda unit: "succeeded" if unit.index else "out_of_memory")
    assert [lease.grant.memory for lease in leases] == [10**9, 15 * 10**8, 10**9]
    assert "with 1 GB, and again with 1.5 GB" in admin.run(run)["message"]


def test_a_raised_request_that_fits_no_host_fails_and_does_not_wait_for_ever(admin, fleet):
    host, run = fleet.add(), admin.submit(task("resources: {memory: 15GB}"))
    host.work("out_of_memory")
    assert admin.run(run)["state"] == "failed"
    assert "22.5 GB" in admin.run(run)["message"]


def test_a_swept_parameter_can_set_each_units_resources(admin, fleet):
    host = fleet.add(cpus=8)
    admin.submit(task("sweep: {grid: {n: [1, 2, 4]}}, resources: {cpus: '{{ n }}'}"))
    assert [(lease.units[0].point["n"], lease.grant.cpus) for lease in host.leases()] == [
        ("1", 1),
        ("2", 2),
        ("4", 4),
    ]


def test_units_of_unequal_size_are_checked_estimated_and_explained_by_their_own_sizes(admin, fleet):
    fleet.add(cpus=4)
    uneven = task("sweep: {grid: {n: [%s]}}, resources: {cpus: '{{ n }}'}")
    assert "has 4 CPUs, not 64" in admin.refusal(uneven % "1, 64, 2")
    [estimate] = admin.call("POST", "estimate/", {"workflow": uneven % "1, 4, 2"}, 200).json()["tasks"]
    assert estimate["resources"]["cpus"] == 4
    run = admin.submit(uneven % "1, 4")
    fleet.schedule()
    assert admin.task(run, "a")["waiting_for"] == ["box has 3 of 4 CPUs free, not 4."]


def test_a_misspelt_tag_is_refused_with_the_nearest(admin, fleet):
    fleet.add(tags=["matlab"])
    assert 'did you mean "matlab"?' in admin.refusal(task("requires: {tags: [matlb]}"))


def test_a_newcomer_takes_a_slot_from_a_sweep_and_the_unit_runs_again(api_for, fleet):
    host, ada, bob = fleet.add(cpus=2), api_for("ada"), api_for("bob")
    sweep = ada.submit(task("sweep: {count: 2}"))
    for lease in host.leases():
        host.start(lease)
    single = bob.submit(ONE)
    [stop] = host.orders()
    victim = host.held[stop.lease]
    host.finish(victim, stop.outcome, checkpoint={"step": "3"})
    host.finish(newcomer := host.lease())
    assert newcomer.run == single
    assert [entry["path"] for entry in host.lease().units[0].checkpoint] == ["step"]
    [attempt] = ada.units(sweep, "a")[victim.units[0].index]["attempts"]
    assert (attempt["outcome"], attempt["message"]) == ("preempted", f"stopped to make room for run {single}")


def test_units_given_back_from_a_batch_keep_their_attempt_numbers(admin, fleet):
    host, run = fleet.add(), admin.submit(task("sweep: {count: 10}"))
    host.finish(host.lease())
    batch = host.lease()
    assert len(batch.units) == 9
    admin.call("POST", "hosts/box/drain/")
    assert [(order.kind, order.keep) for order in host.orders()] == [("recall", 0)]
    host.report({"kind": "released", "lease": batch.id, "indexes": list(range(2, 10))})
    host.finish(batch, indexes=[1])
    assert host.leases() == []
    admin.call("POST", "hosts/box/resume/")
    host.work()
    assert {(unit["attempt"], len(unit["attempts"])) for unit in admin.units(run, "a")} == {(0, 1)}


@pytest.mark.parametrize("ending", ["succeeded", "failed", "cancelled"])
def test_a_reservation_ends_with_its_run_and_a_late_report_cannot_undo_the_next(admin, fleet, ending):
    host = fleet.add(cpus=4)
    first, second = admin.submit(ONE, reserve="box"), admin.submit(ONE, reserve="box")
    host.finish(lease := host.lease(), ending)
    assert (lease.run, host.lease().run) == (first, second)
    host.finish(lease, ending)
    admin.call("POST", f"runs/{first}/cancel/")
    assert admin.read("hosts/")["results"][0]["reserved_by"] == second


def test_readers_of_outputs_kept_on_a_host_run_there(admin, fleet):
    hosts = [fleet.add("one", cpus=2), fleet.add("two", cpus=2)]
    run = admin.submit(
        "tasks: [{id: a, run: a, keep: host, sweep: {count: 4}},"
        " {id: b, run: b, inputs: {x: a}, sweep: {count: 4}}]"
    )
    assert sorted(bool(host.work()) for host in hosts) == [False, True]
    assert admin.run(run)["state"] == "succeeded"


def test_outputs_are_kept_on_a_host_that_suits_their_reader_too(admin, fleet):
    large, tagged = fleet.add("large", cpus=8), fleet.add("tagged", tags=["matlab"])
    kept = (
        "tasks: [{id: a, run: a, keep: host%s}, {id: b, run: b, inputs: {x: a}, requires: {tags: [matlab]}}]"
    )
    run = admin.submit(kept % "")
    assert (len(large.work()), len(tagged.work()), admin.run(run)["state"]) == (0, 2, "succeeded")
    assert "no one host suits them all" in admin.refusal(kept % ", resources: {cpus: 4}")
