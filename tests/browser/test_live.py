"""Pages follow the server without a reload, and without disturbing their reader."""

import os
import signal

import pytest
from playwright.sync_api import expect


@pytest.mark.slow
def test_an_update_keeps_typed_text_ticks_menus_selection_and_scroll(signed_in_page, stack, gates):
    run = gates.submit("gate a")
    page = signed_in_page(stack, viewport={"width": 1200, "height": 230})
    page.goto("/")
    expect(page.locator("#connection")).to_have_text("Live")
    page.get_by_label(f"Select run {run}", exact=True).check()
    page.get_by_label("Search runs").fill("gat")
    expect(page).to_have_url(f"{stack.url}/?search=gat")
    page.get_by_text("Columns").click()
    page.evaluate(
        f"getSelection().selectAllChildren(document.querySelector('#run-{run} b')); scrollTo(0, 30)"
    )

    newer = gates.submit("true")
    gates.open("a")
    for each in (run, newer):
        expect(page.locator(f"#run-{each} .state")).to_have_attribute("data-state", "succeeded")
    expect(page.get_by_label("Search runs")).to_have_value("gat")
    expect(page.get_by_label(f"Select run {run}", exact=True)).to_be_checked()
    expect(page.get_by_label(f"Select run {newer}", exact=True)).not_to_be_checked()
    expect(page.get_by_label("Another column's key")).to_be_visible()
    assert page.evaluate("[`${getSelection()}`, scrollY, document.activeElement.innerText]") == [
        "gated",
        30,
        "Columns",
    ]


@pytest.mark.slow
def test_a_lost_connection_is_shown_and_heals(new_stack, signed_in_page):
    stack = new_stack("--no-worker")
    page = signed_in_page(stack)
    page.excused += ["WebSocket connection", "net::ERR_"]
    expect(page.locator("#connection")).to_have_text("Live")
    os.kill(stack.pid("web"), signal.SIGKILL)
    expect(page.locator("#connection")).to_have_text("Reconnecting…")
    expect(page.locator("#connection")).to_have_text("Live", timeout=90_000)
    stack.submit("{name: after, tasks: [{id: a, run: 'true'}]}")
    expect(page.get_by_role("link", name="after #1")).to_be_visible()


def test_a_sweeps_map_and_plot_fill_in_as_it_runs(page, gates):
    script = 'gate $SIMWEB_PARAM_n; echo "{\\"y\\": $SIMWEB_PARAM_n}" > $SIMWEB_OUT/summary.json'
    page.goto(f"/runs/{gates.submit(script, sweep={'grid': {'n': [1, 2, 3]}})}/tasks/work/")
    for done in (1, 2, 3):
        gates.open(str(done))
        expect(page.locator("#map [data-state=succeeded]")).to_have_count(done)
        expect(page.locator(".scatterlayer .point")).to_have_count(done)


def test_a_running_unit_shows_its_progress_and_its_files(page, gates):
    run = gates.submit("""
        report() { echo "{\\"step\\": $1, \\"residual\\": $2}" >> $SIMWEB_PROGRESS; }
        echo 'half way' > notes.txt; report 1 0.5; report 2 0.25; echo '{broken' >> $SIMWEB_PROGRESS
        gate a; report 3 0.125; gate b
    """)
    page.goto(f"/runs/{run}/")
    page.get_by_role("link", name="Log", exact=True).click()
    page.get_by_role("link", name="Progress").click()
    expect(page.locator(".scatterlayer .point")).to_have_count(2)
    expect(page.get_by_label("Against")).to_have_value("step")
    gates.open("a")
    expect(page.locator(".scatterlayer .point")).to_have_count(3)

    page.get_by_role("link", name="Live files").click()
    page.get_by_role("link", name="work/").click()
    page.get_by_role("link", name="notes.txt").click()
    expect(page.locator("#preview pre")).to_have_text("half way")


