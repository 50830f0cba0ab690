"""Whose secrets go where. The test plays the hosts."""

import pytest
from cryptography.fernet import Fernet
from django.test import Client

from runs.models import Identity, Secret
from runs.secrets import encryption

VALUE = "correct horse battery"
NEEDS = "tasks: [{id: a, run: solve, secrets: [KEY]}]"


@pytest.fixture(autouse=True)
def own_key(settings, tmp_path):
    settings.DATA = tmp_path


@pytest.fixture
def ada(api_for):
    ada = api_for("ada")
    put(ada, "KEY", VALUE)
    return ada


@pytest.fixture
def host(fleet):
    return fleet.add("h", masks_secrets=True)


def put(api, name, value, expect=200):
    return api.call("PUT", f"secrets/{name}/", {"value": value}, expect).json()


def names(api):
    return [secret["name"] for secret in api.read("secrets/")["results"]]


def given(host, lease, expect=200):
    reply = host.api.call("POST", f"host/leases/{lease.id}/secrets/", {}, expect).json()
    return reply.get("secrets", reply.get("detail"))


def test_a_secret_is_stored_encrypted_and_listed_only_to_its_person_and_their_agents(ada, api_for, admin):
    assert "horse" not in repr(list(Secret.objects.values())) + repr(
        [ada.read("secrets/"), ada.read("events/")]
    )
    assert encryption.key_file().stat().st_mode & 0o777 == 0o600
    assert (names(ada), names(api_for("bot", agent_of="ada")), names(admin)) == (["KEY"], ["KEY"], [])
    ada.call("GET", "secrets/KEY/", expect=405)
    admin.call("DELETE", "secrets/KEY/", expect=404)
    ada.call("DELETE", "secrets/KEY/", expect=204)
    assert not Secret.objects.exists()


def test_an_agent_changes_only_the_secrets_that_it_set(ada, api_for):
    bot = api_for("bot", agent_of="ada")
    assert "Ask ada" in put(bot, "KEY", "another value", 403)["detail"]
    bot.call("DELETE", "secrets/KEY/", expect=403)
    assert put(bot, "OWN", "another value")["set_by"] == "bot"
    assert names(ada) == ["KEY", "OWN"]
    bot.call("DELETE", "secrets/OWN/", expect=204)


