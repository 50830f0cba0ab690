import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.browser.checks import assert_accessible, assert_fits

EXAMPLE = Path(__file__).parents[2] / "examples/oscillator"


@pytest.fixture(scope="module")
def runs(stack):
    """The example, then with another solver, and one with another step."""
    files = {path.name: path.read_text() for path in EXAMPLE.iterdir() if path.is_file()}
    better = files | {"solver.py": files["solver.py"].replace("step = euler", "step = rk4")}
    variants = [(files, {}), (better, {}), (better, {"dt": "0.05"})]
    submitted = [stack.submit(files["workflow.yaml"], code, params=params) for code, params in variants]
    return [stack.wait(run)["id"] for run in submitted]


def address(runs, tab=""):
    return f"/compare/{tab}?runs={','.join(map(str, runs))}"


def test_the_first_screen_names_the_changed_line_and_what_it_moved(page, runs):
    page.goto(address(runs[:2]))
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("solver.py, +1 −1")
    expect(page.locator('[data-mark="+"]', has_text="step = rk4")).to_be_in_viewport()
    expect(page.locator("#story").get_by_role("row", name="merge.worst_period_error")).to_be_in_viewport()
    assert not page.evaluate("window.Plotly")


def test_settings_apply_as_they_are_typed_and_live_in_the_address(page, runs):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto(address(runs))
    keys = page.locator("#table").get_by_role("rowheader")
    page.get_by_label("Differences only").check()
    page.get_by_label("rtol").fill("5%")
    page.get_by_label("Search keys").fill("merge")
    expect(keys).to_have_text(["Summaries", "merge.worst_period_error"])
    page.locator("#table").get_by_role("link", name="merge.worst_period_error").click()
    page.get_by_role("link", name=f"Make baseline: run {runs[1]}").click()
    page.reload()
    expect(page.locator("#table thead .run")).to_contain_text([f"Run {runs[n]}" for n in (1, 2, 0)])
    expect(page.get_by_role("region", name="Verdict")).to_contain_text(f"Against run {runs[1]}")
    expect(keys).to_have_count(2)
    page.get_by_label("In detail").select_option(str(runs[0]))
    expect(page.locator('[data-mark="+"]')).to_contain_text("step = euler")
    page.get_by_role("button", name="Copy as Markdown").click()
    expect(page.get_by_role("button", name="Copied")).to_be_visible()
    assert "| merge.worst_period_error |" in page.evaluate("navigator.clipboard.readText()")
    with page.expect_download() as download:
        page.get_by_role("link", name="CSV", exact=True).click()
    assert download.value.path().read_text().splitlines()[0] == "run,merge.worst_period_error"


def test_a_point_leads_to_its_images_columns_progress_and_log(page, runs):
    page.goto(address(runs[:2], "sweeps/"))
    expect(page.locator("#plot .point")).to_have_count(18)
    page.get_by_role("link", name="mu=2, x0=1").click()
    for run in runs[:2]:
        expect(page.get_by_alt_text(f"phase.svg of run {run}")).to_have_js_property("naturalWidth", 480)
    expect(page.get_by_role("row", name=re.compile("^t identical"))).to_be_visible()
    expect(page.locator("#progress .scatterlayer .js-line")).to_have_count(4)
    expect(page.locator("#log mark", has_text="rk4")).to_be_visible()


@pytest.mark.slow
def test_the_sweep_plots_choice_lives_in_the_address(page, runs):
    page.goto(address(runs[:2], "sweeps/"))
    page.locator("#plot select[name=x]").select_option("x0")
    expect(page).to_have_url(re.compile("x=x0"))
    page.reload()
    expect(page.locator("#plot .xtitle").first).to_have_text("x0")


def test_a_comparison_fills_in_as_its_runs_end(page, stack, tmp_path):
    script = (
        f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo '{{\"y\": 1}}' > $SIMWEB_OUT/summary.json"
    )
    page.goto(address([stack.submit({"tasks": [{"id": "a", "shell": script}]})["id"] for _ in range(2)]))
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("is still")
    (tmp_path / "go").touch()
    expect(page.get_by_role("region", name="Verdict")).to_contain_text("The one result is identical.")


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "width"), [("light", 1440), ("dark", 390)])
def test_every_view_is_accessible_and_fits(signed_in_page, stack, runs, scheme, width):
    page = signed_in_page(stack, color_scheme=scheme, viewport={"width": width, "height": 900})
    for tab in ("", "code/", "sweeps/", "outputs/", "unit/"):
        page.goto(address(runs, tab) + "&task=merge" * (tab == "unit/"))
        assert_fits(page)
        assert_accessible(page)
