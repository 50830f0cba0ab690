"""A tour of every page, on a run whose every name and value is markup."""

import json
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.browser.checks import assert_accessible, assert_fits

MARKUP = """"'><b class=leak><a href=leak>x"""
PROGRAM = f"""
import json, os, sys
markup, out = {json.dumps(MARKUP)}, os.environ["SIMWEB_OUT"]
print("\\x1b[33mwarning\\x1b[0m", markup)
summary = {{markup: float(sys.argv[1]), "text": markup, "nan": float("nan")}}
json.dump(summary, open(out + "/summary.json", "w"))
open(f"{{out}}/{{markup}}.csv", "w").write(f"t,<b class=leak>\\n1,2\\n2,4\\n3,9\\n")
script = "<script>document.documentElement.setAttribute('ran', 1)</script>"
open(out + "/page.html", "w").write(script)
figure = f'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9">{{script}}</svg>'
open(out + "/figure.svg", "w").write(figure)
open(os.environ["SIMWEB_PROGRESS"], "w").write(json.dumps({{markup: 1}}) + "\\n")
sys.exit(markup if sys.argv[1] == "3" else 0)
"""
UNIT = "/runs/{run}/tasks/solve/units/0/"
PLOTS = ["/runs/{run}/tasks/solve/", UNIT + "progress/", UNIT + f"outputs/?path={quote(MARKUP)}.csv"]
PLAIN = [
    *("/", "/groups/", f"/groups/{quote(MARKUP)}/", "/hosts/", "/hosts/add/", "/queue/", "/events/"),
    *("/account/", "/new/?from={run}"),
    *(f"/runs/{{run}}/{tab}" for tab in ("", "provenance/", "workflow/", "events/", "code/?path=solve.py")),
    *(UNIT + tab for tab in ("", "outputs/", "outputs/?path=page.html", "files/", "provenance/")),
]
LOOKS = {
    "light-wide": {"color_scheme": "light"},
    "dark-phone": {"color_scheme": "dark", "viewport": {"width": 390, "height": 800}},
}


@pytest.fixture(scope="module")
def run(stack):
    task = {
        "id": "solve",
        "run": "python3 solve.py {{ n }}",
        "sweep": {"grid": {"n": [1, 2, 3], "m": [MARKUP]}},
    }
    workflow = {
        "name": MARKUP,
        "params": {"p": MARKUP},
        "tasks": [task, {"id": "end", "after": ["solve"], "run": "true"}],
    }
    source = {"name": "source", "snapshot": stack.snapshot({"solve.py": PROGRAM}), "changed_files": [MARKUP]}
    source |= dict.fromkeys(("commit", "branch", "remote"), MARKUP)
    run = stack.wait(stack.submit(workflow, group=MARKUP, sources=[source]))["id"]
    stack.http.patch(
        f"runs/{run}/", json={"note": MARKUP, "tags": [MARKUP], "starred": True}
    ).raise_for_status()
    return run


@pytest.mark.timeout(600)
@pytest.mark.parametrize("look", ["light-wide", pytest.param("dark-phone", marks=pytest.mark.slow)])
def test_every_page_is_accessible_fits_and_keeps_markup_as_text(signed_in_page, stack, run, look):
    page = signed_in_page(stack, **LOOKS[look])
    for path in PLAIN + PLOTS:
        response = page.goto(path.format(run=run))
        assert response.status == 200, path
        assert "script-src 'self';" in response.headers["content-security-policy"]
        if path in PLOTS:
            expect(page.locator(".ytitle").first).to_contain_text("<b class=leak>")
        assert_accessible(page)
        assert_fits(page)
        assert page.locator(".leak, [href=leak]").count() == 0, path
        assert page.locator("script[src*=plotly]").count() == (path in PLOTS), path


@pytest.mark.parametrize("name", ["page.html", "figure.svg"])
def test_an_output_opened_by_itself_runs_nothing_and_has_no_origin(page, run, name):
    page.excused.append("sandboxed")
    page.goto(f"/api/v1{UNIT.format(run=run)}outputs/{name}")
    assert page.evaluate("[origin, document.documentElement.getAttribute('ran')]") == ["null", None]


def test_an_image_among_the_outputs_is_shown_first(page, run):
    page.goto(UNIT.format(run=run) + "outputs/")
    expect(page.get_by_role("img", name="figure.svg")).to_have_js_property("naturalWidth", 9)


@pytest.mark.slow
def test_the_chosen_theme_holds_in_the_admin_panel_too(page):
    page.goto("/hosts/")
    page.get_by_label("Account of").press("Enter")
    page.get_by_role("button", name="Dark theme").click()
    expect(page.locator(".top")).to_have_css("background-color", "rgb(22, 26, 33)")
    for path in ("/admin/", "/admin/runs/token/", "/admin/runs/token/add/", "/admin/runs/project/add/"):
        page.goto(path)
        expect(page.locator("#header")).to_have_css("background-color", "rgb(22, 26, 33)")
        assert_accessible(page)