@pytest.mark.parametrize(
    ("name", "value", "why"),
    [
        ("KEY=horse", VALUE, "a variable's"),
        ("LD_LIBRARY_PATH", VALUE, "sets or records"),
        ("KEY", " \n", "empty"),
        ("KEY", "horse", "at least 6"),
        ("KEY", "20260101", "16 if it is a number"),
        ("KEY", "horse\0horse", "must be text"),
        ("KEY", "horse\udc80horse", "valid string|must be text"),
        ("KEY", "horse" * 4000, "at most 16,384 bytes"),
        ("KEY", ["horse"], "valid string"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_a_bad_name_or_value_is_refused_without_being_repeated(admin, name, value, why):
    detail = put(admin, name, value, 400)["detail"]
    assert any(words in detail for words in why.split("|")) and "horse" not in detail


@pytest.mark.parametrize(
    ("keys", "why"),
    [
        (
            "secrets: [KEYS]",
            'ada has no secret KEYS; did you mean "KEY"? Set it with `simweb secret set KEYS`',
        ),
        ("secrets: {KEY: horse}", "takes only names"),
        ("secrets: [KEY=horse]", "a secret's name is a variable's"),
        ("secrets: KEY, env: {KEY: horse}", 'under "env" too'),
    ],
)
def test_a_submission_that_cannot_be_given_its_secrets_is_refused(ada, host, keys, why):
    for dry_run in (False, True):
        detail = ada.refusal(f"tasks: [{{id: a, run: solve, {keys}}}]", dry_run=dry_run)
        assert why in detail and "horse" not in detail


def test_only_the_holder_of_a_lease_gets_its_secrets_and_only_those_that_it_names(ada, api_for, host, fleet):
    put(ada, "OTHER", "not for this task")
    workflow = "tasks: [{id: a, run: solve, secrets: [KEY]}, {id: b, run: plot, after: a}]"
    api_for("bot", agent_of="ada").submit(workflow)
    lease = host.lease()
    assert "horse" not in lease.model_dump_json()
    assert given(host, lease) == {"KEY": VALUE}
    given(fleet.add("other", cpus=0.1, masks_secrets=True), lease, 404)
    host.finish(lease)
    given(host, lease, 404)
    assert given(host, host.lease()) == {}


def test_a_lease_keeps_the_value_that_it_began_with_and_later_ones_get_the_change(ada, host):
    for _ in range(3):
        ada.submit(NEEDS)
    first = host.lease()
    put(ada, "KEY", "a second value")
    assert given(host, first) == {"KEY": VALUE}
    host.finish(first)
    second = host.lease()
    ada.call("DELETE", "secrets/KEY/")
    assert (given(host, second), Secret.objects.count()) == ({"KEY": "a second value"}, 1)
    host.finish(second)
    assert "ada has no secret KEY any more" in given(host, host.lease(), 409)
    ada.call("POST", "cleanup/")
    assert not Secret.objects.exists()


def test_a_disabled_persons_secrets_are_not_given(ada, host):
    ada.submit(NEEDS)
    Identity.objects.filter(name="ada").update(is_active=False)
    assert "disabled" in given(host, host.lease(), 403)


def test_another_persons_rerun_gets_their_own_secret_or_is_refused_and_says_so(ada, api_for, host):
    run = ada.submit(NEEDS)
    host.work()
    bob = api_for("bob")
    detail = bob.call("POST", f"runs/{run}/rerun/", {}, 400).json()["detail"]
    assert (
        "bob has no secret KEY" in detail and f"Run {run} used that of ada, which is not passed on" in detail
    )
    taken = bob.call("POST", f"runs/{run}/rerun/", {"reuse": run}).json()["id"]
    assert (host.work(), bob.run(taken)["state"]) == ([], "succeeded")
    put(bob, "KEY", "a value of bob's")
    again = bob.call("POST", f"runs/{run}/rerun/").json()
    assert "ada, whose secrets are not passed on. This run's units get bob's own KEY" in repr(again)
    assert given(host, host.lease()) == {"KEY": "a value of bob's"}


def test_not_even_an_admin_can_retry_with_another_persons_secrets(ada, admin, host):
    run = ada.submit(NEEDS)
    host.work("failed")
    assert "Ask ada to retry it" in admin.call("POST", f"runs/{run}/retry/", {}, 403).json()["detail"]
    assert (ada.run(run)["state"], host.leases()) == ("failed", [])
    ada.call("DELETE", "secrets/KEY/")
    assert "has no secret KEY" in ada.call("POST", f"runs/{run}/retry/", {}, 409).json()["detail"]
    put(ada, "KEY", "a mended value")
    ada.call("POST", f"runs/{run}/retry/")
    assert given(host, host.lease()) == {"KEY": "a mended value"}


def test_another_person_cannot_retry_a_round_whose_later_rounds_need_secrets(ada, admin, host):
    tasks = "[{id: a, run: solve, secrets: [KEY]}, {id: b, run: fit, after: a}]"
    run = ada.submit(f"{{repeat: {{until: b.error < 1, max: 3}}, tasks: {tasks}}}")
    host.finish(host.lease())
    host.work("failed")
    admin.call("POST", f"runs/{run}/retry/", {}, 403)
    ada.call("POST", f"runs/{run}/retry/")


def test_another_persons_bisection_is_refused_before_any_trial(ada, admin, host):
    runs = []
    for value in (1, 2):
        runs.append(ada.submit(NEEDS, {"code": f"{value}\n"}))
        host.work(summary={"e": value})
    detail = admin.call("POST", "bisections/", {"runs": runs}, 400).json()["detail"]
    assert "used that of ada, which is not passed on" in detail
    ada.call("POST", "bisections/", {"runs": runs, "dry_run": True})


def test_a_cached_result_counts_only_for_the_same_person_and_value(ada, api_for, host):
    def is_offered(api):
        api.submit("tasks: [{id: a, run: solve, secrets: [KEY], cache: true}]")
        lease = host.lease()
        described = {"facts": {}, "fingerprint": "f", "dependencies": {"fingerprint": "f"}}
        host.report({"kind": "described", "lease": lease.id, **described})
        host.finish(lease)
        return bool(lease.units[0].results)

    bob = api_for("bob")
    put(bob, "KEY", VALUE)
    assert [is_offered(ada), is_offered(ada), is_offered(bob)] == [False, True, False]
    put(ada, "KEY", VALUE)
    assert is_offered(ada)
    put(ada, "KEY", "another value")
    assert not is_offered(ada)


def test_clusters_and_old_workers_are_never_given_such_work(ada, fleet):
    old = fleet.add("old")
    assert "too old to be given `secrets`" in ada.refusal(NEEDS)
    cluster = fleet.add("hpc", cluster={"scheduler": "slurm", "overflow": True})
    assert "is a cluster, and so is never given `secrets`" in ada.refusal(NEEDS)
    new = fleet.add("new", masks_secrets=True)
    for _ in range(2):
        ada.submit(NEEDS)
    assert [len(host.leases()) for host in (old, cluster, new)] == [0, 0, 1]


def test_without_its_key_a_secret_is_refused_plainly_until_the_key_is_back(ada, host, settings):
    key = encryption.key_file().read_text()
    encryption.key_file().unlink()
    put(ada, "NEW", "under a new key")
    assert [secret["usable"] for secret in ada.read("secrets/")["results"]] == [False, True]
    assert "no longer has its key" in ada.refusal(NEEDS)
    with encryption.key_file().open("a") as file:
        file.write(key)
    assert [secret["usable"] for secret in ada.read("secrets/")["results"]] == [True, True]
    settings.ENCRYPTION_KEY = "not a key"
    assert "SIMWEB_ENCRYPTION_KEY can't be read as a key" in put(ada, "NEW", VALUE, 409)["detail"]
    settings.ENCRYPTION_KEY = f"{Fernet.generate_key().decode()},{key}"
    ada.submit(NEEDS)
    assert given(host, host.lease()) == {"KEY": VALUE}


def test_the_account_page_sets_and_deletes_a_secret_and_never_shows_its_value(admin):
    browser = Client()
    browser.force_login(admin.identity)

    def post(action, name, value=""):
        form = {"action": action, "secret_name": name, "secret_value": value}
        return browser.post("/account/", form, follow=True).text

    refused = post("secret", "not a name", VALUE)
    assert "letters, digits and _" in refused and "horse" not in refused
    page = post("secret", "MY_PEM", "first horse\r\nsecond horse\r\n")
    assert "<code>MY_PEM</code>" in page and "horse" not in page
    assert encryption.decrypt(Secret.objects.get().encrypted) == "first horse\nsecond horse"
    assert "<code>MY_PEM</code>" not in post("delete_secret", "MY_PEM")
