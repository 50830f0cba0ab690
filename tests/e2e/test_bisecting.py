"""Finding the cause, with real workers and real programs."""

import json
import os
import shutil
import signal
import subprocess

import pytest

import simweb
from tests.client.repositories import git, repository, write
from tests.e2e import test_openfoam as cavity
from tests.e2e.test_mcp import converse
from tests.stack import ROOT, until

pytestmark = pytest.mark.timeout(900)

BUILD = """\
include: [sim]
tasks:
  - id: sim
    shell: make -s && ./sim
    results: {sum: {pattern: 'sum (\\S+)'}}
"""
MAKEFILE = "CC = cc\n\nCFLAGS = -O1\n\nsim: sim.c Makefile\n\t$(CC) $(CFLAGS) -o sim sim.c\n"
PROGRAM = """\
#include <stdio.h>

int main(void) {
    volatile double large = 1e16;
    double offset = large;
    double sum = 0;
    /* The terms. */
    for (int i = 1; i <= 10; i++)
        sum += 1.0 / i;
    /* The result. */
    printf("sum %.17g\\n", sum + ((1.0 + offset) - offset));
    return 0;
}
"""
COMMENTS = {"The terms.": "The harmonic terms.", "The result.": "The final result."}
ECHO = {"tasks": [{"id": "sim", "shell": "cat f5", "results": {"x": {"pattern": r"k2 = (\S+)"}}}]}


@pytest.fixture
def client(stack):
    with simweb.Client(stack.url, stack.token) as connected:
        yield connected


def edit(file, replacements):
    text = file.read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, new)
    file.write_text(text)


def blamed(bisection):
    positions = [position for cause in bisection["causes"] for position in cause["changes"]]
    return [bisection["changes"][position]["label"] for position in positions]


def bisected(client, a, b, *keys, **options):
    found = client.wait_for_bisection(client.bisect(a, b, keys, **options), 800)
    print(found["message"], found["caveats"], f"{len(found['trials'])} trials")
    assert found["state"] == "succeeded", found
    return found


def built_and_run(client, folder):
    """The snapshot holds the program as it was built in the tree, so `make` finds nothing to do."""
    subprocess.run(["make", "-s"], cwd=folder, check=True)
    return client.wait(client.submit(folder / "w.yaml"))


@pytest.fixture
def project(client, tmp_path):
    files = {"w.yaml": BUILD, "Makefile": MAKEFILE, "sim.c": PROGRAM, ".gitignore": "sim\n"}
    repository(tmp_path, files)
    first = built_and_run(client, tmp_path)
    edit(tmp_path / "sim.c", COMMENTS)
    return tmp_path, first


def test_a_compiler_flag_is_found_and_its_patch_takes_it_out_of_the_tree(stack, client, project):
    folder, first = project
    edit(folder / "Makefile", {"-O1": "-O2 -ffast-math"})
    second = built_and_run(client, folder)
    client.edit(first, alias="before-the-flag")
    outlook = stack.cli("bisect", "@before-the-flag", second["id"], "--dry-run", check=True).stdout
    assert "Following sim.sum through 4 changes" in outlook and "Makefile:3" in outlook

    printed = stack.cli("bisect", "@before-the-flag", second["id"], "--wait", check=True, timeout=800).stdout
    assert "because of one line, Makefile:3. The other 3 changes don't move it." in printed
    assert "+ CFLAGS = -O2 -ffast-math" in printed
    [found] = client.bisections(second)
    (folder / "cause.patch").write_text(stack.cli("bisection", found["id"], "--patch", check=True).stdout)
    git(folder, "apply", "-R", "cause.patch")
    assert git(folder, "diff", "--name-only") == "sim.c"
    cured = client.wait(client.run_without_cause(found))
    assert cured["tasks"][0]["summary"] == first["tasks"][0]["summary"]


def test_an_edit_that_compiles_only_with_another_is_reported_with_it(client, project):
    folder, first = project
    edit(folder / "sim.c", {"<stdio.h>\n": "<stdio.h>\nstatic const double K = 2;\n", "1.0 / i": "K / i"})
    found = bisected(client, first, built_and_run(client, folder))
    assert blamed(found) == ["sim.c:2", "sim.c:10"]
    assert "sim.c:10, which runs only with sim.c:2" in found["message"]


