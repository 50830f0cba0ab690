"""A unit, written into a folder, runs there as it did on its host."""

import json
import os
import shutil
import subprocess

import pytest

import simweb

AWKWARD = 'it\'s $HOME `x` \\ "q"\nnext'
SOLVE = """#!/bin/bash
cat deck.in
cat "$(sed -n 's/^mesh //p' deck.in)/mesh.txt" "$SIMWEB_INPUT_state/state.txt"
echo "$1|$SIMWEB_PARAM_note|$SIMWEB_UNIT_SEED|$OMP_NUM_THREADS"
echo "$LABEL|$FROM_SETUP|$SIMWEB_TOKEN|$(ls "$SIMWEB_OUT")"
touch "$SIMWEB_OUT/left-over"
[ "$SIMWEB_PARAM_x" != 2 ] || exit 7
"""
WORKFLOW = {
    "params": {"note": AWKWARD},
    "tasks": [
        {"id": "mesh", "shell": "echo cells > $SIMWEB_OUT/mesh.txt"},
        {
            "id": "equil",
            "sweep": {"grid": {"x": [1, 2]}},
            "shell": "echo state $SIMWEB_PARAM_x > $SIMWEB_OUT/state.txt",
        },
        {
            "id": "solve",
            "sweep": {"each": "equil"},
            "inputs": {"mesh": "mesh", "state": "equil"},
            "templates": ["deck.in"],
            "env": {"LABEL": "x={{ x }}"},
            "environment": {"setup": "export FROM_SETUP=yes"},
            "run": ["./solve.sh", "{{ note }}"],
        },
        {"id": "plot", "inputs": {"all": "solve"}, "run": ["true"]},
        {"id": "fit", "call": "fit.py:fit"},
        {"id": "big", "keep": "host", "shell": "echo large > $SIMWEB_OUT/big.bin"},
        {"id": "read", "inputs": {"big": "big"}, "run": "cat {{ inputs.big }}/big.bin"},
        {"id": "save", "shell": 'cd "$SIMWEB_CHECKPOINT"; cat step || echo 41 > step; exit 3'},
    ],
}
FILES = {
    "solve.sh": SOLVE,
    "deck.in": "x {{ x }}\nmesh {{ inputs.mesh }}\n",
    "fit.py": "def fit(note: str):\n    return {'note': note}\n",
}


@pytest.fixture(scope="module")
def run(stack):
    return stack.wait(stack.submit(WORKFLOW, FILES))


@pytest.fixture
def client(stack):
    with simweb.Client(stack.url, stack.token) as connected:
        yield connected


def start(folder, *words, **options):
    """With no simweb on the PATH, and a token that the unit must not see."""
    env = {"PATH": "/usr/local/bin:/usr/bin:/bin", "SIMWEB_TOKEN": "mine"}
    return subprocess.run([folder / "run.sh", *words], env=env, capture_output=True, text=True, **options)


def without_paths(log):
    return [line for line in log.splitlines() if not line.startswith("mesh /")]


def test_a_failed_unit_fails_the_same_way_wherever_its_folder_is_moved(stack, run, tmp_path):
    told = stack.cli("replay", run["id"], "solve", tmp_path / "here", check=True)
    assert "unit 1 of solve" in told.stdout and "`setup`" in told.stderr
    on_host = without_paths(stack.unit_log(run, "solve", 1).decode())
    assert {"x 2", "cells", "state 2"} <= set(on_host)
    moved = tmp_path / "another 'place' & $more"
    first = start(tmp_path / "here")
    shutil.move(tmp_path / "here", moved)
    for replayed in (first, start(moved)):
        assert (replayed.returncode, replayed.stderr) == (7, "")
        assert without_paths(replayed.stdout) == on_host


def test_a_debugger_gets_the_exact_command_and_a_shell_its_variables(client, run, tmp_path):
    assert client.replay(run, "solve", tmp_path, unit=0)["command"] == ["./solve.sh", AWKWARD]
    assert start(tmp_path, "printf", "<%s>").stdout == f"<./solve.sh><{AWKWARD}>"
    assert start(tmp_path, "--shell", input="echo $LABEL $FROM_SETUP; ls").stdout.startswith(
        "x=1 yes\ndeck.in"
    )


def test_a_function_is_called_with_no_simweb(client, run, tmp_path):
    client.replay(run, "fit", tmp_path)
    assert start(tmp_path).returncode == 0
    assert json.loads((tmp_path / "out/summary.json").read_text()) == {"note": AWKWARD}


def test_it_starts_from_the_last_checkpoint_only_when_asked(client, run, tmp_path):
    assert client.replay(run, "save", tmp_path)["has_checkpoint"]
    assert [start(tmp_path, *words).stdout for words in ([], ["--resume"], [])] == ["", "41\n", ""]


def test_it_names_an_input_that_stayed_on_its_host_and_waits_for_it(client, run, tmp_path):
    [note] = client.replay(run, "read", tmp_path)["notes"]
    assert note["kind"] == "input" and "big.bin" in note["message"]
    refused = start(tmp_path)
    assert refused.returncode == 125 and note["message"] in refused.stderr
    (tmp_path / "inputs/big/big.bin").write_text("copied")
    assert start(tmp_path).stdout == "copied"


def test_it_refuses_a_unit_that_got_no_inputs_and_a_folder_in_use(client, run, tmp_path):
    with pytest.raises(simweb.SimwebError, match="has not been given its inputs"):
        client.replay(run, "plot", tmp_path / "new")
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "mine").touch()
    with pytest.raises(simweb.Invalid, match="not an empty folder"):
        client.replay(run, "solve", tmp_path)


def test_files_keep_their_times_and_missing_data_stops_the_script(client, tmp_path):
    code = tmp_path / "code"
    (code / "empty").mkdir(parents=True)
    (code / "old.c").touch()
    os.utime(code / "old.c", (10**9, 10**9))
    (tmp_path / "tables").mkdir()
    task = {"id": "t", "data": {"tables": str(tmp_path / "tables")}, "shell": "stat -c %Y old.c; ls -d empty"}
    run = client.wait(client.submit({"tasks": [task]}, sources=code), 120)
    client.replay(run, "t", tmp_path / "replay")
    assert start(tmp_path / "replay").stdout == client.log(run, "t").decode() == "1000000000\nempty\n"
    (tmp_path / "tables").rmdir()
    assert 'The data "tables"' in start(tmp_path / "replay").stderr
