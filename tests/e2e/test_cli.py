import csv
import json
import os
import signal
import subprocess

import pytest

from tests.client.repositories import git, repository, write
from tests.stack import SIMWEB, until

STUDY = """
params: {word: hello}
tasks:
  - id: each
    sweep: {grid: {x: [1e-3, 3]}}
    shell: |
      printf '%s \\xff\\n' "$SIMWEB_PARAM_word"
      cp ../note.txt $SIMWEB_OUT/
      echo '{"y": 1e-12, "z": {"a": NaN}}' > $SIMWEB_OUT/summary.json
"""


def document(stack, *args, code=0, **options):
    done = stack.cli(args[0], "--json", *args[1:], **options)
    assert done.returncode == code, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def study(stack, tmp_path_factory):
    repo = repository(tmp_path_factory.mktemp("study"), {"sub/study.yaml": STUDY, "note.txt": "committed"})
    write(repo, {"note.txt": "edited", ".env": "KEY=1"})
    run = document(stack, "submit", repo / "sub/study.yaml", "-p", "word=a b", "--group", repo.name, "--wait")
    return run | {"repo": repo}


def test_submit_records_the_working_tree(study):
    (source,) = study["sources"]
    assert (study["state"], study["params"], study["directory"]) == ("succeeded", {"word": "a b"}, "sub")
    assert (source["commit"], source["changed_files"]) == (
        git(study["repo"], "rev-parse", "HEAD"),
        ["note.txt"],
    )


def test_logs_are_exact_bytes(stack, study):
    assert stack.cli("logs", study["id"], "each", "--unit", 1, text=False).stdout == b"a b \xff\n"
    everything = b"==> each, unit 0 <==\na b \xff\n==> each, unit 1 <==\na b \xff\n"
    assert stack.cli("logs", study["id"], text=False).stdout == everything
    assert stack.cli("logs", study["id"], "-f", text=False).stdout == everything


def test_units_as_csv_keep_values_as_written(stack, study):
    rows = list(csv.DictReader(stack.cli("units", study["id"], "each", "--csv").stdout.splitlines()))
    assert [(row["params.x"], row["summary.y"], row["summary.z.a"]) for row in rows] == [
        ("1e-3", "1e-12", "NaN"),
        ("3", "1e-12", "NaN"),
    ]


def test_outputs_download_for_a_unit_or_the_whole_sweep(stack, study, tmp_path):
    stack.cli("outputs", study["id"], "each", "--to", tmp_path / "all", check=True)
    stack.cli("outputs", study["id"], "each", "--unit", 0, "--to", tmp_path / "one", check=True)
    assert (tmp_path / "all/1/note.txt").read_text() == (tmp_path / "one/note.txt").read_text() == "edited"
    assert (tmp_path / "all/units.csv").exists()


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        ("status {id}", "with changes to note.txt"),
        ("wait {url}", "2 succeeded"),
        ("why {id}", "succeeded"),
        ("list --group {group}", "word=a b"),
        ("events {id}", "submitted"),
        ("hosts", "online"),
        ("queue", ""),
        ("units {id} each", "1e-12"),
        ("outputs {id} each", "note.txt"),
        ("logs {id}", "a b"),
        ("validate {repo}/sub/study.yaml", "is valid"),
        ("estimate {repo}/sub/study.yaml", "fits"),
        ("submit {repo}/sub/study.yaml --dry-run", "Nothing was submitted"),
        ("edit {id} --note fine --tags a,b --starred", "Changed"),
    ],
)
def test_each_verb_speaks_to_people_and_to_scripts(stack, study, words, shown):
    words = words.format(**study).split()
    assert shown in stack.cli(*words, check=True, errors="replace").stdout
    assert isinstance(document(stack, *words), dict)


@pytest.mark.parametrize(
    "words", ["status 999999", "logs {id} nope", "logs {id} each --unit 9 -f", "units {id} no"]
)
def test_what_does_not_exist_exits_with_2(stack, study, words):
    done = stack.cli(*words.format(**study).split())
    assert done.returncode == 2 and done.stderr and "Traceback" not in done.stderr


def test_rerun_uses_the_old_snapshot_and_delete_removes_the_run(stack, study):
    again = document(stack, "rerun", study["id"], "-p", "word=new", "--wait")
    assert again["sources"][0]["snapshot"] == study["sources"][0]["snapshot"]
    assert stack.unit_log(again, "each").startswith(b"new")
    document(stack, "delete", again["id"])
    document(stack, "status", again["id"], code=2)


@pytest.mark.parametrize(
    ("flags", "code", "aside"),
    [([], 0, "Submitted run"), (["--wait"], 1, "failed"), (["--follow"], 1, "said")],
)
def test_with_id_only_the_new_runs_number_is_on_standard_output(stack, tmp_path, flags, code, aside):
    write(tmp_path, {"w.yaml": "tasks: [{id: a, shell: 'echo said; exit 3'}]"})
    done = stack.cli("submit", tmp_path / "w.yaml", "--id", *flags)
    run = document(stack, "wait", int(done.stdout), code=1)
    assert (done.returncode, done.stdout) == (code, f"{run['id']}\n")
    assert aside in done.stderr


