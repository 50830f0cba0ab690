"""What a unit really ran is recorded, and a result is reused only while all of that holds."""

import hashlib
import itertools
import os
from pathlib import Path

import pytest

from tests.programs import (
    MAIN,
    build_library,
    build_program,
    compile_c,
    install_package,
    make_venv,
    write_script,
)

RUNS = itertools.count(100)


def ran(host, work, files=None):
    return host.run_one(work, files, cached=True, run=next(RUNS))


def facts(host, result):
    return host.described(result).facts


def sha256(path):
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def assert_follows(host, work, change, files=None):
    """The result is reused until the change, and not after it."""
    result = ran(host, work, files)
    assert not result.warnings
    assert host.is_reused(result, work, files)
    change()
    assert not host.is_reused(result, work, files)
    return facts(host, result)


def test_a_brief_program_on_the_scripts_own_path_is_recorded_with_its_library(host, tmp_path):
    library = build_library(tmp_path, 1)
    solver = build_program(tmp_path / "solver", library)
    before = sha256(library)
    found = assert_follows(host, f"PATH={tmp_path}:$PATH; solver", lambda: build_library(tmp_path, 2))
    assert found["programs"][str(solver)] == sha256(solver)
    assert found["libraries"][str(library)] == before
    assert "unseen" not in found


def test_a_library_that_is_opened_at_run_time_counts(host, tmp_path):
    library = build_library(tmp_path, 1)
    files = {"m.py": f"import ctypes\ndef f():\n    return ctypes.CDLL({str(library)!r}).k()"}
    assert_follows(host, {"call": "m.py:f"}, lambda: build_library(tmp_path, 2), files)


def test_a_program_that_comes_to_shadow_one_on_the_path_counts(host, tmp_path):
    write_script(tmp_path / "late/solver", "echo 1")
    script = f"PATH={tmp_path}/early:{tmp_path}/late:$PATH; solver"
    assert_follows(host, script, lambda: write_script(tmp_path / "early/solver", "echo 2"))


def test_a_library_that_comes_to_shadow_one_counts(host, tmp_path):
    solver = build_program(tmp_path / "solver", build_library(tmp_path, 1))
    script = f"LD_LIBRARY_PATH={tmp_path}/early {solver}"
    assert_follows(host, script, lambda: build_library(tmp_path / "early", 2))


def test_a_setup_that_now_chooses_another_folder_counts(host, tmp_path):
    for version in "12":
        write_script(tmp_path / version / "solver", f"echo {version}")
    (tmp_path / "default").write_text("1")
    work = {"shell": "solver", "environment": {"setup": f"PATH={tmp_path}/$(<{tmp_path}/default):$PATH"}}
    assert_follows(host, work, lambda: (tmp_path / "default").write_text("2"))


@pytest.mark.parametrize("how", ["{}", "sh {}", "source {}", "./link"])
def test_a_script_outside_the_snapshot_counts(host, tmp_path, how):
    script = write_script(tmp_path / "step.sh", "echo 1")
    command = how.format(script).replace("./link", f"ln -s {script} link; ./link")
    found = assert_follows(host, command, lambda: write_script(script, "echo 2"))
    assert str(script) in found["programs"]


def test_a_static_program_that_a_script_names_counts(host, tmp_path):
    solver = build_program(tmp_path / "solver", static=1)
    files = {"go.sh": f"#!/bin/sh\n{solver} | cat\n"}
    assert_follows(host, {"run": ["./go.sh"]}, lambda: build_program(solver, static=2), files)


def test_a_program_that_is_started_with_no_variables_counts(host, tmp_path):
    solver = build_program(tmp_path / "solver", build_library(tmp_path, 1))
    found = assert_follows(host, f"env -i {solver}", lambda: build_library(tmp_path, 2))
    assert "libraries that solver loaded at run time" in found["unseen"]


def test_without_the_auditor_named_programs_still_count_and_the_rest_is_said(host, tmp_path):
    solver = build_program(tmp_path / "solver", build_library(tmp_path, 1))
    work = {"shell": f"{solver}", "env": {"LD_AUDIT": ""}}
    found = assert_follows(host, work, lambda: build_library(tmp_path, 2))
    assert found["unseen"] == ["programs that no script names, and libraries loaded at run time"]


