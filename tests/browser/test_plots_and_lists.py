"""What only a browser shows: a figure's values, notes and files, and a list that keeps its place."""

import csv
import re
from xml.etree import ElementTree

import pytest
from playwright.sync_api import expect

from tests.browser.checks import assert_accessible

pytestmark = pytest.mark.slow

SWEEP = """
name: grid
tasks:
  - id: s
    shell: 'echo "{\\"y\\": $((SIMWEB_PARAM_a * (SIMWEB_REPLICATE * 8 + 1)))}" > $SIMWEB_OUT/summary.json'
    sweep: {grid: {a: [-1, 1, 2], version: ["1.1", "1.10"]}, count: 2}
"""
PLOT = "document.querySelector('#plot .plot')"


@pytest.fixture(scope="module")
def sweep(stack):
    workflow = SWEEP.replace('"1.10"', '"2.1"')
    return f"/runs/{stack.wait(stack.submit(workflow))['id']}/tasks/s/"


def downloaded(page, name):
    with page.expect_download() as download:
        page.locator("#plot").get_by_role("button", name=name).click()
    return download.value.path()


def test_a_heat_maps_cell_is_the_mean_of_its_units_and_leads_to_them(page, sweep):
    page.goto(sweep + "?plot=heat&log=colour")
    expect(page.locator(".plot-foot")).to_contain_text("Left blank: 2 cells at or below 0")
    trace = page.evaluate(PLOT + ".data[0]")
    assert trace["z"][0] == [None, pytest.approx(0.69897), 1]  # of 1 and 9, and of 2 and 18
    assert "2 units" in trace["hovertext"][0][1] and "mean y = 5" in trace["hovertext"][0][1]
    rows = list(csv.reader(downloaded(page, "Data").read_text().splitlines()))
    assert rows[:2] == [["a", "version", "mean y", "units"], ["-1", "1.1", "-5", "2"]]

    box = page.locator(".heatmaplayer image").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] * 0.75, delay=50)
    expect(page.locator("#units tbody th")).to_have_text(["Unit 4", "Unit 5"])


def test_a_figure_says_what_it_left_out_and_takes_that_and_its_data_along(page, sweep):
    page.goto(sweep + "?log=y")
    note = "Left out: 4 units with y at or below 0, on a log scale."
    expect(page.locator(".plot-foot")).to_contain_text(note)
    assert_accessible(page)
    figure = ElementTree.parse(downloaded(page, "SVG")).getroot()
    assert note in "".join(figure.itertext())
    rows = list(csv.reader(figure.find("{*}metadata").text.splitlines()))
    assert (rows[0], len(rows)) == (["unit", "a", "version", "y"], 13)
    assert downloaded(page, "PNG").read_bytes().startswith(b"\x89PNG")


def test_filtering_and_sorting_keep_the_axes_and_the_place(page, sweep):
    page.goto(sweep)
    page.get_by_label("Filter units").fill("a=2")
    expect(page.locator(".plot-foot")).to_contain_text("by the filter: 8 units")
    expect(page.locator("#plot .xtitle")).to_have_text("a")
    heading = page.locator("#units").get_by_role("link", name="y", exact=True)
    heading.scroll_into_view_if_needed()
    place = page.evaluate("scrollY")
    heading.click()
    expect(page.locator("#units tbody th")).to_have_text(["Unit 8", "Unit 10", "Unit 9", "Unit 11"])
    assert page.evaluate("scrollY") == place > 0
    page.go_back()
    expect(page.locator("#units tbody th")).to_have_text(["Unit 8", "Unit 9", "Unit 10", "Unit 11"])


def test_versions_that_spell_one_number_stay_apart(page, stack):
    page.goto(f"/runs/{stack.wait(stack.submit(SWEEP))['id']}/tasks/s/?plot=scatter&x=params.version")
    expect(page.locator("#plot .xtick")).to_have_text(["1.1", "1.10"])


def test_ticks_outlast_a_search_and_the_question_counts_them(page, stack):
    workflow = "{name: %s, tasks: [{id: a, run: 'true'}]}"
    first, second = (stack.wait(stack.submit(workflow % name))["id"] for name in ("apple", "pear"))
    stack.http.patch(f"runs/{first}/", json={"starred": True})
    page.goto("/")
    page.get_by_label(f"Select run {first}", exact=True).check()
    page.get_by_label("Search runs").fill("pear")
    expect(page.locator("#selection output")).to_have_text("1 selected, 1 not shown")
    page.get_by_label(f"Select run {second}", exact=True).check()
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#confirm p")).to_have_text(re.compile(r"2 runs \(1 not shown.*1 with a star"))
    page.locator("#confirm").get_by_role("button", name="Delete").click()
    expect(page.locator(".toasts")).to_contain_text(f"Deleted runs {first} and {second}")


def test_a_runs_page_forgets_an_abandoned_note_and_addresses_a_search_hit(page, stack):
    run = stack.wait(stack.submit("tasks: [{id: a, shell: 'seq 5; echo needle'}]"))["id"]
    page.goto(f"/runs/{run}/")
    for _ in range(2):
        page.get_by_label("More actions").click()
        page.get_by_role("button", name="Edit note").click()
        expect(page.locator("[name=note]")).to_have_value("")
        page.locator("[name=note]").fill("abandoned")
        page.keyboard.press("Escape")
    page.get_by_label("Search the whole log").fill("needle")
    page.locator(".matches a").click()
    page.reload()
    expect(page.locator(".line.marked")).to_have_text("needle")


def test_the_account_pages_answers_are_in_view(signed_in_page, stack):
    page = signed_in_page(stack, viewport={"width": 1280, "height": 800})
    page.goto("/account/")
    page.get_by_label("Their name").fill("ada")
    page.get_by_role("button", name="Make a one-time link").click()
    expect(page.locator("#invitation")).to_be_in_viewport(ratio=1)
    page.get_by_label("Webhook address").fill("nowhere")
    page.get_by_role("button", name="Save notifications").click()
    expect(page.locator("#notifications .errorlist")).to_be_in_viewport(ratio=1)
    page.get_by_role("button", name="Create token").click()
    expect(page.locator("#new-token")).to_be_in_viewport(ratio=1)
    page.reload()
    expect(page.locator(".toasts")).to_contain_text("sent already")
