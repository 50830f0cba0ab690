"""The button on a comparison, and a bisection's page in each of its states."""

import random
import re

import pytest
from django.test import Client

from runs.models import Bisection
from runs.pages.bisection.strip import strip
from tests.comparison.lab import Lab
from tests.comparison.test_bisection import BEFORE, deck, two_runs
from tests.comparison.test_pages import MARKUP, words


@pytest.fixture
def lab(admin, fleet):
    return Lab(admin, fleet)


def press(api, path, **fields):
    browser = Client()
    browser.force_login(api.identity)
    return browser.post(path, fields)


def offered(page):
    choices = re.search(r'<select name="key".*?</select>', page)
    return re.findall(r'<option value="(.*?)">', choices[0]) if choices else []


def test_the_suspects_shrink_and_the_comparison_follows_the_search(lab, browse):
    a, b = two_runs(lab)
    going = lab.start(a, b)
    address = f"/bisections/{going['id']}/"
    assert 'data-topics="runs"' in browse(f"/compare/?runs={a},{b}")
    counts = []
    while (going := lab.step(going))["state"] == "running":
        counts.append(int(re.search(r"(\d+) suspects?of 4 changes", words(browse(address)))[1]))
        lab.work()
    assert list(dict.fromkeys(counts)) == [4, 2, 1]
    assert f"Run {a} with only the cause0.293333as run {b}" in words(browse(address))
    compared = words(browse(f"/compare/?runs={a},{b}"))
    assert going["message"] in compared and "holds a cause" in compared
    assert going["message"] not in words(browse(f"/compare/?runs={a},{b}&baseline={b}"))


def test_the_button_is_offered_only_where_something_moved(lab, browse):
    a, b = two_runs(lab)
    assert offered(browse(f"/compare/?runs={a},{b}")) == ["solve.drag"]
    assert offered(browse(f"/compare/?runs={a},{b}&rtol=0.5")) == []
    assert offered(browse(f"/compare/?runs={a},{lab.run(BEFORE)}")) == []


def test_a_double_click_starts_one_search_under_the_comparisons_tolerance(lab, admin):
    a, b = two_runs(lab)
    form = {"baseline": a, "other": b, "key": "solve.drag", "rtol": "1%", "atol": "", "once": "1"}
    first, second = (press(admin, "/bisections/start/", **form) for _ in range(2))
    assert first.url == second.url
    assert Bisection.objects.get().plan["rtol"] == 0.01


def test_a_replicated_result_is_followed_under_noise(lab, admin, browse):
    chance = random.Random(1)
    workflow = "tasks: [{id: solve, run: solve, sweep: {count: 6}}]"
    a, b = two_runs(lab, lambda unit: {"drag": chance.gauss(deck(unit)["c"], 0.05)}, workflow)
    assert 'name="replicated" value="solve.drag"' in browse(f"/compare/?runs={a},{b}")
    address = press(
        admin, "/bisections/start/", baseline=a, other=b, key="solve.drag", replicated="solve.drag"
    ).url
    lab.finish({"id": Bisection.objects.get().id, "state": "queued"})
    assert "with only the cause, with new seeds" in words(browse(address))


def test_a_crash_is_offered_and_ends_on_its_line(lab, admin, browse):
    crash = {"finish": {"outcome": "failed", "exit_code": 139}}
    a, b = two_runs(lab, lambda unit: crash if deck(unit)["d"] == 2 else {"drag": 1})
    assert f"why run {b} failed" in browse(f"/compare/?runs={a},{b}")
    address = press(admin, "/bisections/start/", baseline=a, other=b, key="").url
    lab.finish({"id": Bisection.objects.get().id, "state": "queued"})
    assert "7-d = 17+d = 2" in words(browse(address))


def test_the_estimate_says_what_it_costs_or_why_it_cannot_start(lab, browse):
    a, b = two_runs(lab, workflow="tasks: [{id: solve, run: solve, restartable: false}]")
    address = f"/bisections/estimate/?baseline={a}&other={b}"
    assert "`restartable: false` forbids" in browse(address)
    assert re.match(r"About \d+ trials.*to search 4 changes", browse(f"{address}&repeat_unrestartable=on"))
    assert "max_trials" in browse(f"{address}&max_trials=0")
    assert "There is no run 999" in browse(f"/bisections/estimate/?baseline={a}&other=999")
    assert not Bisection.objects.exists()


def test_causes_of_every_kind_are_shown_as_text(lab, browse):
    def program(unit):
        moved = [MARKUP in unit.files, unit.files["blob"] == "\0b", unit.files["end"] == MARKUP]
        return {MARKUP: 1 / 7 + sum(moved) + (unit.params["p"] == MARKUP)}

    lab.program = program
    workflow = "params: {p: plain}\ntasks: [{id: solve, run: solve}]"
    a = lab.run({"blob": "\0a", "end": "old\n", "idle": "1\n"}, workflow)
    b = lab.run(
        {"blob": "\0b", "end": MARKUP, "idle": MARKUP, MARKUP: "new\n"}, workflow, params={"p": MARKUP}
    )
    found = lab.bisect(a, b)
    pages = [browse(f"/bisections/{found['id']}/"), browse(f"/compare/?runs={a},{b}")]
    assert not any(MARKUP in page for page in pages)
    shown = words(pages[0])
    for expected in (
        f"p (plain → {MARKUP})",
        f"{MARKUP} (added)",
        "blob (changed)",
        f"1+{MARKUP} [no newline]",
    ):
        assert expected in shown
    assert len(re.findall(r"Cause \d25% of the difference", shown)) == 4


def test_chance_and_the_limit_offer_neither_a_patch_nor_a_run(lab, browse):
    chance = random.Random(1)
    narrowed = lab.bisect(*two_runs(lab), max_trials=3)
    unseeded = lab.bisect(*two_runs(lab, lambda unit: {"drag": chance.random()}))
    for found in (narrowed, unseeded):
        shown = words(browse(f"/bisections/{found['id']}/"))
        assert found["message"] in shown
        assert "Download the patch" not in shown and "Run without the cause" not in shown


def test_the_answer_outlasts_its_trials_and_its_runs(lab, browse, settings, tmp_path):
    settings.DATA = tmp_path
    a, b = two_runs(lab)
    found = lab.bisect(a, b)
    lab.api.call("POST", "cleanup/", {"trials": True})
    lab.api.call("DELETE", f"runs/{a}/")
    page = browse(f"/bisections/{found['id']}/")
    assert found["message"] in words(page) and "5+c = 2" in words(page)
    assert f"/runs/{found['trials'][0]}/" not in page and "Run without the cause" not in page
    browse("/bisections/999/", 404)


def test_only_whoever_asked_or_an_admin_may_cancel(lab, admin, api_for):
    going = lab.start(*two_runs(lab))
    address = f"/bisections/{going['id']}/cancel/"
    assert press(api_for("ada"), address).status_code == 403
    assert Bisection.objects.get().is_active
    press(admin, address)
    assert Bisection.objects.get().state == "cancelled"


def test_a_strip_of_many_changes_draws_neighbours_as_one_bar():
    drawn = strip(20_000, [*range(10_000), 15_000], [15_000])
    assert '<path class="taken" d="M0 0h10000v1h-10000zM15000 0h1v1h-1z"/>' in drawn