def test_a_program_that_changes_while_the_unit_runs_is_not_vouched_for(host, tmp_path):
    script = write_script(tmp_path / "step.sh", "sleep 0.05")
    result = ran(host, f"{script}; echo true >>{script}")
    assert facts(host, result)["programs"][str(script)] is None
    assert host.described(result).dependencies is None
    assert "step.sh, which changed while it ran" in result.warnings[0]


def test_what_a_unit_builds_for_itself_is_no_dependency(host):
    files = {"m.c": "int main(void) { return 0; }"}
    script = 'cc m.c -o m; ./m; cp m "$TMPDIR/m"; "$TMPDIR/m"'
    result = ran(host, script, files)
    assert "cc1" in map(os.path.basename, facts(host, result)["programs"])
    assert host.is_reused(result, script, files)


def test_recording_leaves_a_programs_files_and_output_alone(host):
    script = "exec 3>own; id -un >/dev/null; cat own; ls /proc/self/fd | xargs"
    assert host.text(ran(host, script)) == "0 1 2 3 4\n"  # the last is the folder that ls reads


def test_a_program_whose_name_is_not_text_costs_only_the_cache(host, tmp_path):
    write_script(tmp_path / os.fsdecode(b"caf\xe9"), "true")
    assert "couldn't be read" in ran(host, f"{tmp_path}/caf*").warnings[0]


def test_a_limit_on_the_size_of_files_does_not_make_recording_kill_a_program(host):
    assert host.text(ran(host, "ulimit -f 0; /bin/echo alive")) == "alive\n"


def test_a_program_under_address_sanitizer_runs_as_by_hand(host, tmp_path):
    solver = compile_c("int main(void) { return 0; }", tmp_path / "solver", "-fsanitize=address")
    result = ran(host, f"{solver}; true")
    assert host.text(result) == ""
    assert str(solver) in facts(host, result)["programs"]


@pytest.mark.parametrize("how", ["editable", "local", "index", "copied", "PYTHONPATH", "beside the script"])
def test_a_python_package_counts_by_content_when_a_script_starts_python(host, tmp_path, how):
    venv = make_venv(tmp_path / "venv")
    module = install_package(venv, tmp_path / "lib", how)
    command = "python -c 'import model; print(model.K)'"
    if how == "PYTHONPATH":
        command = f"PYTHONPATH={tmp_path}/lib {command}"
    elif how == "beside the script":
        (tmp_path / "lib/go.py").write_text("import model")
        command = f"python {tmp_path}/lib/go.py"
    files = {"go.sh": f"#!/bin/sh\nPATH={venv}/bin:$PATH\n{command}\n"}
    found = assert_follows(host, {"run": ["./go.sh"]}, lambda: module.write_text("K = 2\n"), files)
    contents = found["pythons"][f"{venv}/bin/python"]["contents"]
    assert ("model" in contents) == (how != "index")  # until it is edited, its version pins that one


def test_an_outside_package_that_the_snapshot_hides_does_not_count(host, tmp_path):
    venv = make_venv(tmp_path / "venv")
    module = install_package(venv, tmp_path / "lib", "editable")
    work = {"run": [f"{venv}/bin/python", "go.py"]}
    files = {"go.py": "import model", "model.py": ""}
    result = ran(host, work, files)
    module.write_text("K = 2\n")
    assert host.is_reused(result, work, files)


def test_a_conda_environments_packages_are_recorded(host, tmp_path):
    write_script(tmp_path / "bin/solver", "echo 1")
    records = tmp_path / "conda-meta"
    records.mkdir()
    (records / "my-solver-1.2-h1_0.json").write_text("{}")
    (records / "history").write_text("+my-solver\n")
    found = assert_follows(
        host, f"{tmp_path}/bin/solver", lambda: (records / "history").write_text("+fftw\n")
    )
    assert found["conda"] == {str(tmp_path): {"my-solver": "1.2 h1_0"}}