def test_an_edit_that_makes_the_run_crash_is_found(client, project):
    folder, first = project
    edit(folder / "sim.c", {"return 0;": "return *(volatile int *)0;"})
    second = built_and_run(client, folder)
    assert second["state"] == "failed"
    assert blamed(bisected(client, first, second)) == ["sim.c:12"]


def test_a_build_that_was_out_of_date_is_not_blamed_on_a_line(client, tmp_path):
    repository(tmp_path, {"w.yaml": BUILD, "Makefile": MAKEFILE, "sim.c": PROGRAM, ".gitignore": "sim\n"})
    subprocess.run(["make", "-s"], cwd=tmp_path, check=True)
    edit(tmp_path / "sim.c", {"i <= 10": "i <= 20"})
    os.utime(tmp_path / "sim.c", (0, 0))  # as after unpacking an archive
    stale = built_and_run(client, tmp_path)
    edit(tmp_path / "sim.c", COMMENTS)
    found = bisected(client, stale, built_and_run(client, tmp_path))
    assert [(cause["kind"], cause["name"]) for cause in found["causes"]] == [("environment", "file times")]


def test_an_unseeded_simulation_is_chance(stack, client):
    workflow = {"tasks": [{"id": "sim", "shell": "sh sim", "results": {"x": {"pattern": r"(\d+)"}}}]}
    draw = "od -An -N4 -tu4 /dev/urandom\n"
    a, b = (stack.wait(stack.submit(workflow, {"sim": f"# {word}\n{draw}"})) for word in ("old", "new"))
    assert [cause["kind"] for cause in bisected(client, a, b)["causes"]] == ["chance"]


def test_an_agent_goes_from_a_comparison_to_the_parameter(stack):
    workflow = (
        "params: {dt: 1, title: a}\ntasks: [{id: sim, run: 'echo {{ dt }}', results: {e: {pattern: (.+)}}}]"
    )

    async def conversation(call):
        a = (await call("submit", workflow=workflow, params={"dt": "0.1234567"}))["id"]
        b = (await call("rerun", run=a, params={"dt": "0.2345678", "title": "b"}))["id"]
        for run in (a, b):
            assert (await call("wait", run=run, timeout=300))["state"] == "succeeded"
        assert "sim.e" in (await call("compare", runs=[a, b]))["verdict"]
        assert (await call("bisect", a=a, b=b, dry_run=True))["expected_trials"]
        started = await call("bisect", a=a, b=b)
        found = await call("bisection", id=started["id"], timeout=600)
        assert [(cause["kind"], cause["name"]) for cause in found["causes"]] == [("param", "dt")]
        assert (await call("bisections", run=b))["bisections"][0]["message"] == found["message"]
        assert (await call("cancel_bisection", id=started["id"]))["state"] == "succeeded"
        cured = await call("run_without_cause", id=started["id"])
        ended = await call("wait", run=cured["id"], timeout=300)
        assert ended["params"] == {"dt": "0.1234567", "title": "b"}

    token = stack.token_for("seeker", agent_of=stack.get("me/")["name"])
    converse(stack.env | {"SIMWEB_TOKEN": token}, conversation)


def with_64_hunks(stack, workflow):
    def files(value):
        return {f"f{n}": "".join(f"k{k} = {value}\n" + "\n" * 8 for k in range(8)) for n in range(8)}

    return [stack.wait(stack.submit(workflow, files(value))) for value in (1 / 3, 1 / 7)]


@pytest.mark.slow
def test_killing_the_server_and_the_scheduler_changes_nothing_in_the_answer(new_stack):
    stack = new_stack("--cpus", "1")
    a, b = with_64_hunks(stack, ECHO)
    with simweb.Client(stack.url, stack.token) as client:
        calm = bisected(client, a, b)
        assert blamed(calm) == ["f5:19"] and len(calm["trials"]) <= 12
        started = client.bisect(a, b)
        for trials in (2, 5, 8):
            until(lambda least=trials: len(client.bisection(started)["trials"]) >= least, 300)
            for part in ("scheduler", "web"):
                os.kill(stack.pid(part), signal.SIGKILL)
        troubled = client.wait_for_bisection(started, 600)
    for field in ("state", "message", "causes", "caveats"):
        assert troubled[field] == calm[field]
    assert len(troubled["trials"]) == len(calm["trials"])


