"""The demo, and a study that uses what once broke, on the Pythons, libraries and services that labs have.

`make test-installs` runs the first two tests, and `make test-all` all of them. Programs come from
conda-forge, through whichever of micromamba, mamba and conda is on the PATH.
"""

import os
import re
import shutil
import subprocess
import sys

import psutil
import pytest

from tests.installs import copy_of_checkout, install, uv
from tests.postgres import PgBouncer, Postgres
from tests.stack import until

pytestmark = [pytest.mark.installs, pytest.mark.timeout(900)]

STUDY = """
tasks:
  - id: part
    sweep: {grid: {n: [1, 2]}}
    cache: true
    shell: |
      cat code > "$SIMWEB_OUT/copy"
      echo "{\\"n\\": $SIMWEB_PARAM_n}" > "$SIMWEB_OUT/summary.json"
  - id: merge
    inputs: {parts: part}
    environment: {python: requirements.txt}
    run: [python, merge.py]
"""
FILES = {
    "code": "the code\n",
    "requirements.txt": "six\n",
    "merge.py": "import os, six\nprint(open(os.environ['SIMWEB_INPUT_parts'] + '/1/copy').read(), end='')\n",
}


def conda(folder, *packages):
    program = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    assert program, "These tests need micromamba, mamba or conda on the PATH."
    options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    subprocess.run([program, "create", *options, "--prefix", folder, *packages], check=True)
    return folder


def require_working(stack):
    until(lambda: re.search(r"See what changed|did not finish|Traceback", stack.log()), 240, "the demo")
    assert [run["state"] for run in stack.get("runs/")["results"]] == ["succeeded"] * 2
    compared = stack.cli("compare", 1, 2, check=True).stdout
    assert "solver.py" in compared and "worst_period_error" in compared

    run = stack.wait(stack.submit(STUDY, FILES), 240)
    assert run["state"] == "succeeded", stack.cli("status", run["id"]).stdout
    assert stack.unit_log(run, "merge").endswith(b"the code\n")
    stack.cli("export", run["id"], "run.zip", check=True)
    stack.admin("backup", stack.folder / "backup.tar")
    stack.admin("verify")
    assert "Traceback" not in stack.log()


@pytest.mark.parametrize(
    "version",
    ["3.12", *(pytest.param(version, marks=pytest.mark.slow) for version in ("3.11", "3.13", "3.14"))],
)
def test_it_works_on_conda_forges_python(version, new_stack, tmp_path):
    python = conda(tmp_path / "conda", f"python={version}") / "bin/python"
    uv("venv", "--python", python, tmp_path / "env")
    command = install(copy_of_checkout(tmp_path / "source"), tmp_path / "env")
    require_working(new_stack("--demo", command=command))


def test_it_works_at_the_lowest_versions_that_are_allowed(new_stack, tmp_path):
    source = copy_of_checkout(tmp_path / "source")
    python = sys.executable
    if sys.version_info >= (3, 12):  # old releases have no wheels for later Pythons
        python = conda(tmp_path / "conda", "python=3.11") / "bin/python"
    uv("venv", "--python", python, tmp_path / "env")
    lowest = ["--resolution", "lowest-direct", "--extra", "postgres", "-r", source / "pyproject.toml"]
    uv("pip", "install", "--python", tmp_path / "env", *lowest)
    uv("pip", "install", "--python", tmp_path / "env", "--no-deps", source)
    # The demo alone wouldn't load what is imported only when it is needed.
    packages = ["simweb.mcp.server", "h5py", "meshio", "netCDF4", "openpyxl", "scipy.stats"]
    subprocess.run([tmp_path / "env/bin/python", "-Pc", f"import {', '.join(packages)}"], check=True)
    require_working(new_stack("--demo", command=[str(tmp_path / "env/bin/simweb")]))


@pytest.mark.slow
def test_it_works_on_the_sqlite_of_rhel_9(new_stack, tmp_path):
    library = conda(tmp_path / "conda", "sqlite=3.34") / "lib/libsqlite3.so.0"
    # This Python was built against a later one, which comes second for functions that 3.34 lacks.
    later = next(area.path for area in psutil.Process().memory_maps() if "libsqlite3" in area.path)
    env = {"LD_PRELOAD": f"{library} {later}", "SIMWEB_DATABASE_URL": ""}
    asking = [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"]
    assert subprocess.check_output(asking, env=os.environ | env, text=True).startswith("3.34.")
    require_working(new_stack("--demo", env=env))


@pytest.mark.slow
def test_it_works_on_the_oldest_redis_that_is_allowed(new_stack, tmp_path):
    program = conda(tmp_path / "conda", "redis-server=6.2") / "bin/redis-server"
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/redis-server").symlink_to(program)
    stack = new_stack("--demo", env={"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"})
    assert os.path.samefile(f"/proc/{stack.pid('redis')}/exe", program)
    require_working(stack)


@pytest.mark.slow
def test_it_works_behind_pgbouncer_in_transaction_mode(new_stack):
    with Postgres() as database, PgBouncer(database) as pooler:
        stack = new_stack("--demo", env={"SIMWEB_DATABASE_URL": pooler.url})
        require_working(stack)
        stack.stop()
