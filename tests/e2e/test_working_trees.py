"""From a real working tree to a unit that gives what the tree gives by hand, or a note that says why not."""

import io
import json
import os
import subprocess
import sys
import tarfile

import pytest

from tests.client.repositories import git, repository, write

PROGRAM = '#include <stdio.h>\nint main() {{ puts("{}"); }}\n'
BUILD = "include: [solver]\ntasks: [{id: t, cache: true, shell: 'make; ./solver'}]"
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{1:064}\nsize 5000\n"


def submit(stack, workflow):
    return json.loads(stack.cli("submit", workflow, "--wait", "--json", check=True).stdout)


def by_hand(folder, script):
    return subprocess.check_output(script, shell=True, cwd=folder)


def was_reused(stack, run):
    return stack.units(run, "t")[0]["attempts"][0]["cached_from"] is not None


def verdict(stack, *runs):
    return " ".join(stack.cli("compare", *(run["id"] for run in runs)).stdout.split())


def date(folder, **seconds):
    for name, moment in seconds.items():
        os.utime(folder / name.replace("_", "."), (1_700_000_000 + moment,) * 2)


def test_make_gives_what_it_gives_by_hand_in_a_run_a_rerun_a_checkout_and_the_cache(stack, tmp_path):
    files = {"Makefile": "solver: main.c\n\tcc -o solver main.c\n", ".gitignore": "solver", "w.yaml": BUILD}
    tree = repository(tmp_path / "tree", files | {"main.c": PROGRAM.format("OLD")})
    by_hand(tree, "make")
    write(tree, {"main.c": PROGRAM.format("NEW")})

    date(tree, main_c=1, solver=2)
    kept = submit(stack, tree / "w.yaml")
    assert stack.unit_log(kept, "t") == by_hand(tree, "make; ./solver")
    assert stack.unit_log(kept, "t").endswith(b"up to date.\nOLD\n")

    date(tree, main_c=3, solver=2)
    rebuilt = submit(stack, tree / "w.yaml")
    assert rebuilt["sources"][0]["snapshot"] == kept["sources"][0]["snapshot"]
    assert rebuilt["notes"] == []
    assert " in which files are newer than which." in verdict(stack, kept, rebuilt)

    date(tree, main_c=30, solver=20)
    assert was_reused(stack, submit(stack, tree / "w.yaml"))
    expected = by_hand(tree, "make; ./solver")
    assert stack.unit_log(rebuilt, "t") == expected == b"cc -o solver main.c\nNEW\n"

    again = stack.wait(stack.http.post(f"runs/{rebuilt['id']}/rerun/", json={"cache": False}).json())
    assert stack.unit_log(again, "t") == expected
    stack.cli("checkout", rebuilt["id"], tmp_path / "restored", check=True)
    assert by_hand(tmp_path / "restored", "make; ./solver") == expected


def test_times_and_commits_count_for_the_cache_only_where_a_task_reads_them(stack, tmp_path):
    tasks = [
        {"id": "t", "cache": True, "run": "cat a b"},
        {"id": "stamped", "cache": True, "shell": "echo $SIMWEB_DESCRIBE"},
    ]
    tree = repository(tmp_path, {"a": "times", "b": "", "w.yaml": json.dumps({"tasks": tasks})})
    date(tree, a=1, b=2)
    first = submit(stack, tree / "w.yaml")
    date(tree, a=2, b=1)
    git(tree, "tag", "v2")
    run = submit(stack, tree / "w.yaml")
    assert was_reused(stack, run)
    assert stack.unit_log(run, "stamped") == b"v2\n"
    assert f"differs from run {first['id']} in the version from git." in verdict(stack, first, run)


def test_empty_folders_reach_the_unit_and_a_checkout(stack, tmp_path):
    workflow = "tasks: [{id: t, shell: 'find . -type d | sort'}]"
    tree = repository(tmp_path / "tree", {".gitignore": "*.h5\nbuild/\nlogs/", "w.yaml": workflow})
    write(tree, {"results/old.h5": "", "build/main.o": ""})
    (tree / "logs").mkdir()
    (tree / "a/b").mkdir(parents=True)
    run = submit(stack, tree / "w.yaml")
    assert stack.unit_log(run, "t") == b".\n./a\n./a/b\n./logs\n./results\n"
    stack.cli("checkout", run["id"], tmp_path / "restored", check=True)
    assert by_hand(tmp_path / "restored", "find . -type d | sort") == stack.unit_log(run, "t")


def test_an_uploaded_archive_keeps_its_times_and_folders(stack):
    body = io.BytesIO()
    with tarfile.open(fileobj=body, mode="w") as archive:
        for name, modified, kind in (("z", 1e9, tarfile.REGTYPE), ("a/empty", 1.5e9, tarfile.DIRTYPE)):
            member = tarfile.TarInfo(name)
            member.mtime = modified
            member.type = kind
            archive.addfile(member)
    headers = {"Content-Type": "application/x-tar"}
    made = stack.http.post("snapshots/", content=body.getvalue(), headers=headers).json()
    source = {"name": "source", "snapshot": made["id"], "times": made["times"]}
    run = stack.wait(stack.submit("tasks: [{id: t, run: stat -c %Y z a/empty}]", sources=[source]))
    assert stack.unit_log(run, "t") == b"1000000000\n1500000000\n"


