"""Chromium, signed in to a real server. A page fails its test if it logs an error or asks another origin."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.browser.checks import first_link
from tests.browser.gates import gates
from tests.stack import new_stack, stack

__all__ = ["gates", "new_stack", "stack"]

expect.set_options(timeout=40_000)


# Playwright keeps an event loop running in this thread, which Django's ORM and asyncio.run refuse.
# So the browser lasts only as long as a module's tests.
@pytest.fixture(scope="module")
def browser():
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    if not (program := next(found, None)):
        pytest.fail("These tests need Chromium on the PATH.")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=program)
        yield launched
        launched.close()


@pytest.fixture
def new_page(browser):
    """`new_page(stack)` is signed out. A test lists the errors that it means to cause in `page.excused`."""
    opened = []

    def open_page(stack, **options):
        options = {"base_url": stack.url, "viewport": {"width": 1440, "height": 900}} | options
        page = browser.new_context(reduced_motion="reduce", **options).new_page()
        page.set_default_timeout(40_000)
        page.faults, page.excused = [], []

        def check_origin(request):
            if urlsplit(request.url).netloc not in ("", urlsplit(stack.url).netloc):
                page.faults.append(f"asked {request.url}")

        page.on("request", check_origin)
        page.on("pageerror", lambda error: page.faults.append(str(error)))
        page.on("console", lambda line: line.type == "error" and page.faults.append(line.text))
        opened.append(page)
        return page

    yield open_page
    faults = [fault for page in opened for fault in page.faults if not any(x in fault for x in page.excused)]
    for page in opened:
        page.context.close()
    assert faults == []


@pytest.fixture
def signed_in_page(new_page):
    """`signed_in_page(stack)` is signed in as the first admin, through the link that `simweb up` printed."""

    def open_page(stack, **options):
        page = new_page(stack, storage_state=getattr(stack, "browser_state", None), **options)
        if not hasattr(stack, "browser_state"):
            page.goto(first_link(stack))
            expect(page.get_by_role("navigation", name="Main")).to_be_visible()
            stack.browser_state = page.context.storage_state()
        return page

    return open_page


@pytest.fixture
def page(signed_in_page, stack):
    return signed_in_page(stack)