@pytest.mark.slow
def test_a_search_in_a_sweep_after_a_slow_preparation_costs_less_than_one_more_run(stack, client):
    spin = "awk 'BEGIN { for (i = 0; i < %d; i++) s += sin(i); print s }'"
    workflow = {
        "tasks": [
            {"id": "mesh", "shell": f"({spin % 20_000_000}; date +%N) > $SIMWEB_OUT/mesh"},
            {
                "id": "sim",
                "inputs": {"mesh": "mesh"},
                "sweep": {"grid": {"n": list(range(200))}},
                "shell": f"{spin % 100_000}; sleep 0.01; cat f5",
                "results": ECHO["tasks"][0]["results"],
            },
        ]
    }
    workflow["tasks"][0]["shell"] += "; sleep 3"  # however fast the machine is
    a, b = with_64_hunks(stack, workflow)
    found = bisected(client, a, b)
    assert blamed(found) == ["f5:19"]
    one_run, *trials = (row["cost:cpu_seconds"] or 0 for row in client.compare([b, *found["trials"]])["rows"])
    print(f"CPU seconds: {one_run:.2f} for one run, {sum(trials):.2f} for the search")
    assert sum(trials) < one_run


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("icoFoam"), reason="needs OpenFOAM")
def test_one_of_five_edits_to_the_cavity_is_found_by_its_velocity(stack, client, tmp_path):
    write(tmp_path, cavity.case_files() | {"w.yaml": cavity.WORKFLOW})
    first = client.submit(tmp_path / "w.yaml")
    edit(tmp_path / "0/p", {"uniform 0;": "uniform 0.0;"})
    edit(tmp_path / "system/blockMeshDict", {"scale 0.1;": "scale 0.1; // metres"})
    edit(tmp_path / "system/controlDict", {"writeInterval 100": "writeInterval 50"})
    edit(
        tmp_path / "system/fvSchemes",
        {"divSchemes { default Gauss linear": "divSchemes { default Gauss upwind phi"},
    )
    edit(tmp_path / "system/fvSolution", {"preconditioner DIC": "preconditioner FDIC"})
    runs = [client.wait(run, check=True) for run in (first, client.submit(tmp_path / "w.yaml"))]
    found = bisected(client, *runs, "cavity/0.5/U", rtol=1e-3, atol=1e-7)
    assert (len(found["changes"]), blamed(found)) == (5, ["system/fvSchemes:3"])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("lmp"), reason="LAMMPS is not installed")
def test_a_cutoff_is_found_under_noise(stack, client, tmp_path):
    folder = shutil.copytree(ROOT / "examples/lammps", tmp_path / "melt")
    smaller = {"steps: 1500": "steps: 400", "[1.5, 2.0]": "[1.5]", "[0.7, 0.8]": "[0.8]"}
    edit(folder / "workflow.yaml", smaller)
    first = client.submit(folder / "workflow.yaml")
    # Another skin changes the order of sums, and so each trajectory, but no average.
    edit(folder / "in.melt", {"neigh_modify": "neighbor 0.4 bin\nneigh_modify"})
    edit(folder / "workflow.yaml", {"cutoff: 2.5": "cutoff: 3.0", "name: melt": "name: wider"})
    runs = [client.wait(run, check=True) for run in (first, client.submit(folder / "workflow.yaml", seed=1))]
    done = stack.cli("bisect", *(run["id"] for run in runs), "--noise", "--wait", "--json", timeout=800)
    found = json.loads(done.stdout)
    print(found["message"], f"{len(found['trials'])} trials")
    assert [(cause["kind"], cause["name"]) for cause in found["causes"]] == [("param", "cutoff")]