def test_a_build_gets_its_version_as_setuptools_scm_finds_it_by_hand(stack, tmp_path):
    pyproject = """
        build-system = {requires = ["setuptools", "setuptools-scm"], build-backend = "setuptools.build_meta"}
        project = {name = "my-lib", dynamic = ["version"]}
        tool.setuptools_scm = {}
    """
    show = "import importlib.metadata as m; print(m.version('my-lib'))"
    task = {"id": "t", "environment": {"python": "requirements.txt"}, "run": ["python3", "-c", show]}
    files = {"pyproject.toml": pyproject, "src/mylib/__init__.py": "", "requirements.txt": "."}
    tree = repository(tmp_path / "tree", files | {"w.yaml": json.dumps({"tasks": [task]})})
    git(tree, "tag", "v1.2.0")
    git(tree, "commit", "--allow-empty", "-m", "Go on")
    write(tree, {"src/mylib/__init__.py": "edited = True"})
    run = submit(stack, tree / "w.yaml")
    assert run["sources"][0]["version"] == git(tree, "describe", "--tags", "--always", "--dirty")
    uv = f"{sys.executable} -m uv -q"
    by_hand(tmp_path, f"{uv} venv --python {sys.executable} venv && {uv} pip install --python venv ./tree")
    expected = by_hand(tmp_path, f'venv/bin/python -c "{show}"')
    assert expected.startswith(b"1.2.1.dev1+g")
    assert stack.unit_log(run, "t").endswith(b"\n" + expected)


def test_a_project_installed_as_editable_runs_as_it_was_submitted(stack, tmp_path):
    pyproject = """
        build-system = {requires = ["setuptools"], build-backend = "setuptools.build_meta"}
        project = {name = "model", version = "1"}
    """
    workflow = {
        "environment": {"setup": f"source {tmp_path}/venv/bin/activate"},
        "tasks": [{"id": "t", "run": "python3 go.py"}],
    }
    files = {"pyproject.toml": pyproject, "src/model/__init__.py": "K = 1", ".gitignore": "*.egg-info"}
    files |= {"go.py": "import model; print(model.K)", "w.yaml": json.dumps(workflow)}
    tree = repository(tmp_path / "tree", files)
    uv = f"{sys.executable} -m uv -q"
    by_hand(tmp_path, f"{uv} venv --python {sys.executable} venv && {uv} pip install --python venv -e tree")
    run = submit(stack, tree / "w.yaml")
    assert stack.unit_log(run, "t") == by_hand(tree, "../venv/bin/python -B go.py") == b"1\n"
    write(tree, {"src/model/__init__.py": "K = 222"})
    again = stack.wait(stack.http.post(f"runs/{run['id']}/rerun/", json={}).json())
    assert stack.unit_log(again, "t") == b"1\n"

    # A module that git ignores can only come from the working tree, so the cache must look there.
    workflow["tasks"][0]["cache"] = True
    write(tree, {"src/model/__init__.py": "from .built import K", "w.yaml": json.dumps(workflow)})
    write(tree, {".gitignore": "*.egg-info\nbuilt.py\n__pycache__"})
    for value in (3, 44):
        write(tree, {"src/model/built.py": f"K = {value}"})
        assert stack.unit_log(submit(stack, tree / "w.yaml"), "t").endswith(b"]\n%d\n" % value)


@pytest.fixture(scope="module")
def lacking(tmp_path_factory):
    workflow = "tasks:\n  - {id: t, shell: cat ../meshes/m.txt || git describe || true}"
    tree = repository(tmp_path_factory.mktemp("lacking"), {"mesh.bin": POINTER, "w.yaml": workflow})
    (tree / "rel").symlink_to("../meshes")
    return tree / "w.yaml"


@pytest.mark.parametrize(
    "verb", [["validate"], ["validate", "--offline"], ["estimate"], ["submit", "--wait"]]
)
def test_what_a_unit_will_lack_is_said_before_it_runs(stack, lacking, verb):
    said = stack.cli(*verb, lacking, check=True).stderr.splitlines()
    pointer, link, path, version = [line for line in said if line.startswith("Note: ")]
    assert "Git LFS pointer in place of the content of mesh.bin" in pointer
    assert "will be broken in units: rel -> ../meshes" in link
    assert path.startswith("Note: w.yaml:2: a unit won't find ../meshes/m.txt")
    assert version.startswith("Note: w.yaml:2: it runs `git describe`")


def test_notes_stay_with_a_run_and_its_reruns(stack, lacking):
    run = submit(stack, lacking)
    kinds = [note["kind"] for note in run["notes"]]
    assert kinds == ["lfs_pointer", "outside_link", "outside_path", "no_repository"]
    assert "mesh.bin" in stack.cli("status", run["id"]).stderr
    assert stack.wait(stack.http.post(f"runs/{run['id']}/rerun/", json={}).json())["notes"] == run["notes"]
