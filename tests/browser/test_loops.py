import pytest
from playwright.sync_api import expect

from tests.browser.checks import assert_accessible, assert_fits
from tests.stack import until

LOOP = """
params: {gate: ""}
repeat: {until: fit.error < 1e-9, max: 10}
tasks:
  - id: fit
    shell: |
      until [ -e "$SIMWEB_PARAM_gate$SIMWEB_PARAM_round" ]; do sleep 0.05; done
      echo "{\\"<b>n\\": 1, \\"error\\": 1e-$SIMWEB_PARAM_round}" > "$SIMWEB_OUT/summary.json"
"""
PLOTTED = "document.querySelector('#by-round .plot')?.data?.[0].y"


@pytest.mark.slow
def test_a_loops_page_plots_rounds_as_they_end_and_can_cancel_it(page, stack, tmp_path):
    (tmp_path / "gate0").touch()
    first = stack.submit(LOOP, params={"gate": str(tmp_path / "gate")})["id"]
    page.goto(f"/runs/{first}/")
    page.get_by_role("link", name="Rounds", exact=True).click()
    until(lambda: page.evaluate(PLOTTED) == [1, None])
    (tmp_path / "gate1").touch()
    (tmp_path / "gate2").touch()
    until(lambda: page.evaluate(PLOTTED) == [1, 0.1, 0.01, None])
    expect(page.locator("#by-round .ytitle")).to_have_text(["fit.error", "fit.<b>n"])
    assert_accessible(page)

    page.get_by_role("button", name="Cancel loop").click()
    page.locator("#confirm .danger").click()
    expect(page.locator("#round-3")).to_contain_text("Cancelled")
    page.set_viewport_size({"width": 390, "height": 800})
    until(lambda: page.locator("#by-round .main-svg").first.bounding_box()["width"] < 390)
    assert_fits(page)

    second = stack.get(f"runs/{first}/rounds/")["rounds"][1]["run"]
    page.locator("#by-round .point").nth(1).click(force=True)
    expect(page).to_have_url(f"/runs/{second}/")
    page.get_by_role("link", name="Rerun with changes").click()
    page.get_by_role("button", name="Submit run").click()
    expect(page.locator("#notes")).to_contain_text(f"This is round 1, which goes on from run {first}")
    stack.cli("cancel", page.url, "--wait", check=True)
