import pytest
from playwright.sync_api import expect

BROKEN = """
name: shear
params: {steps: 100}
tasks:
  - {id: equil, shell: 'echo $SIMWEB_PARAM_steps > $SIMWEB_OUT/state', sweep: {grid: {t: [1, 2]}}}
  - {id: plot, run: "false", inputs: {states: equil}}
"""


@pytest.mark.slow
def test_a_failed_run_is_mended_from_its_page_and_keeps_what_succeeded(page, stack):
    failed = stack.wait(stack.submit(BROKEN, {"notes.txt": ""}, params={"steps": 5}, seed=3))["id"]
    page.goto(f"/runs/{failed}/")
    expect(page.locator("#go-on")).to_contain_text(f"-p steps=5 --seed 3 --reuse {failed}")
    page.get_by_role("link", name="Mend and go on").click()
    expect(page.locator("#graph")).to_contain_text("2 units, 2 reused")
    page.locator(".ace_editor").click()
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(BROKEN.replace('"false"', '"true"').replace("echo $", "echo now $"))
    page.get_by_role("button", name="Submit run").click()
    expect(page.locator("#task-plot")).to_contain_text("1 succeeded")
    expect(page.locator("#task-equil")).to_contain_text(f"2 reused from run {failed}")
    expect(page.locator("#notes")).to_contain_text("it had another `shell`")

    mended = page.url
    page.goto(f"{mended}provenance/")
    expect(page.locator("#makers")).to_contain_text(f"has units of run {failed}")
    page.goto(f"{mended}tasks/equil/units/1/provenance/")
    expect(page.locator("pre.code")).to_contain_text("echo $SIMWEB_PARAM_steps")
    page.get_by_role("link", name=f"The code of run {failed}").click()
    page.get_by_role("link", name="Overview").click()
    expect(page.locator("#lineage")).to_contain_text("Is reused by")
