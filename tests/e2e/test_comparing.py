"""compare, diff, checkout, reproduce, export and the cache, from the command line, with a real worker."""

import csv
import hashlib
import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from rocrate.rocrate import ROCrate

import simweb
from tests.client.repositories import git, repository, write
from tests.comparison.trees import read_tree

EXAMPLE = Path(__file__).parents[2] / "examples/oscillator"
NOTHING = {"tasks": [{"id": "a", "run": "true"}]}


@pytest.fixture
def client(stack, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with simweb.Client(stack.url, stack.token) as made:
        yield made


@pytest.fixture(scope="module")
def study(stack, tmp_path_factory):
    """The example, and the same with another solver."""
    files = {path.name: path.read_bytes() for path in EXAMPLE.iterdir() if path.is_file()}
    folder = repository(tmp_path_factory.mktemp("study"), files)
    runs = []
    for solver in (b"step = euler", b"step = rk4"):
        write(folder, {"solver.py": files["solver.py"].replace(b"step = euler", solver)})
        done = stack.cli("submit", folder / "workflow.yaml", "--wait", "--json", check=True)
        runs.append(json.loads(done.stdout)["id"])
    return runs


def shell(script, **keys):
    return {"tasks": [{"id": "a", "shell": script, **keys}]}


def test_the_check_gates_on_tolerance_and_names_the_points_that_moved(stack, study):
    strict = stack.cli("compare", *study, "--check", "--differences")
    assert (
        strict.returncode == 1
        and "1 file (solver.py, +1 −1)" in strict.stdout
        and "mu=2, x0=1" in strict.stdout
    )
    lenient = stack.cli("compare", *study, "--check", "--rtol", "5%", "--ignore", "merge.worst*", "--json")
    assert lenient.returncode == 0 and json.loads(lenient.stdout)["agree"]
    rows = list(csv.DictReader(io.StringIO(stack.cli("compare", *study, "--csv", check=True).stdout)))
    assert [(int(row["run"]), row["source.changed_files"]) for row in rows] == list(
        zip(study, "01", strict=True)
    )


def test_outputs_and_logs_are_diffed_even_in_a_locale_without_the_verdicts_signs(stack, study):
    point = ["--task", "simulate", "--unit", 5]
    outputs, logs = (stack.cli("diff", *study, kind, *point, check=True) for kind in ("--outputs", "--logs"))
    assert f"+++ run {study[1]}: simulate/trajectory.csv at mu=2, x0=1\n@@" in outputs.stdout
    assert logs.stdout.count("--- run") == 1 and "rk4: amplitude" in logs.stdout.partition("\n+++")[2]
    assert "solver.py" in stack.cli("compare", *study, env={"PYTHONIOENCODING": "ascii"}, check=True).stdout


def test_a_diff_applies_no_tolerance_but_leaves_out_what_is_ignored(stack):
    def run(digit):
        workflow = shell(f"cd $SIMWEB_OUT; printf 't e\\n0 1.00{digit}\\n' | tee e.dat > clock.dat")
        tolerances = {"*": {"rtol": "5%"}, "a/clock.dat": "ignore"}
        return stack.wait(stack.submit(workflow | {"tolerances": tolerances}))["id"]

    runs = run(1), run(2)
    assert stack.cli("compare", *runs, "--check", "--outputs").returncode == 0
    patch = stack.cli("diff", *runs, "--outputs", check=True).stdout
    assert "-0 1.001\n+0 1.002" in patch and "clock.dat" not in patch
    stack.cli("edit", runs[0], "--alias", "rounded", check=True)
    columns = stack.cli("arrays", runs[1], "a", "e.dat", "--baseline", "@rounded", check=True)
    assert "e" in columns.stdout.split()


def test_the_check_never_passes_on_runs_that_failed_or_have_not_ended(stack, client):
    failed = [client.wait(stack.submit(shell("exit 1")))["id"] for _ in range(2)]
    assert stack.cli("compare", *failed, "--check").returncode == 1
    running = stack.submit(shell("sleep 600"))["id"]
    refusals = stack.cli("compare", failed[0], running, "--check"), stack.cli("reproduce", running)
    client.cancel(running)
    assert all(done.returncode == 2 and "is still" in done.stderr for done in refusals)


def test_the_check_exits_by_what_it_could_compare(stack, client):
    def run(script):
        return client.wait(stack.submit(shell(script)))["id"]

    plain, flipped = (run(f"echo {u} > $SIMWEB_OUT/u.txt") for u in ("1.5", "-1.5"))
    codes = [stack.cli("compare", plain, flipped, "--check", *more).returncode for more in ((), ["--units"])]
    assert codes == [2, 1]
    assert stack.cli("compare", plain, flipped, "--check", "--outputs", "--atol", 3).returncode == 0
    broken = run("echo 'error: ???' > $SIMWEB_OUT/summary.json")
    done = stack.cli("reproduce", broken)
    assert done.returncode == 2 and "Can't tell" in done.stdout and "unreadable" in done.stdout


def test_a_name_serves_the_client_and_the_command_line(stack, client, tmp_path):
    run = stack.submit(shell(f"until [ -e {tmp_path}/go ]; do sleep 0.05; done; echo done"))["id"]
    client.edit(run, alias="slow-one")
    assert client.transport.get("runs/@slow-one/wait/", timeout=0.05)["id"] == run
    (tmp_path / "go").touch()
    assert client.wait("@slow-one")["id"] == run and client.log("@slow-one", "a") == b"done\n"
    assert json.loads(stack.cli("delete", "@slow-one", "--json", check=True).stdout) == {"deleted": run}
    with pytest.raises(simweb.NotFound, match="No run is named @slow-one"):
        client.wait("@slow-one")


def test_the_demo_reproduces_identically(stack, study):
    done = stack.cli("reproduce", study[1])
    assert done.returncode == 0 and f"is identical to run {study[1]}." in done.stdout
    assert "Outputs: 21 identical." in done.stdout and "Summary values: 15 identical." in done.stdout


def test_an_unseeded_simulation_does_not_reproduce_even_with_a_cache(stack, client):
    code = "import random\ndef f(): return {'fixed': 1, 'draw': random.random()}"
    run = client.wait(stack.submit({"tasks": [{"id": "a", "call": "f.py:f", "cache": True}]}, {"f.py": code}))
    done = stack.cli("reproduce", run["id"])
    lines = [line.split()[:2] for line in done.stdout.splitlines()]
    assert done.returncode == 1 and "isn't deterministic" in done.stdout
    assert ["different", "a.draw"] in lines and ["identical", "a.fixed"] in lines
    lenient = client.reproduce(run, atol=1)
    assert lenient["reproduced"] and lenient["counts"]["values"]["within_tolerance"] == 1


def edit_in_every_way(repo):
    write(repo, {"a.py": "staged"})
    git(repo, "add", "a.py")
    names = [
        "with space",
        "new\nline",
        'quo"te',
        "-dash",
        "é",
        "tab\t",
        "back\\slash",
        os.fsdecode(b"latin\xe9"),
    ]
    write(
        repo,
        {"a.py": "on disk", "b.py": "unstaged\r\n", "new/data.bin": os.urandom(3000) + b"\0", "empty": ""},
    )
    write(repo, dict.fromkeys(names, "x"))
    (repo / "gone.py").unlink()
    (repo / "lib/c.py").chmod(0o755)
    (repo / "link").symlink_to("lib")
    (repo / "broken").symlink_to("/nowhere")
    return repo


def with_an_edited_submodule(repo):
    git(repo, "submodule", "add", str(repository(repo.parent / "inner", {"s.py": "s"})), "vendor")
    git(repo, "commit", "-m", "Add a submodule")
    return write(repo, {"vendor/s.py": "edited", "vendor/new.py": "new"})


def without_git(repo):
    shutil.rmtree(repo / ".git")
    return repo


def without_a_commit(repo):
    git(without_git(repo), "init")
    return repo


def detached_and_unpushed(repo):
    git(repo.parent, "clone", str(repo), "clone")
    git(clone := write(repo.parent / "clone", {"a.py": "unpushed"}), "checkout", "--detach")
    git(clone, "commit", "-am", "Edit")
    return clone


def linked_worktree(repo):
    git(repo, "worktree", "add", "../linked")
    return write(repo.parent / "linked", {"a.py": "linked"})


@pytest.fixture
def repo(tmp_path):
    return repository(
        tmp_path / "repo", {"a.py": "a\n", "b.py": "b\n", "gone.py": "gone\n", "lib/c.py": "c\n"}
    )


@pytest.mark.parametrize(
    "arrange",
    [
        edit_in_every_way,
        with_an_edited_submodule,
        without_git,
        without_a_commit,
        detached_and_unpushed,
        linked_worktree,
    ],
)
def test_a_checkout_equals_the_submitted_tree_byte_for_byte(client, repo, tmp_path, arrange):
    submitted = read_tree(folder := arrange(repo))
    run = client.submit(NOTHING, sources=folder)
    write(folder, {"a.py": "edited afterwards"})
    client.checkout(run, tmp_path / "restored")
    assert read_tree(tmp_path / "restored") == submitted


def test_a_diff_turns_one_runs_checkout_into_the_others(stack, client, repo, tmp_path):
    lib = write(tmp_path / "lib", {"l.py": "1\n"})
    first = client.submit(NOTHING, sources={"source": repo, "lib": lib})["id"]
    second = client.submit(
        NOTHING, sources={"source": edit_in_every_way(repo), "lib": write(lib, {"l.py": "2\n"})}
    )
    stack.cli("checkout", first, restored := tmp_path / "restored", check=True)
    patch = stack.cli("diff", first, second["id"], text=False, check=True).stdout
    git(restored, "init")
    subprocess.run(["git", "apply"], input=patch, cwd=restored, check=True, capture_output=True)
    assert [read_tree(restored / name) for name in ("source", "lib")] == [read_tree(repo), read_tree(lib)]
    refusal = stack.cli("checkout", first, repo)
    assert refusal.returncode == 2 and "not an empty folder" in refusal.stderr
    assert read_tree(repo) == read_tree(restored / "source")


def test_an_export_opens_as_a_workflow_run_crate_with_true_hashes(stack, study, tmp_path):
    stack.cli("export", study[1], tmp_path / "crate.zip", check=True)
    zipfile.ZipFile(tmp_path / "crate.zip").extractall(folder := tmp_path / "crate")
    crate = ROCrate(folder)
    [action] = crate.get_by_type("CreateAction")
    assert action["instrument"] is crate.mainEntity and "ComputationalWorkflow" in crate.mainEntity.type
    assert "https://w3id.org/ro/wfrun/workflow/0.5" in [
        profile.id for profile in crate.root_dataset["conformsTo"]
    ]
    assert {"params.dt", "source"} <= {given["name"] for given in action["object"]}
    assert {"merge.worst_period_error", "outputs/simulate/5/trajectory.csv"} <= {
        r["name"] for r in action["result"]
    }
    for file in crate.get_by_type("File"):
        assert hashlib.sha256((folder / file.id).read_bytes()).hexdigest() == file["sha256"]
    assert "step = rk4" in (folder / "sources/source/solver.py").read_text()
    assert "rk4: amplitude" in (folder / "logs/simulate/0.log").read_text()
    [attempt] = json.loads((folder / "provenance.json").read_text())["units"]["merge"][0]["attempts"]
    assert attempt["environment"]["python"]["version"] and attempt["inputs"]["results"]


def test_a_failed_run_with_odd_files_exports_too(client, repo, tmp_path):
    run = client.wait(client.submit(shell("ln -s x $SIMWEB_OUT/l; exit 1"), sources=edit_in_every_way(repo)))
    client.export(run, tmp_path / "crate.zip", license="https://spdx.org/licenses/MIT")
    [action] = ROCrate(tmp_path / "crate.zip").get_by_type("CreateAction")
    assert action["actionStatus"].endswith("FailedActionStatus")
    assert zipfile.ZipFile(tmp_path / "crate.zip").read("sources/source/link") == b"lib"


@pytest.mark.slow
def test_the_cache_misses_when_the_hosts_program_data_or_packages_change(stack, client, tmp_path):
    script = f"#!{sys.executable}\nimport os\n"
    script += "open(os.environ['SIMWEB_OUT'] + '/r', 'w').write(os.urandom(8).hex())\n"
    write(tmp_path, {"solve": script, "mesh": "1", "site/fast-1.0.dist-info/METADATA": ""})
    (tmp_path / "solve").chmod(0o755)
    task = {
        "id": "a",
        "run": [str(tmp_path / "solve")],
        "cache": True,
        "data": {"mesh": str(tmp_path / "mesh")},
    }
    task["env"] = {"PYTHONPATH": str(tmp_path / "site")}

    def submit():
        run = client.wait(stack.submit({"tasks": [task]}), check=True)
        origin = client.units(run, "a")[0]["attempts"][-1]["cached_from"]
        return origin or run["id"], client.read_output(run, "a", "r")

    results = [submit()]
    assert submit() == results[0]
    for change in ({"solve": script + "#"}, {"mesh": "2"}, {"site/other-2.0.dist-info/METADATA": ""}):
        write(tmp_path, change)
        results.append(submit())
        assert results[-1] not in results[:-1], change
    changed = {change["key"] for change in client.diff(results[0][0], results[-1][0])["environment"]}
    assert changed == {"executable.solve", "data.mesh", "python.packages.other"}


def test_outputs_kept_on_a_host_are_reused_there_and_compared_by_hash(stack, client, tmp_path):
    make = shell("date +x%n%N > $SIMWEB_OUT/t.csv", keep="host", cache=True)["tasks"][0]
    workflow = {"tasks": [make, {"id": "read", "inputs": {"a": "a"}, "run": "cat {{ inputs.a }}/t.csv"}]}
    first, reused, anew = (client.wait(stack.submit(workflow, cache=n < 2), check=True) for n in range(3))
    assert client.log(first, "read") == client.log(reused, "read") != client.log(anew, "read")
    assert client.compare_units([first, reused])["agree"]
    [file] = client.compare_units([first, anew], task="a", rtol=1e9, patches="outputs")["units"][0]["outputs"]
    assert (file["status"], file["patch"]) == ("different", None) and "stayed on its host" in file["detail"]
    assert "stayed there" in stack.cli("outputs", first["id"], "a", "--to", tmp_path, check=True).stderr


def test_an_edited_plot_script_and_a_longer_sweep_repeat_no_simulation(stack, client):
    def cached(values, plot):
        simulate = {
            "id": "sim",
            "run": "sh sim.sh",
            "sweep": {"grid": {"mu": values}},
            "cache": {"files": []},
        }
        tasks = [simulate, {"id": "plot", "run": "sh plot.sh {{ inputs.all }}", "inputs": {"all": "sim"}}]
        files = {"sim.sh": "echo $SIMWEB_PARAM_mu > $SIMWEB_OUT/y", "plot.sh": plot}
        run = client.wait(stack.submit({"tasks": tasks}, files), check=True)
        return run, [unit["attempts"][-1]["cached_from"] for unit in client.units(run, "sim")]

    first, _ = cached([2, 3], "true")
    second, origins = cached([1, 2, 3], "cat $1/*/y")
    assert origins == [None, first["id"], first["id"]] and client.log(second, "plot") == b"1\n2\n3\n"
