"""From a log to the code and to results, as a user with only a browser goes."""

import pytest
from playwright.sync_api import expect

from tests.browser.checks import assert_accessible, assert_fits

WORKFLOW = """\
name: decay
tasks:
  - id: solve
    run: python3 solve.py {{ k }}
    sweep: {grid: {k: [1, 0, 2]}}
"""
FILES = {
    "solve.py": "import sys\n\nfrom model.rates import lifetime\nprint('tau', lifetime(int(sys.argv[1])))\n",
    "model/rates.py": "# Rates.\n" * 80 + "def lifetime(k):\n    return 1 / k\n" + "# More.\n" * 80,
}
MELT = r"""
echo "Step Temp Press"; echo "0 1.5 -3.7"; echo "50 1.25 5.8"; echo "100 1.125 5.9"
printf 'Loop time of \033[1m0.25\033[0m on 4 procs\n'
printf 't,drag\n0,1\n1,3\n' > "$SIMWEB_OUT/forces.csv"
printf '\nmass = 7.5\n' > "$SIMWEB_OUT/report.txt"
"""
# A point in a word's last letter, where a double click selects it or, as in 0.25, a part of it.
PLACE_OF = """(element, word) => {
    const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
    while (walker.nextNode() && !walker.currentNode.data.includes(word));
    const range = new Range();
    const end = walker.currentNode.data.indexOf(word) + word.length;
    range.setStart(walker.currentNode, end - 1);
    range.setEnd(walker.currentNode, end);
    const box = range.getBoundingClientRect();
    return [box.x + box.width / 4, box.y + box.height / 2];
}"""


def test_a_traceback_leads_to_its_line_which_is_mended_and_only_what_failed_runs_again(page, stack):
    failed = stack.wait(stack.submit(WORKFLOW, FILES))["id"]
    page.goto(f"/runs/{failed}/")
    page.locator(".failure").get_by_role("link", name='rates.py", line 82').click()
    expect(page.locator(":target")).to_have_text("return 1 / k")
    expect(page.locator(":target")).to_be_in_viewport()

    page.get_by_role("link", name="Edit and rerun").click()
    expect(page.get_by_label("Text of model/rates.py")).to_be_focused()
    page.keyboard.press("End")
    page.keyboard.type(" if k else -1")
    page.reload()
    code = page.locator("#source-editor")
    expect(code.locator(".ace_line", has_text="return 1 / k if k else -1")).to_be_in_viewport()
    expect(code.get_by_role("button", name="model/rates.py")).to_contain_text("edited")
    expect(page.locator("#summary")).to_contain_text("with your edits")
    expect(page.locator("#new-run")).to_contain_text("2 reused")
    assert_accessible(page)
    page.get_by_role("button", name="Run with these edits").click()

    expect(page.locator(".page-head .pill")).to_have_text("Succeeded")
    mended = int(page.url.split("/")[-2])
    assert [unit["attempts"][-1]["cached_from"] for unit in stack.units(mended, "solve")] == [
        failed,
        None,
        failed,
    ]
    assert stack.unit_log(mended, "solve", 1) == b"tau -1\n"
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the patch").click()
    changed = [line for line in download.value.path().read_text().splitlines() if line[:2] in ("+ ", "- ")]
    assert changed == ["-    return 1 / k", "+    return 1 / k if k else -1"]


@pytest.mark.slow
def test_files_are_added_removed_and_restored_in_a_rerun(page, stack):
    run = stack.wait(stack.submit("tasks: [{id: a, shell: 'cat *.txt'}]", {"a.txt": "a\n", "b.txt": "b\n"}))
    page.goto(f"/new/?from={run['id']}")
    code = page.locator("#source-editor")

    def open_file(path):
        code.get_by_label("Path of a file").click()
        page.keyboard.type(path)
        page.keyboard.press("Enter")
        expect(page.get_by_label(f"Text of {path}")).to_be_focused()

    open_file("a.txt")
    page.keyboard.type("mistake")
    code.get_by_role("button", name="Undo its edits").click()
    open_file("b.txt")
    code.get_by_role("button", name="Remove this file").click()
    open_file("c.txt")
    page.keyboard.type("c")
    page.reload()
    expect(code.locator(".open-files button")).to_have_text(["b.txtremoved", "c.txtnew"])
    page.get_by_role("button", name="Submit run").click()
    expect(page.locator(".line")).to_have_text(["a", "c"])


