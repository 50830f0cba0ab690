import json
import re

import pytest
from playwright.sync_api import expect

from tests.browser.checks import assert_accessible, assert_fits

WORKFLOW = {"name": "wing", "tasks": [{"id": "solve", "shell": ". ./settings.sh; . ./report.sh"}]}
SETTINGS = "title=wing\n\ndrag=0.7512345\n\nlift=1.2345678\n\ncolour=blue\n"
REPORT = """printf '{"drag": %s, "lift": %s}' $drag $lift > "$SIMWEB_OUT/summary.json"\n"""


def two_runs(stack, report=REPORT):
    edited = SETTINGS.replace("wing", "'<b>wing</b>'").replace("blue", "red")
    edited = edited.replace("0.7512345", "0.6610864").replace("1.2345678", "2.3456789")
    submitted = [
        stack.submit(WORKFLOW, {"settings.sh": text, "report.sh": report}) for text in (SETTINGS, edited)
    ]
    return [stack.wait(run)["id"] for run in submitted]


def comparison(runs):
    return f"/compare/?runs={runs[0]},{runs[1]}"


def test_a_comparison_leads_to_the_guilty_line_its_proof_and_a_run_without_it(page, stack):
    runs = two_runs(stack)
    sentence = "solve.drag fell by 12% because of one line, settings.sh:3. The other 3 changes don't move it."
    page.goto(comparison(runs))
    page.get_by_label("What to follow").select_option("solve.drag")
    expect(page.locator("#estimate")).to_have_text(re.compile(r"About \d+ trials.* to search 4 changes\."))
    page.get_by_role("button", name="Find the cause").click()

    expect(page.get_by_role("region", name="Answer")).to_contain_text(sentence, timeout=120_000)
    cause = page.get_by_role("region", name="Cause 1")
    expect(cause.locator('[data-mark="+"]')).to_have_text(["3+drag=0.6610864"])
    guilty_line = f"/runs/{runs[1]}/code/?path=settings.sh&line=3#L3"
    expect(cause.locator('[data-mark="+"] a')).to_have_attribute("href", guilty_line)
    proof = page.get_by_role("region", name="Proof")
    expect(proof.get_by_role("row", name="with only the cause").first).to_contain_text("0.661")
    expect(proof.get_by_role("row", name="without the cause")).to_contain_text(f"as run {runs[0]}")
    page.get_by_text("3 other changes").click()
    expect(page.locator("#others")).to_contain_text("title='<b>wing</b>'")
    assert_fits(page)
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the patch").click()
    assert "-drag=0.7512345\n+drag=0.6610864\n" in download.value.path().read_text()

    proof.get_by_role("link", name="without the cause").click()
    page.get_by_role("link", name=re.compile(r"^bisection \d+$")).click()
    page.get_by_label("Breadcrumbs").get_by_role("link", name="Compare").click()
    expect(page.get_by_role("region", name="Cause", exact=True)).to_contain_text(sentence)
    page.get_by_role("link", name="See the proof").click()
    page.get_by_role("button", name="Run without the cause").click()
    expect(page).to_have_url(re.compile(r"/runs/\d+/$"))
    cured = stack.wait(int(page.url.split("/")[-2]))
    assert cured["tasks"][0]["summary"] == {"drag": 0.7512345, "lift": 2.3456789}


def test_a_search_shows_its_suspects_while_it_runs_and_can_be_cancelled(page, stack, tmp_path):
    hold = tmp_path / "hold"
    runs = two_runs(stack, f"while [ -e {hold} ]; do sleep 0.05; done\n{REPORT}")
    hold.touch()
    page.goto(comparison(runs))
    page.get_by_role("button", name="Find the cause").click()
    expect(page.get_by_role("region", name="Suspects").get_by_role("row")).to_have_count(4)
    expect(page.get_by_role("region", name="Trials")).to_contain_text("Running")
    expect(page.locator("#answer .strip")).to_have_css("height", "14px")
    page.get_by_role("button", name="Cancel search").click()
    page.get_by_role("dialog").get_by_role("button", name="Cancel search").click()
    expect(page.get_by_role("region", name="Answer")).to_contain_text("Cancelled by")
    expect(page.get_by_role("button", name="Cancel search")).to_have_count(0)


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "width"), [("light", 1440), ("dark", 390)])
def test_the_found_cause_is_accessible_and_fits(signed_in_page, stack, scheme, width):
    runs = two_runs(stack)
    found = json.loads(stack.cli("bisect", *runs, "--wait", "--json", check=True).stdout)
    page = signed_in_page(stack, color_scheme=scheme, viewport={"width": width, "height": 900})
    for address in (found["url"], comparison(runs)):
        page.goto(address)
        assert_fits(page)
        assert_accessible(page)
