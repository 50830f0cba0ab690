"""simweb as users get it: installed outside the checkout, with its dependencies from the index."""

import re
import shutil
import sys

import httpx
import pytest

from tests.client.repositories import repository
from tests.installs import checkout_files, uv
from tests.stack import until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.mark.parametrize("form", ["wheel", "git"])
def test_an_installed_simweb_runs_the_demo_and_serves_its_styles_and_scripts(form, new_stack, tmp_path):
    source = repository(tmp_path / "source", checkout_files())
    requirement = f"git+file://{source}"
    if form == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, source)
        (requirement,) = tmp_path.glob("*.whl")
    uv("venv", "--python", sys.executable, tmp_path / "env")
    uv("pip", "install", "--python", tmp_path / "env", requirement)
    shutil.rmtree(source)

    stack = new_stack("--demo", command=[str(tmp_path / "env/bin/simweb")])
    link = until(lambda: re.search(r"http\S+\?next=\S+", stack.log()), 180)[0]
    assert [run["state"] for run in stack.get("runs/")["results"]] == ["succeeded"] * 2
    with httpx.Client(base_url=stack.url, follow_redirects=True, trust_env=False) as browser:
        page = browser.get(link)
        page = browser.post(page.url, data={"csrfmiddlewaretoken": browser.cookies["csrftoken"]})
        assert page.status_code == 200 and page.url.path == "/compare/"
        assets = set(re.findall(r'"(/static/[^"]+\.(?:css|js))[?"]', page.text))
        assert {asset.rpartition(".")[2] for asset in assets} == {"css", "js"}
        assert [asset for asset in assets if browser.get(asset).status_code != 200] == []
