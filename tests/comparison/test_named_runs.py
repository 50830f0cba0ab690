"""@NAME stands wherever a run's number does."""

import pytest

from runs.core import aliases
from runs.models import Run


def name(api, run, alias, expect=200):
    return api.call("PATCH", f"runs/{run}/", {"alias": alias}, expect=expect).json()


def test_a_name_stands_for_its_run_in_paths_queries_and_pages(admin, ran, compare, browse):
    first, second = ran({"x": 1}), ran({"x": 2})
    assert name(admin, first, "v1.0")["alias"] == "v1.0"
    assert admin.call("GET", "runs/@v1.0/").json()["id"] == first
    assert admin.call("GET", "runs/%40v1.0/tasks/a/units/0/").json()["summary"] == {"x": 1}
    assert {event["run"] for event in admin.call("GET", "events/?run=@v1.0").json()["results"]} == {first}
    assert [run["id"] for run in admin.call("GET", "runs/?search=@").json()["results"]] == [first]
    found = compare(second, "@v1.0", baseline="@v1.0")
    assert (found["baseline"], found["aliases"]) == (first, [None, "v1.0"])
    assert compare("@v1.0", second, route="diff/")["runs"] == [first, second]
    for path in ("/runs/@v1.0/", f"/compare/?runs=@v1.0,{second}", "/"):
        assert "@v1.0" in browse(path)
    assert f'name="from" value="{first}"' in browse("/new/?from=@v1.0")


def test_a_name_moves_to_the_run_that_is_given_it_and_can_be_taken_away(admin, ran):
    first, second = ran({}), ran({})
    name(admin, first, "base")
    name(admin, second, "@base")
    assert dict(Run.objects.values_list("id", "alias")) == {first: "", second: "base"}
    assert f"moved @base from run {first} to run {second}" in admin.call("GET", f"events/?run={first}").text
    assert name(admin, "@base", "")["alias"] is None
    assert "simweb edit RUN --alias base" in admin.call("GET", "runs/@base/", expect=404).json()["detail"]


def test_no_one_takes_a_name_from_anothers_run(admin, api_for, ran):
    theirs = ran({})
    name(admin, theirs, "paper")
    guest = api_for("guest")
    own = guest.submit("tasks: [{id: a, run: x}]")
    assert f"@paper names run {theirs}" in name(guest, own, "paper", expect=403)["detail"]
    assert guest.call("GET", "runs/@paper/").json()["id"] == theirs


def test_a_mistyped_name_gets_a_hint_and_a_stranger_gets_none(admin, ran, browse, client):
    name(admin, ran({}), "baseline")
    assert 'did you mean "@baseline"' in admin.call("GET", "runs/@basline/", expect=404).json()["detail"]
    assert "No run is named @basline" in browse("/runs/@basline/", 404)
    for alias in ("baseline", "basline"):
        assert client.get(f"/api/v1/runs/@{alias}/").status_code == 401
        assert client.get(f"/runs/@{alias}/").url.startswith("/sign-in/")


@pytest.mark.parametrize("text", ["two words", "a/b", "a,b", "..", "@", "é", "x" * 101, "a\n"])
def test_what_an_address_could_not_carry_is_no_name(text):
    with pytest.raises(ValueError, match="can't name a run"):
        aliases.checked(text)


def test_cleanup_spares_named_runs(admin, ran):
    kept, gone = ran({}, group="g"), ran({}, group="g")
    name(admin, kept, "baseline")
    done = admin.call("POST", "cleanup/", {"group": "g"}).json()
    assert (done["runs"], done["named"]) == ([gone], [kept])
    assert list(Run.objects.values_list("id", flat=True)) == [kept]