@pytest.mark.parametrize("how", ["a library", "a program"])
def test_much_thread_local_storage_does_not_stop_a_program(host, tmp_path, how):
    """As jemalloc and ThreadSanitizer have, or a Fortran module with a `threadprivate` array."""

    def build(value):
        model = "-ftls-model=initial-exec" if how == "a library" else "-ftls-model=global-dynamic"
        source = f"__thread int field[9999] = {{{value}}}; int k(void) {{ return *field; }}"
        return compile_c(source, tmp_path / "libk.so", "-shared", "-fPIC", model)

    source = MAIN
    if how == "a program":
        source = MAIN.replace("int k(void)", "extern __thread int field[]").replace("k()", "*field")
    library = build(1)
    solver = compile_c(source, tmp_path / "solver", f"-L{tmp_path}", "-lk", f"-Wl,-rpath,{tmp_path}")
    assert host.text(ran(host, f"{solver}")) == "1\n"
    found = assert_follows(host, f"{solver}", lambda: build(2))
    assert str(library) in found["libraries"]
    assert "libraries that solver loaded at run time" in found["unseen"]


def test_a_script_whose_shell_must_do_without_the_auditor_runs_once_and_is_not_cached(host, tmp_path):
    source = "__thread int field[9999]; int k(void) { return *field; }"
    library = compile_c(source, tmp_path / "libk.so", "-shared", "-fPIC", "-ftls-model=initial-exec")
    script = write_script(tmp_path / "step.sh", 'echo "$0" "$@"')
    result = ran(host, f"LD_PRELOAD={library} {script} a b")
    assert host.text(result) == f"{script} a b\n"
    assert "what step.sh ran" in result.warnings[0]


def test_env_finds_a_program_and_its_library_by_the_variables_that_it_sets(host, tmp_path):
    build_program(tmp_path / "bin/solver", build_library(tmp_path, 1))
    build_library(tmp_path / "own", 2)
    script = f"env -i PATH={tmp_path}/bin LD_LIBRARY_PATH={tmp_path}/own solver"
    assert_follows(host, script, lambda: build_library(tmp_path / "own", 3))


@pytest.mark.parametrize("command", ["env -i sh -c {}", "env -i {}", "env -u LD_AUDIT {}"])
def test_a_script_that_is_started_with_no_variables_is_not_vouched_for(host, tmp_path, command):
    result = ran(host, command.format(write_script(tmp_path / "step.sh", "date")))
    assert host.described(result).dependencies is None
    assert "as recording couldn't follow it" in result.warnings[0]


def test_a_program_that_runs_as_another_group_counts(host, tmp_path):
    solver = build_program(tmp_path / "solver", build_library(tmp_path, 1))
    if os.getuid() == 0:  # otherwise the group is the unit's own, and the auditor gets in
        os.chown(solver, 0, 65534)
    solver.chmod(0o2755)
    assert_follows(host, f"{solver}; true", lambda: build_library(tmp_path, 2))


@pytest.mark.parametrize("changed", ["late/model/__init__.py", "late/model/part.py", "early/model.py"])
@pytest.mark.parametrize("work", [{"run": ["python3", "m.py"]}, {"call": "m.py:f"}], ids=["run", "call"])
def test_a_module_from_a_folder_that_code_adds_to_the_path_counts(host, tmp_path, work, changed):
    (tmp_path / "early").mkdir()
    (tmp_path / "late/model").mkdir(parents=True)
    (tmp_path / "late/model/__init__.py").write_text("from . import part")
    (tmp_path / "late/model/part.py").write_text("K = 1")
    folders = [f"{tmp_path}/early", f"{tmp_path}/late"]
    files = {"m.py": f"import sys\nsys.path += {folders}\nimport model\ndef f():\n    pass"}
    found = assert_follows(host, work, lambda: (tmp_path / changed).write_text("K = 22"), files)
    assert f"{tmp_path}/late/model/part.py" in found["libraries"]
    assert "simweb" not in found["variables"].get("PYTHONPATH", "")


@pytest.mark.parametrize("close_fds", [True, False])  # Python starts the two in different ways
def test_a_program_that_python_starts_with_variables_of_its_own_counts(host, tmp_path, close_fds):
    solver = build_program(tmp_path / "solver", build_library(tmp_path, 1))
    variables = {"LD_LIBRARY_PATH": str(build_library(tmp_path / "own", 2).parent)}
    code = f"import subprocess; subprocess.run({str(solver)!r}, env={variables}, close_fds={close_fds})"
    assert_follows(host, {"run": ["python3", "-c", code]}, lambda: build_library(tmp_path / "own", 3))
