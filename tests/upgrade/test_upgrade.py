"""A lab on a past release upgrades its server while units run, and leaves other machines as they are."""

import json
import os
import signal
import subprocess

import pytest
from playwright.sync_api import expect

from tests.client.repositories import repository
from tests.installs import RELEASES, copy_of_checkout, copy_of_release, install
from tests.stack import until

pytestmark = pytest.mark.timeout(600)

STUDY = {
    "study.yaml": """
params: {scale: 2}
tasks:
  - id: square
    sweep: {grid: {x: [1, 2, 3]}}
    requires: {tags: [old]}
    cache: true
    run: sh square.sh {{ x }} {{ scale }}
  - id: total
    inputs: {squares: square}
    shell: cat "$SIMWEB_INPUT_squares"/*/y.txt > "$SIMWEB_OUT/all.txt"
""",
    "square.sh": """
y=$(($1 * $1 * $2))
echo "$y" > "$SIMWEB_OUT/y.txt"
echo "{\\"y\\": $y}" > "$SIMWEB_OUT/summary.json"
""",
}

CLIENT_PROGRAM = """
import json, simweb
client = simweb.Client(progress=False)
calls = client.map(lambda x: {"double": 2 * x}, [{"x": 1}, {"x": 2}])
print(json.dumps({"calls": list(calls), "runs": len(list(client.runs()))}))
"""


def start_counting(stack, tag, gate):
    """A unit that prints 1 to 15, waits for the gate, and goes on to 30."""
    script = f"""
        seq 1 15
        until [ -e {gate} ]; do sleep 0.05; done
        seq 16 30
        echo '{{"counted": 30}}' > "$SIMWEB_OUT/summary.json"
    """
    run = stack.submit({"tasks": [{"id": "count", "shell": script, "requires": {"tags": [tag]}}]})
    until(lambda: stack.unit_log(run, "count").endswith(b"15\n"))
    return run


def assert_counted_once_and_whole(stack, run):
    assert stack.wait(run)["state"] == "succeeded"
    assert stack.unit_log(run, "count").split() == [b"%d" % n for n in range(1, 31)]
    (unit,) = stack.units(run, "count")
    assert len(unit["attempts"]) == 1
    assert unit["summary"] == {"counted": 30}


def restart_on_new_code(stack):
    seen = len(stack.log())
    os.kill(stack.pid("up"), signal.SIGHUP)
    until(lambda: "simweb is ready" in stack.log()[seen:] or stack.process.poll() is not None, 150, "up")
    assert stack.process.poll() is None, stack.log()


@pytest.mark.parametrize("release", RELEASES)
def test_a_release_is_upgraded_under_running_units(release, new_stack, signed_in_page, tmp_path):
    released = copy_of_release(release, tmp_path / "released")
    server_command = install(released, tmp_path / "server-env")
    old_command = install(released, tmp_path / "old-env")
    stack = new_stack("--tag", "upgraded", command=server_command)
    stack.command = old_command
    stack.add_worker("elder", "--tag", "old", "--cpus", "2")
    page = signed_in_page(stack)
    page.goto("about:blank")  # or its live updates would log the restart as errors
    project = repository(tmp_path / "project", STUDY)
    before = json.loads(stack.cli("submit", "study.yaml", "--json", cwd=project, check=True).stdout)
    assert stack.wait(before)["state"] == "succeeded"
    adopted = start_counting(stack, "upgraded", tmp_path / "gate")
    on_old_worker = start_counting(stack, "old", tmp_path / "gate")
    old_worker_pid = stack.pid("worker")

    install(copy_of_checkout(tmp_path / "checkout"), tmp_path / "server-env")
    restart_on_new_code(stack)
    until(lambda: stack.pid("worker") != old_worker_pid)
    (tmp_path / "gate").touch()

    assert_counted_once_and_whole(stack, adopted)
    assert_counted_once_and_whole(stack, on_old_worker)

    page.goto(f"/runs/{adopted['id']}/")
    expect(page.get_by_role("navigation", name="Main")).to_be_visible()
    assert page.url == f"{stack.url}/runs/{adopted['id']}/"

    # The old command line, whose sweep runs on the old worker.
    after = json.loads(
        stack.cli("submit", "study.yaml", "-p", "scale=3", "--json", cwd=project, check=True).stdout
    )
    stack.cli("wait", after["id"], check=True)
    stack.cli("outputs", after["id"], "total", "--to", tmp_path / "got", check=True)
    assert (tmp_path / "got/all.txt").read_text().split() == ["3", "12", "27"]
    assert "scale" in stack.cli("compare", before["id"], after["id"], "--units", check=True).stdout
    assert stack.cli("compare", before["id"], after["id"], "--check").returncode == 1
    stack.cli("reproduce", before["id"], check=True)
    stack.cli("export", before["id"], tmp_path / "crate", check=True)
    for listing in (["list"], ["hosts"], ["status", after["id"]], ["units", after["id"], "square"]):
        assert stack.cli(*listing, check=True).stdout

    # The old Python client.
    python = tmp_path / "old-env/bin/python"
    done = subprocess.run(
        [python, "-c", CLIENT_PROGRAM], env=stack.env, cwd=project, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout) == {"calls": [{"double": 2}, {"double": 4}], "runs": 6}
