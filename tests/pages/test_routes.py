"""Pages link to each other by the names of routes."""

import re
from pathlib import Path

import pytest
from django.urls import resolve, reverse

from runs import accounts
from runs.models import Run
from runs.pages.urls import urlpatterns

TEMPLATES = {path: path.read_text() for path in (Path(__file__).parents[2] / "templates").rglob("*.html")}
SWEEP = "tasks: [{id: a, run: a, sweep: {grid: {x: [1, 2, 3]}}}]"


def test_every_page_has_a_name_of_its_own():
    names = [pattern.name for pattern in urlpatterns]
    assert all(names) and len(set(names)) == len(names)


def test_no_template_spells_out_a_path():
    spelled = re.compile(r'(?:href|action|hx-get|hx-post|data-source)="/[^"]*')
    assert TEMPLATES
    assert [(path.name, found) for path, text in TEMPLATES.items() for found in spelled.findall(text)] == []


def test_every_link_in_a_template_names_a_route_and_gives_its_arguments():
    """Also the links that only a rare state of a page shows."""
    links = [
        link for text in TEMPLATES.values() for link in re.findall(r"{% (?:row_)?url '(\S+)' (.*?)%}", text)
    ]
    assert len(links) > 80
    for name, rest in links:
        arguments = rest.partition("as ")[0].split()
        assert resolve(reverse(name, args=[1] * len(arguments))).view_name == name


def test_the_paths_that_are_built_without_the_routes_match_them(admin, settings):
    assert Run(id=7).get_absolute_url() == reverse("run", args=[7])
    assert resolve(accounts.make_sign_in_link(admin.identity)).url_name == "sign-in-link"
    assert reverse("sign-in") == settings.LOGIN_URL


@pytest.mark.parametrize("tab", ["", "outputs/", "files/", "progress/", "provenance/"])
def test_the_next_and_previous_units_open_on_the_same_tab(web, admin, fleet, tab):
    units = f"/runs/{admin.submit(SWEEP)}/tasks/a/units"
    text = web.get(f"{units}/1/{tab}").text
    assert f'rel="prev" href="{units}/0/{tab}"' in text
    assert f'rel="next" href="{units}/2/{tab}"' in text


def test_the_menu_marks_the_section_that_a_page_is_in(web, admin, fleet):
    run = admin.submit(SWEEP, group="g")
    sections = {
        "/": ["/"],
        f"/runs/{run}/tasks/a/units/0/outputs/": ["/"],
        "/groups/g/": ["/groups/"],
        "/hosts/add/": ["/hosts/"],
        "/account/": [],
    }
    marked = re.compile(r'<a href="([^"]*)" aria-current="page">(?:Runs|Groups|Queue|Hosts|Events)<')
    assert {path: marked.findall(web.get(path).text) for path in sections} == sections
