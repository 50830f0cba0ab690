import re

from axe_playwright_python.sync_playwright import Axe


def first_link(stack):
    return re.search(r"http\S+/sign-in/\S+", stack.log())[0]


def assert_accessible(page):
    found = Axe().run(page).response["violations"]
    serious = [
        (rule["id"], node["html"][:200], node["failureSummary"][:300])
        for rule in found
        if rule["impact"] in ("serious", "critical")
        for node in rule["nodes"][:3]
    ]
    assert not serious, (page.url, serious)


def assert_fits(page):
    """Wide tables scroll by themselves; the page never does."""
    assert page.evaluate("document.documentElement.scrollWidth - innerWidth") <= 0, page.url
