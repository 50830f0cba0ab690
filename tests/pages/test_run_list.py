import csv
import io
import re
from urllib.parse import urljoin

import pytest

from runs.models import Run
from runs.pages import run_list
from runs.pages.responses import paged

STUDY = "{name: study, params: {dt: 1}, tasks: [{id: solve, run: 'true'}]}"


def listed(web, path="/", **query):
    return [row.run.id for row in web.get(path, query).context["rows"]]


@pytest.fixture
def study(admin, api_for, fleet):
    """Four runs in a group: the third is an agent's and failed, and the fourth still waits."""
    host, bot, ids = fleet.add(), api_for("bot", agent_of="ada"), []
    for api, dt, error in ((admin, "1e-3", 1e-12), (admin, "10", float("nan")), (bot, "2", None)):
        ids.append(api.submit(STUDY, params={"dt": dt}, group="mesh/1"))
        host.work("succeeded" if error else "failed", summary=error and {"error": error})
    return [*ids, admin.submit(STUDY, params={"dt": "=auto"}, group="mesh/1")]


def test_each_view_lists_its_runs(web, study):
    a, b, failed, waiting = study
    assert listed(web, view="mine") == [waiting, b, a]
    assert listed(web, view="agents") == listed(web, view="failed") == [failed]
    assert listed(web, view="active") == [waiting]
    assert listed(web, search="dt=1e-3") == [a]
    assert "No run matches" in web.get("/", {"group": "other"}).text


def test_runs_sort_by_number_with_the_rest_last(web, study):
    small, large, middle, text = study
    assert listed(web, sort="params.dt") == [small, middle, large, text]
    assert listed(web, sort="-params.dt") == [large, middle, small, text]
    assert listed(web, sort="-solve.error")[:2] == [small, large]
    assert listed(web, sort="time")[-1] == text


def test_tiny_missing_and_nan_results_are_told_apart(web, study):
    text = web.get("/", {"column": "solve.error"}).text
    assert (text.count(">1e-12<"), text.count(">NaN<"), text.count('title="No value"')) == (1, 1, 3)


def test_a_groups_page_starts_with_the_columns_that_differ(web, study):
    assert "/groups/mesh%2F1/" in web.get("/groups/").text
    assert web.get("/groups/mesh%2F1/").context["columns"] == ["params.dt", "solve.error"]
    assert web.get("/groups/mesh%2F1/", {"column": ""}).context["columns"] == []


@pytest.mark.parametrize("name", ["..", ".", " padded ", "two\nlines", "a/../b", "100%?#"])
def test_the_link_to_any_group_leads_to_its_runs(web, admin, name):
    admin.submit(STUDY)
    run = admin.submit(STUDY, group=name)
    link = re.search(r'<a class="plain" href="(.*?)">', web.get("/groups/").text)[1]
    assert [row.run.id for row in web.get(urljoin("/groups/", link)).context["rows"]] == [run]
    assert listed(web, group=name) == [run]


def test_the_export_has_every_match_exactly_and_no_formula(web, study):
    response = web.get("/runs/export/", {"view": "mine", "column": "solve.error", "sort": "id"})
    rows = csv.DictReader(io.StringIO(response.getvalue().decode()))
    assert [(row["params.dt"], row["solve.error"]) for row in rows] == [
        ("1e-3", "1e-12"),
        ("10", "NaN"),
        ("'=auto", ""),
    ]


def test_a_refused_run_holds_up_none_of_the_other_selected_ones(web, study):
    text = web.post("/runs/act/", {"action": "delete", "run": study}, follow=True).text
    assert list(Run.objects.values_list("id", flat=True)) == study[3:]
    assert "Deleted runs {}, {} and {}.".format(*study) in text
    assert f"Run {study[3]} is still queued" in text


def test_only_its_people_change_a_run(browser_of, api_for, study):
    ada, (_, _, her_agents, other) = browser_of(api_for("ada")), study
    assert "Cancel run" not in ada.get(f"/runs/{other}/").text
    ada.post("/runs/act/", {"action": "cancel", "run": other})
    ada.post("/runs/act/", {"action": "retry", "run": her_agents})
    assert ada.post(f"/runs/{other}/annotate/", {"note": "mine"}).status_code == 403
    assert not Run.objects.get(id=other).cancel_requested
    assert Run.objects.get(id=her_agents).is_active


def test_the_queue_follows_a_change_of_priority(web, admin, fleet):
    fleet.add()
    first, second = admin.submit(STUDY), admin.submit(STUDY)
    assert [row["run"] for row in web.get("/queue/").context["rows"]] == [first, second]
    web.post(f"/runs/{second}/annotate/", {"priority": 2000})
    assert [row["run"] for row in web.get("/queue/").context["rows"]] == [second, first]


def test_a_search_finds_numbers_however_written_any_case_swept_values_and_people(web, admin, api_for, fleet):
    one = "tasks: [{id: a, run: a}]"
    short = admin.submit("{name: Étude, params: {dt: 1e-2, n: 100}, tasks: [{id: a, run: a}]}")
    admin.call("PATCH", f"runs/{short}/", {"tags": ["Größe"]})
    grid = admin.submit("tasks: [{id: a, run: euler, sweep: {grid: {solver: [rk4], dt: [1, 0.010, -5]}}}]")
    table = admin.submit("tasks: [{id: a, run: a, sweep: {table: t.csv}}]", {"t.csv": "dt\n10E-03\n7\n"})
    agents = api_for("bot", agent_of="zoë").submit(one)
    fleet.schedule()  # which makes the table's units
    expected = {
        "dt=0.01": [table, grid, short],
        "dt=0.1": [],
        "dt=5": [],
        "dt=-5.0": [grid],
        "dt=7": [table],
        "n=1e2": [short],
        "n=10": [],
        "solver=rk4": [grid],
        "solver=1": [],
        "RK4": [grid],
        "euler": [],
        "étude": [short],
        "GRÖßE": [short],
        "ZOË": [agents],
        "bot": [agents],
        "dt=(": [],
    }
    assert {text: listed(web, search=text) for text in expected} == expected


def test_columns_are_offered_from_other_pages_and_outlast_the_filters(web, admin, study, monkeypatch):
    monkeypatch.setattr(run_list, "paged", lambda request, found: paged(request, found, 1))
    assert "solve.error" in web.get("/").context["offered"]
    text = web.get("/", {"search": "nothing", "column": "params.dt", "sort": "id"}).text
    assert 'href="/?column=params.dt&amp;sort=id">Clear the filters' in text


def test_deleting_a_groups_last_run_leads_to_the_groups_and_leaves_no_dead_link(web, admin, study):
    rerun = admin.call("POST", f"runs/{study[0]}/rerun/", {}).json()["id"]
    Run.objects.filter(id=study[0]).update(group="alone/é")
    came_from = {"Referer": "http://testserver/groups/alone%2F%C3%A9/?sort=id"}
    assert web.post("/runs/act/", {"action": "delete", "run": study[0]}, headers=came_from).url == "/groups/"
    assert f"rerun of #{study[0]}, since deleted" in web.get(f"/runs/{rerun}/").text


def test_a_second_cancellation_says_that_it_did_nothing(web, study):
    texts = [web.post("/runs/act/", {"action": "cancel", "run": study[3]}, follow=True).text for _ in "12"]
    assert ["Cancelled run" in text for text in texts] == [True, False]
    assert "had been cancelled already" in texts[1]