@pytest.mark.slow
def test_the_places_that_compilers_and_shells_name_are_links_and_others_are_not(page, stack):
    places = [
        "src/a.c:12:5: error: expected ';'",
        "At line 3 of file b.f90 (unit = 5)",
        "./run.sh: line 7: x: command not found",
        " @ Main ./c.jl:4",
        "b.f90(21): error #6404",
        "make: *** [Makefile:2: all] Error 1",
        "died at d.pl line 9.",
    ]
    others = ["/usr/include/a.c:1: note", 'File "<string>", line 1', "listening on localhost.test:8000"]
    files = dict.fromkeys(["src/a.c", "b.f90", "run.sh", "c.jl", "Makefile", "d.pl"], "")
    run = stack.submit("tasks: [{id: a, run: cat log}]", files | {"log": "\n".join(places + others)})
    page.goto(f"/runs/{stack.wait(run)['id']}/tasks/a/units/0/")
    expect(page.locator(".place")).to_have_count(len(places))
    expect(page.locator(".line")).to_have_text(places + others)
    targets = [link.get_attribute("href").partition("?path=")[2] for link in page.locator(".place").all()]
    expected = [
        ("src/a.c", 12),
        ("b.f90", 3),
        ("run.sh", 7),
        ("c.jl", 4),
        ("b.f90", 21),
        ("Makefile", 2),
        ("d.pl", 9),
    ]
    assert targets == [f"{path}&line={line}#L{line}" for path, line in expected]


@pytest.mark.slow
def test_entries_from_clicks_give_a_rerun_the_values_that_were_promised(page, stack):
    task = {"id": "melt", "shell": MELT}
    unit = f"/runs/{stack.wait(stack.submit({'tasks': [task]}))['id']}/tasks/melt/units/0/"
    dialog = page.get_by_role("dialog", name="A result of melt")
    entries = []

    def select(within, word):
        expect(page.locator(within)).to_contain_text(word)
        page.mouse.dblclick(*page.locator(within).evaluate(PLACE_OF, word))
        page.get_by_role("button", name="Make it a result").click()

    def take(value):
        expect(dialog).to_contain_text(f"it reads {value}")
        entries.append(dialog.get_by_role("button", name="Copy").get_attribute("data-copy"))
        dialog.get_by_role("button", name="Close").click()

    page.goto(unit)
    select(".screen", "0.25")
    take("0.25")
    select(".screen", "Temp")
    dialog.get_by_label("Of the 3 values").select_option("The greatest")
    assert_accessible(page)
    take("1.5")
    page.goto(unit + "outputs/?path=forces.csv")
    page.get_by_role("button", name="drag").click()
    dialog.get_by_label("Name").fill("mean_drag")
    dialog.get_by_label("Of the 2 values").select_option("The mean")
    take("2.0")
    page.goto(unit + "outputs/?path=report.txt")
    select("#preview pre", "7.5")
    take("7.5")
    select("#preview pre", "7.5")
    dialog.get_by_role("button", name="Add it in a rerun").click()
    expect(page.locator("#notices")).to_contain_text("The result mass is added to melt")
    page.reload()
    expect(page.locator("#notices")).to_contain_text("is restored")
    page.get_by_role("button", name="Submit run").click()
    expect(page.locator("#results")).to_contain_text("melt.mass7.5")

    rules = ", ".join(entry.removeprefix("results: {").removesuffix("}") for entry in entries)
    script = "".join(f"      {line}\n" for line in MELT.strip().splitlines())
    again = stack.wait(
        stack.submit(f"tasks:\n  - id: melt\n    results: {{{rules}}}\n    shell: |\n{script}")
    )
    assert stack.units(again, "melt")[0]["summary"] == {
        "loop_time": 0.25,
        "temp": 1.5,
        "mean_drag": 2,
        "mass": 7.5,
    }


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 390)])
def test_the_code_pages_are_accessible_and_fit(signed_in_page, stack, scheme, width):
    page = signed_in_page(stack, color_scheme=scheme, viewport={"width": width, "height": 800})
    run = stack.wait(stack.submit(WORKFLOW, FILES))["id"]
    tabs = ["", "code/", "code/?path=solve.py&line=4#L4", "code/?path=absent", "tasks/solve/units/1/"]
    for address in (*(f"/runs/{run}/{tab}" for tab in tabs), f"/new/?from={run}&edit=solve.py"):
        page.goto(address)
        if address.endswith(("/1/", f"/{run}/")):
            expect(page.locator(".place").first).to_be_visible()
        if "edit=" in address:
            expect(page.get_by_label("Text of solve.py")).to_be_focused()
        assert_accessible(page)
        assert_fits(page)