def test_a_running_unit_draws_the_values_behind_its_results(page, gates):
    script = "printf 'Step Temp\\n0 3\\n10 2\\n'; gate a; echo 20 1.5; gate b"
    run = gates.submit(script, results={"temperature": {"column": "Temp"}})
    page.goto(f"/runs/{run}/")
    page.get_by_role("link", name="Log", exact=True).click()
    page.get_by_role("link", name="Progress").click()
    curves = page.locator(".result-curves")
    expect(curves.locator(".scatterlayer .point")).to_have_count(2)
    expect(curves.locator(".xtitle")).to_have_text("Step")
    gates.open("a")
    expect(curves.locator(".scatterlayer .point")).to_have_count(3)


def test_a_run_is_cancelled_retried_annotated_and_deleted_from_its_page(page, gates, stack):
    run = gates.submit("echo started; gate a")
    page.goto(f"/runs/{run}/")
    state, confirm = page.locator(".page-head .pill"), page.get_by_role("dialog", name="Are you sure?")
    expect(page.locator(".screen .line")).to_have_text(["started"])
    page.get_by_role("button", name="Cancel run").click()
    confirm.get_by_role("button", name="Go back").click()
    assert not stack.run(run)["message"]
    page.get_by_role("button", name="Cancel run").click()
    confirm.get_by_role("button", name="Cancel run").click()
    expect(state).to_have_text("Cancelled")

    page.get_by_role("button", name="Retry the rest").click()
    expect(state).to_have_text("Running")
    page.get_by_label("More actions").click()
    page.get_by_role("button", name="Edit note").click()
    page.get_by_label("Note", exact=True).fill("second try")
    gates.open("a")
    expect(state).to_have_text("Succeeded")
    page.get_by_label("Tags").fill("paper, figure 2")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Star", exact=True).click()
    expect(page.get_by_role("button", name="Star", exact=True)).to_have_attribute("aria-pressed", "true")
    assert [stack.run(run)[key] for key in ("note", "tags", "starred")] == [
        "second try",
        ["paper", "figure 2"],
        True,
    ]

    page.excused.append("404")  # the page may hear of the deletion before it leaves
    page.get_by_label("More actions").click()
    page.get_by_role("button", name="Delete run").click()
    confirm.get_by_role("button", name="Delete run").click()
    expect(page.get_by_text(f"Deleted run {run}.")).to_be_visible()
    assert stack.http.get(f"runs/{run}/").status_code == 404


def test_going_back_ticks_no_run_that_was_not_ticked(page, gates):
    ticked = gates.submit("true")
    page.goto("/")
    page.get_by_label(f"Select run {ticked}", exact=True).check()
    page.get_by_role("link", name="Hosts").click()
    expect(page.get_by_role("heading", name="Hosts")).to_be_visible()
    newer = gates.submit("true")
    page.go_back()
    expect(page.locator("#connection")).to_have_text("Live")
    expect(page.get_by_label(f"Select run {newer}", exact=True)).not_to_be_checked()


def test_a_grid_of_many_colours_has_a_line_for_each_and_a_scale_of_their_names(page, gates):
    run = gates.submit("true", sweep={"grid": {"n": [1, 2], "solver": list("abcdefghi")}})
    page.goto(f"/runs/{run}/tasks/work/?plot=constructor&x=params.n&y=toString&colour=params.solver")
    expect(page.locator(".scatterlayer .point")).to_have_count(18)
    expect(page.locator(".scatterlayer .js-line")).to_have_count(9)
    expect(page.locator(".cbaxis text")).to_have_text(list("abcdefghi"))


def test_a_column_that_is_typed_back_in_is_ticked_again(page, gates):
    page.goto(f"/runs/{gates.submit('true', sweep={'grid': {'n': [1]}})}/tasks/work/")
    page.get_by_text("Columns").click()
    page.get_by_label("params.n").uncheck()
    expect(page.get_by_role("columnheader", name="n", exact=True)).to_have_count(0)
    page.get_by_label("Another column's key").fill("params.n")
    page.keyboard.press("Enter")
    expect(page.get_by_role("columnheader", name="n", exact=True)).to_have_count(1)
    expect(page.get_by_label("params.n")).to_be_checked()
