"""What the command does without a server."""

import csv
import io
import json
import os
import subprocess
import sys

import pytest

from simweb.cli import VERBS, main
from simweb.cli.printing import print_csv
from simweb.client.submission import draft
from tests.ports import free_port
from tests.stack import SIMWEB, isolated_env


@pytest.fixture(autouse=True)
def alone(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", isolated_env(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("verb", VERBS)
def test_every_verb_has_help(verb, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([verb, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: simweb {verb}")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("stauts 1", 'did you mean "status"'),
        ("status abc", "not a run's number"),
        ("wait 1 --timeout soon", "not a time"),
        ("run", "Give the command after --"),
        ("run --sweep mu -- true", "takes NAME=VALUE"),
        ("submit w.yaml --id --json", "--id and --json"),
        ("run --id --json -- true", "--id and --json"),
        ("rerun 1 --id --json", "--id and --json"),
        ("submit w.yaml --id --dry-run", "makes no run"),
        ("validate w.yaml -p a=1 -p a=2", "twice"),
        ("validate missing.yaml", "No such file"),
        ("diff 1 2 --task a", "go with --outputs"),
        ("up --port 99999", "not a port"),
        ("up --bind 0.0.0.0", "--trust-units"),
        ("admin verify", "no server's data"),
    ],
)
def test_bad_input_exits_with_2_and_its_cause(words, cause, capsys):
    assert main(words.split()) == 2
    assert cause in capsys.readouterr().err


def test_an_unreachable_server_exits_with_3_and_still_prints_json(capsys):
    os.environ.update(SIMWEB_URL=f"http://127.0.0.1:{free_port()}", SIMWEB_TOKEN="t")
    assert main(["status", "1", "--json"]) == 3
    assert "Can't reach" in json.loads(capsys.readouterr().out)["detail"]


def test_validate_needs_no_server(tmp_path, capsys):
    (tmp_path / "points.csv").write_text("a\n1\n2\n3\n")
    (tmp_path / "w.yaml").write_text("tasks:\n- id: a\n  run: echo {{ a }}\n  sweep: {table: points.csv}\n")
    assert main(["validate", "w.yaml", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["tasks"] == [{"id": "a", "units": 3, "depends_on": []}]
    (tmp_path / "w.yaml").write_text("tasks:\n- id: a\n  run: 'true'\n  resources: {memroy: 1GB}\n")
    assert main(["validate", "w.yaml"]) == 2
    assert 'w.yaml:4: unknown key "memroy"' in capsys.readouterr().err


def test_a_piped_workflow_takes_the_current_folder_as_its_code(tmp_path):
    (tmp_path / "w.yaml").write_text("tasks: []")
    with (tmp_path / "w.yaml").open() as file:
        assert draft(f"/dev/fd/{file.fileno()}").roots == {"source": tmp_path}


def test_csv_keeps_each_value_whole_and_makes_no_formula(capsys):
    plain, formulas = ["a\rb", 'a,"b"\n', "-1e-3", "-Infinity"], ["=1+1", " @x", "-2+3"]
    print_csv([[*plain, *formulas, -1.5, None, [1, 2]]])
    [row] = csv.reader(io.StringIO(capsys.readouterr().out, newline=""))
    assert row == [*plain, *(f"'{text}" for text in formulas), "-1.5", "", "[1, 2]"]


def test_schema_prints_a_json_schema(capsys):
    assert main(["schema"]) == 0
    assert "tasks" in json.loads(capsys.readouterr().out)["properties"]


@pytest.mark.parametrize(("line", "word"), [("simweb subm", "submit"), ("simweb submit --fol", "--follow")])
def test_the_shell_completes_verbs_and_flags(line, word, tmp_path):
    request = {"_ARGCOMPLETE": "1", "COMP_LINE": line, "COMP_POINT": str(len(line))}
    subprocess.run(SIMWEB, env=os.environ | request | {"_ARGCOMPLETE_STDOUT_FILENAME": "words"}, check=True)
    assert (tmp_path / "words").read_text().strip() == word


@pytest.mark.parametrize("module", ["simweb.cli.status", "simweb.cli.up", "simweb.cli.submitting"])
def test_the_common_verbs_import_nothing_heavy(module):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert not {"django", "celery", "httpx", "rich", "pydantic"} & set(loaded)
