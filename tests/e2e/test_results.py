"""`results` with the cache and the check, on a real server."""

SCRIPT = """
    printf 't e\\n0 1\\n1 2\\n2 6\\n' | tee kept.dat lost.dat
    echo Done
    echo '{"own": 7}' >"$SIMWEB_OUT/summary.json"
"""


def solve(stack, name, **results):
    task = {
        "id": name,
        "shell": f"# {name}{SCRIPT}",
        "outputs": ["kept.dat"],
        "cache": True,
        "results": results,
    }
    run = stack.wait(stack.submit({"tasks": [task]}))
    (unit,) = stack.units(run, name)
    return run, unit["summary"], unit["attempts"][-1]


def test_changing_results_repeats_a_cached_unit_only_for_a_file_that_was_not_kept(stack):
    lost = {"file": "lost.dat", "column": "e"}
    first, summary, _ = solve(stack, "changed", last={"column": "e"}, lost=lost)
    assert summary == {"own": 7, "last": 6, "lost": 6}

    mean = {"column": "e", "take": "mean"}
    low = {"file": "kept.dat", "column": 2, "take": "min"}
    run, summary, attempt = solve(stack, "changed", mean=mean, low=low, renamed=lost)
    assert (summary, attempt["cached_from"]) == ({"own": 7, "mean": 3, "low": 1, "renamed": 6}, first["id"])
    curves = stack.get(f"runs/{run['id']}/tasks/changed/units/0/curves/")["curves"]
    assert [curve["y"] for curve in curves] == [[1, 2, 6]] * 3

    _, summary, attempt = solve(stack, "changed")
    assert (summary, attempt["cached_from"]) == ({"own": 7}, first["id"])

    run, _, attempt = solve(stack, "changed", absent={"column": "x", "required": True})
    assert run["state"] == "failed" and 'The required result "absent" is missing' in attempt["message"]

    _, summary, attempt = solve(stack, "changed", total=lost | {"take": "sum"})
    assert (summary, attempt["cached_from"]) == ({"own": 7, "total": 9}, None)
    assert stack.http.delete(f"runs/{first['id']}/").status_code == 204


def test_a_check_does_not_pass_over_a_result_that_both_runs_lack(stack):
    runs = [solve(stack, "lacking", e={"column": "e"}, absent={"column": "x"})[0] for _ in range(2)]
    assert 'a result is missing: "absent"' in runs[1]["tasks"][0]["warning"]
    assert stack.cli("compare", *(run["id"] for run in runs), "--check").returncode == 2
