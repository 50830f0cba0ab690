"""A unit's folder and surroundings stand in for the working tree, whichever launcher lays them out."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.client.repositories import repository, write
from tests.stack import until
from workers.protocol.file_times import FileTimes
from workers.protocol.orders import PythonProject, WorkingTree

THEN = 1_600_000_000_123_456_789
MAKEFILE = "built: source\n\tcp source built\n"


def dated(host, files, ages, folders=None):
    """The fields of a lease whose files were modified so many nanoseconds after THEN."""
    times = FileTimes([THEN + ages.get(path, 0) for path in sorted(files)], {"": THEN, **(folders or {})})
    return {"files": files, "working_trees": {"source": WorkingTree(times=host.blob(times.encode()))}}


def test_make_rebuilds_what_is_out_of_date_and_nothing_else(host):
    files = {"Makefile": MAKEFILE, "source": "new\n", "built": "old\n"}
    # The same content each time, so a folder that is used again has only its times to mend.
    for newer, expected in (("source", "new\n"), ("built", "old\n"), ("source", "new\n")):
        result = host.run_one("make -s; cat built", **dated(host, files, {newer: 1}))
        assert host.text(result) == expected


def test_files_and_folders_keep_their_times_whatever_the_last_unit_did(host):
    files = {"a/b/deep": "1", "a.b": "2", "link": ("link", "a.b"), "odd \n\udcff": "3", "run": "#!", "é": ""}
    folders = {"a": THEN + 5, "a/b": THEN + 6, "empty": THEN + 7, "empty/too": THEN + 8}
    script = """
        stat -c %.9Y a/b/deep a.b odd* é . a a/b empty empty/too | cut -d. -f2; cat link; test -x run
        touch a/b/deep; rmdir empty/too; touch a/passing; rm a/passing
    """
    for _ in range(2):
        result = host.run_one(script, **dated(host, files, {"a/b/deep": 1, "a.b": 2}, folders))
        ages = [int(line) - THEN % 10**9 for line in host.text(result).split()[:-1]]
        assert ages == [1, 2, 0, 0, 0, 5, 6, 7, 8]
        assert host.text(result).endswith("\n2")


def test_a_filled_template_and_an_input_are_newer_than_what_was_built_before(host, tmp_path):
    makefile = "built: source\n\tcp source built\nmeshed: ../inputs/mesh/cells\n\tcp $< $@\n"
    files = {"Makefile": makefile, "source": "{{ n }}\n", "built": "old\n", "meshed": "old\n"}
    just_now = write(tmp_path, {"clock": ""}).joinpath("clock").stat().st_mtime_ns - THEN
    result = host.run_one(
        {"shell": "make -s built meshed; cat built meshed", "templates": ["source"]},
        params={"n": "7"},
        inputs={"mesh": host.tree({"cells": "fine\n"})},
        **dated(host, files, {"built": just_now, "meshed": just_now}),
    )
    assert host.text(result) == "7\nfine\n"


def test_times_that_would_make_a_folder_outside_fail_the_unit(host):
    result = host.run_one("true", outcome="failed", **dated(host, {"a": ""}, {}, {"../escape": THEN}))
    assert "'../escape' can't be a folder of the snapshot" in result.message


def test_git_never_answers_from_a_repository_that_holds_the_hosts_folder(host):
    repository(host.folder / "outer", {"a": ""})
    (host.folder / "outer/.git").rename(host.folder / ".git")
    tree = WorkingTree(commit="c0ffee", version="v1.2-3-gc0ffee")
    script = """
        git describe --always 2>/dev/null || echo $SIMWEB_DESCRIBE $SIMWEB_COMMIT
        git init -q; git status -s
    """
    try:
        result = host.run_one(script, files={"a": ""}, working_trees={"source": tree})
    finally:
        shutil.rmtree(host.folder / ".git")
        shutil.rmtree(host.folder / "outer")
    assert host.text(result) == "v1.2-3-gc0ffee c0ffee\n?? a\n"


# Editable installs

PYPROJECT = """
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"
[project]
name = "the-model"
version = "1"
[project.scripts]
solve = "model.part:main"
[tool.setuptools]
"""
STYLES = {
    "a .pth file": ("src/model", "", []),
    "an import hook": ("lib", 'packages = ["model"]\npackage-dir = {model = "lib"}', []),
    "a tree of links": ("src/model", "", ["--config-settings", "editable_mode=strict"]),
}


def package(folder, word):
    part = f"import model\ndef main():\n    print(model.K, {word!r})\n"
    return {f"{folder}/__init__.py": f"K = {word!r}\n", f"{folder}/part.py": part}


@pytest.fixture(scope="module", params=STYLES)
def installed(request, tmp_path_factory):
    """A working tree that has been edited since its snapshot was taken, and holds its own environment."""
    folder, settings, flags = STYLES[request.param]
    files = {"pyproject.toml": PYPROJECT + settings, **package(folder, "frozen")}
    tree = write(tmp_path_factory.mktemp("tree"), files)
    uv = [sys.executable, "-m", "uv", "-q"]
    subprocess.run([*uv, "venv", "--python", sys.executable, ".venv"], cwd=tree, check=True)
    subprocess.run([*uv, "pip", "install", "--python", ".venv", "-e", ".", *flags], cwd=tree, check=True)
    write(tree, package(folder, "edited"))
    assert subprocess.check_output([tree / ".venv/bin/solve"], text=True) == "edited edited\n"
    return tree, files, folder


@pytest.mark.parametrize("submitted_from", ["that tree", "another clone"])
def test_an_editable_install_imports_the_snapshots_copy(host, installed, submitted_from):
    tree, files, _ = installed
    folder = str(tree) if submitted_from == "that tree" else "/home/ada/model"
    known = WorkingTree(folder=folder, projects=[PythonProject(name="The.Model")])
    fields = {"files": files, "working_trees": {"source": known}}
    setup = {"setup": f"source {tree}/.venv/bin/activate; export PYTHONPATH=/nowhere"}
    for work in (
        {"run": [f"{tree}/.venv/bin/solve"]},
        {"shell": "cd /; python -c 'import model.part; model.part.main()'", "environment": setup},
        {"call": "model.part:main", "environment": setup},
    ):
        assert host.text(host.run_one(work, **fields)) == "frozen frozen\n"


def test_a_module_that_only_the_working_tree_has_is_imported_from_there_with_a_word(host, installed):
    tree, files, folder = installed
    write(tree, {f"{folder}/_built.py": "N = 3"})
    known = WorkingTree(folder=str(tree), projects=[PythonProject(name="the-model")])
    command = [f"{tree}/.venv/bin/python", "-c", "import model._built as built; print(built.N)"]
    result = host.run_one({"run": command}, files=files, working_trees={"source": known})
    said = f"[simweb: model._built is not in the snapshot, so it is imported from {tree}/{folder}/_built.py]"
    assert host.text(result) == f"{said}\n3\n"


def test_a_module_that_only_the_working_tree_has_counts_for_the_cache(host, installed):
    tree, files, folder = installed
    write(tree, {f"{folder}/_built.py": "N = 3"})
    for linked in tree.glob("build/__editable__*/model"):  # as installing it again would
        (linked / "_built.py").unlink(missing_ok=True)
        (linked / "_built.py").symlink_to(tree / folder / "_built.py")
    known = WorkingTree(folder=str(tree), projects=[PythonProject(name="the-model")])
    work = {"run": [f"{tree}/.venv/bin/python", "-c", "import model._built"], "env": {"LD_AUDIT": ""}}
    fields = {"files": files, "working_trees": {"source": known}}
    result = host.run_one(work, cached=True, **fields)
    assert host.is_reused(result, work, **fields)
    write(tree, {f"{folder}/_built.py": "N = 44"})
    assert not host.is_reused(result, work, **fields)
    for link in tree.glob("build/__editable__*/model/_built.py"):
        link.unlink()


def test_an_environments_own_sitecustomize_still_runs(host):
    files = {"site/sitecustomize.py": "print('customised')"}
    work = {"run": [sys.executable, "-c", "pass"], "env": {"PYTHONPATH": "site"}}
    known = WorkingTree(folder="/home/ada/model", projects=[PythonProject(name="model")])
    assert host.text(host.run_one(work, files=files, working_trees={"source": known})) == "customised\n"


# Units beside each other


def test_units_have_private_and_short_temporary_folders_that_are_cleared_away(host, tmp_path):
    script = f"""
        ls -A "$TMPDIR"; touch "$TMPDIR/mine"; stat -c '%a %n' "$TMPDIR"
        until [ -e {tmp_path}/go ]; do sleep 0.02; done
    """
    leases = [host.lease(script), host.lease(script)]
    seen = [host.wait_for_log(lease, "\n").split() for lease in leases]
    (tmp_path / "go").touch()
    assert [mode for mode, _ in seen] == ["700", "700"]
    folders = {folder for _, folder in seen}
    assert len(folders) == 2
    assert max(map(len, folders)) < 50
    for lease in leases:
        host.results(lease)
    # A unit looks, as the folders may be in a container.
    look = "; ".join(f"[ ! -e {folder}/mine ] || echo {folder}" for folder in folders)
    assert host.text(host.run_one(look)) == ""
    until(lambda: not any(map(os.path.exists, folders)))


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs an MPI")
def test_mpirun_does_not_bind_each_unit_to_the_first_core(host):
    allowed = "grep Cpus_allowed_list /proc/self/status"
    as_root = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    result = host.run_one({"shell": f"{allowed}; mpirun -np 1 {allowed}", "env": as_root})
    of_unit, of_rank = [line for line in host.text(result).splitlines() if line.startswith("Cpus")]
    assert of_rank == of_unit


def test_a_unit_that_deletes_its_output_folder_gets_a_warning(host):
    result = host.run_one('echo 1 >"$SIMWEB_OUT/a"; rm -r "$SIMWEB_OUT"')
    assert result.warnings == ["It deleted $SIMWEB_OUT, so nothing that it had written there was kept."]
    result = host.run_one('rm -r "$SIMWEB_OUT"; mkdir "$SIMWEB_OUT"; echo 1 >"$SIMWEB_OUT/a"')
    assert (result.warnings, host.files(result.outputs)) == ([], {"a": b"1\n"})
    host.run_one('rm -r "$SIMWEB_OUT"; echo 1 >"$SIMWEB_OUT"', outcome="failed")
