"""Work on a host other than the server's, watched directly and through a proxy that blocks WebSockets."""

from types import SimpleNamespace

import pytest
from playwright.sync_api import expect

from tests.browser.checks import assert_accessible
from tests.browser.gates import Gates
from tests.e2e.test_deployment import NGINX, running
from tests.ports import free_port
from tests.stack import Stack, until

pytestmark = pytest.mark.slow
FAR = {"tags": ["far"]}


@pytest.fixture(scope="module")
def stack():
    with Stack() as started:
        started.add_worker("annex", "--tag=far")
        yield started


@pytest.fixture(scope="module")
def proxy(stack, tmp_path_factory):
    """nginx as it is by default, which drops the header that asks for a WebSocket."""
    folder = tmp_path_factory.mktemp("proxy")
    port = free_port()
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    temporary = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
    passing = f"proxy_pass {stack.url}; proxy_set_header Host $http_host;"
    server = f"listen 127.0.0.1:{port}; location / {{ {passing} }}"
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
        f"http {{ access_log off; {temporary} server {{ {server} }} }}"
    )
    with running(NGINX, "-c", folder / "nginx.conf", "-e", "stderr"):
        until((folder / "pid").exists)
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(params=["Live", "Polling"])
def watcher(request, page, new_page, stack):
    """A signed-in page, and the word that tells its connection."""
    if request.param == "Polling":
        proxied = SimpleNamespace(url=request.getfixturevalue("proxy"))
        page = new_page(proxied, storage_state=stack.browser_state)
        page.excused.append("WebSocket connection")
    return page, request.param


def test_a_second_hosts_log_and_files_are_followed_as_they_grow(watcher, stack, tmp_path):
    page, connection = watcher
    gates = Gates(stack, tmp_path)
    script = "seq 1 500000 > long.txt; echo one; gate a; printf '\\033[31mERROR\\033[0m: mesh\\n'; gate b"
    unit = f"/runs/{gates.submit(script, requires=FAR)}/tasks/work/units/0/"
    page.goto(unit)
    expect(page.locator(".line")).to_have_text(["one"])
    expect(page.locator("#attempt")).to_contain_text("annex")
    expect(page.locator("#connection")).to_have_text(connection)
    gates.open("a")
    expect(page.locator(".line")).to_have_text(["one", "ERROR: mesh"])
    page.get_by_label("Search the whole log").fill("ERROR: mesh")
    expect(page.locator(".matches a")).to_have_count(1)

    page.goto(unit + "files/?path=work/long.txt")
    expect(page.locator("#file-end")).to_contain_text("500000")
    with page.expect_download() as download:
        page.locator("#preview").get_by_role("link", name="Download").click()
    assert download.value.path().read_text().split() == [str(number) for number in range(1, 500_001)]

    page.goto(unit)
    gates.open("b")
    expect(page.locator(".page-head .pill")).to_have_text("Succeeded")


def test_a_comparison_of_two_hosts_runs_fills_in_and_names_the_hosts(watcher, stack, tmp_path):
    page, _ = watcher
    gates = Gates(stack, tmp_path)
    script = 'gate go; echo "error $E"; echo "{\\"error\\": $E}" > $SIMWEB_OUT/summary.json'
    own = next(host["name"] for host in stack.get("hosts/")["results"] if host["name"] != "annex")
    near = gates.submit(script, env={"E": "0.5"}, requires={"host": own})
    far = gates.submit(script, env={"E": "0.25"}, requires=FAR)
    page.goto(f"/compare/?runs={near},{far}")
    gates.open("go")
    expect(page.locator("#story").get_by_role("row", name="work.error")).to_contain_text("0.25")
    page.goto(f"/compare/code/?runs={near},{far}")
    expect(page.locator(".card", has_text="Environment").last).to_contain_text("annex")
    page.goto(f"/compare/unit/?runs={near},{far}&task=work&unit=0&of={far}")
    expect(page.locator("#log mark")).to_have_text(["0.5", "0.25"])


def test_outputs_that_stay_on_their_host_say_so_and_are_never_called_the_same_unseen(page, stack):
    def run(value):
        script = (
            f'echo "x,y\n0,{value}" > $SIMWEB_OUT/field.csv; echo \'{{"n": 1}}\' > $SIMWEB_OUT/summary.json'
        )
        make = {"id": "make", "shell": script, "keep": "host", "requires": FAR}
        read = {"id": "read", "run": "cat {{ inputs.made }}/field.csv", "inputs": {"made": "make"}}
        return stack.wait(stack.submit({"tasks": [make, read]}))["id"]

    first, second = run(17), run(19)
    page.goto(f"/runs/{first}/tasks/make/units/0/outputs/?path=field.csv")
    expect(page.locator("#preview")).to_contain_text("It stays on annex")
    expect(page.get_by_role("link", name="Download")).to_have_count(0)
    expect(page.locator("#results")).to_contain_text("n1")
    assert_accessible(page)
    page.goto(f"/runs/{first}/tasks/read/units/0/")
    expect(page.locator(".line")).to_have_text(["x,y", "0,17"])
    expect(page.locator("#attempt")).to_contain_text("annex")
    page.goto(f"/compare/unit/?runs={first},{second}&task=make&unit=0&of={second}")
    file = page.locator(".card", has_text="field.csv").last
    expect(file).to_contain_text("different")
    expect(file).to_contain_text("hash")