def test_run_and_rerun_print_the_new_number_too(stack, tmp_path):
    first = int(stack.cli("run", "--id", "--follow", "--", "echo", "said", cwd=tmp_path, check=True).stdout)
    second = int(stack.cli("rerun", first, "--id", "--wait", check=True).stdout)
    assert second > first
    assert document(stack, "status", second)["state"] == "succeeded"


def test_run_sweeps_a_command_and_keeps_each_argument_whole(stack, tmp_path):
    command = ["printf", "[%s]", "{{ n }}", "", "a $b\n'c'", "--json", "|", "1e-3", "null"]
    done = stack.cli(
        "run", "--sweep", "n=1,2", "--time", "1m", "--follow", "--", *command, cwd=tmp_path, check=True
    )
    assert done.stdout.endswith("==> main, unit 1 <==\n[2][][a $b\n'c'][--json][|][1e-3][null]")


def test_a_broken_summary_is_warned_of_and_an_output_of_any_name_can_be_fetched(stack):
    script = r"""cd "$SIMWEB_OUT"; echo { > summary.json; echo 1 > $'a\nb'; echo 2 > $'\xff'"""
    done = stack.cli("wait", run := stack.submit({"tasks": [{"id": "a", "shell": script}]})["id"], check=True)
    assert "Warning from a: summary.json" in done.stderr
    fetched = [stack.http.get(f"runs/{run}/tasks/a/units/0/outputs/{name}").text for name in ("a%0Ab", "%FF")]
    assert fetched == ["1\n", "2\n"]


def test_a_failure_exits_with_1_says_why_and_can_be_retried(stack, tmp_path):
    done = stack.cli("run", "--wait", "--group", tmp_path.name, "--", "cat", tmp_path / "late", cwd=tmp_path)
    assert done.returncode == 1 and "No such file" in done.stdout
    (run,) = document(stack, "list", "--group", tmp_path.name)["results"]
    (tmp_path / "late").write_text("found")
    assert document(stack, "retry", run["id"], "--wait")["state"] == "succeeded"
    assert stack.cli("logs", run["id"]).stdout == "found"
    assert "No such file" in stack.cli("logs", run["id"], "--attempt", 0).stdout


def test_a_timeout_exits_with_4_and_a_cancelled_run_with_1(stack):
    run = document(stack, "run", "--no-source", "--follow", "--timeout", "0.3", "--", "sleep", "600", code=4)
    assert document(stack, "wait", run["id"], "--timeout", "0.2", code=4)["id"] == run["id"]
    stack.cli("cancel", run["id"], check=True)
    assert document(stack, "wait", run["id"], code=1)["state"] == "cancelled"


def test_a_command_that_names_an_ignored_file_is_refused_until_it_is_included(stack, tmp_path):
    write(repository(tmp_path, {".gitignore": "mesh.dat"}), {"mesh.dat": "nodes"})
    refused = stack.cli("run", "--", "cat", "mesh.dat", cwd=tmp_path)
    assert refused.returncode == 2 and "include" in refused.stderr
    assert (
        stack.cli("run", "--include", "mesh.dat", "-f", "--", "cat", "mesh.dat", cwd=tmp_path).stdout
        == "nodes"
    )


def test_login_saves_only_a_token_that_works(stack, tmp_path):
    env = {"SIMWEB_URL": "", "SIMWEB_TOKEN": "", "XDG_CONFIG_HOME": str(tmp_path)}
    assert stack.cli("login", stack.url, input="wrong\n", env=env).returncode == 2
    assert stack.cli("hosts", env=env).returncode == 3
    stack.cli("login", stack.url, input=stack.token + "\n", env=env, check=True)
    stack.cli("hosts", env=env, check=True)


@pytest.mark.slow
def test_following_and_waiting_carry_on_through_a_restart(new_stack):
    stack = new_stack()
    gate = stack.folder / "gate"
    script = f"seq 1000; until [ -e {gate} ]; do sleep 0.1; done; seq 1001 2000"
    argv = [*SIMWEB, "run", "--no-source", "--follow", "--", "sh", "-c", script]
    waiting = None
    with subprocess.Popen(argv, env=stack.env, stdout=subprocess.PIPE) as following:
        try:
            head = following.stdout.readline()
            waiting = subprocess.Popen([*SIMWEB, "wait", "1"], env=stack.env)
            web = stack.pid("web")
            os.kill(web, signal.SIGKILL)
            gate.touch()
            until(lambda: following.poll() is not None and waiting.poll() is not None, 120)
        finally:
            following.kill()
        assert (head + following.stdout.read()).split() == [b"%d" % n for n in range(1, 2001)]
    assert (following.returncode, waiting.returncode) == (0, 0)
