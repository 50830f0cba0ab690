"""The pages say what a unit ran, and where a reused result came from."""

from playwright.sync_api import expect

TASK = {"id": "t", "cache": True, "sweep": {"count": 2}, "shell": "date; env -i sort /dev/null"}


def test_a_reused_unit_shows_its_first_run_and_what_that_ran(stack, signed_in_page):
    first, again = (stack.wait(stack.submit({"tasks": [TASK]})) for _ in range(2))
    page = signed_in_page(stack)
    page.goto(again["url"])
    expect(page.locator("#task-t")).to_contain_text(f"2 reused from run {first['id']}")
    page.goto(f"{again['url']}tasks/t/units/0/provenance/")
    expect(page.locator("main")).to_contain_text(f"run {first['id']}, whose record this is")
    expect(page.locator("main")).to_contain_text("Libraries that sort loaded at run time")
    expect(page.get_by_role("rowheader", name="/bin/date")).to_be_visible()
    page.get_by_text("Shared libraries").click()
    expect(page.get_by_role("rowheader", name="libc.so.6")).to_be_visible()
