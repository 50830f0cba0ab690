"""schemathesis against the live server: no 500, and no reply that the OpenAPI schema doesn't describe."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

STUDY = """
params: {dt: 1e-3}
tasks:
  - id: a
    sweep: {grid: {n: [1, 2]}}
    shell: |
      echo said
      echo '{"e": 1e-12, "odd": NaN, "deep": {"list": [1, null]}}' > "$SIMWEB_OUT/summary.json"
  - {id: b, inputs: {all: a}, shell: 'echo {} > "$SIMWEB_OUT/summary.json"; exit 3'}
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
HOOKS = """
import schemathesis
schemathesis.serializer.alias(["application/x-tar", "application/zip"], "application/octet-stream")
"""
# These would take the runs away, or leave one queued for `wait` to wait on.
UNSETTLING = "delete_run|cleanup|retry"


def fuzz(stack, folder, parameters, *flags):
    lines = [f"{json.dumps(name)} = {json.dumps(value)}" for name, value in parameters.items()]
    (folder / "schemathesis.toml").write_text("\n".join(["[parameters]", *lines]))
    argv = [Path(sys.executable).with_name("schemathesis"), "run", f"{stack.url}/api/v1/schema/"]
    argv += ["-H", f"Authorization: Bearer {stack.token}", "--checks", CHECKS, "--seed", "1", "--no-shrink"]
    argv += ["--suppress-health-check", "all", "--generation-database", "none", "--request-timeout", "120"]
    (folder / "hooks.py").write_text(HOOKS)
    env = stack.plain_env | {"no_proxy": "127.0.0.1", "SCHEMATHESIS_HOOKS": "hooks"}
    done = subprocess.run([*argv, *flags], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-12000:] + done.stderr


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    "effort",
    [
        pytest.param(["--phases", "fuzzing", "--max-examples", "4"], id="short"),
        pytest.param(
            ["--phases", "coverage,fuzzing", "--max-examples", "50"], id="long", marks=pytest.mark.slow
        ),
    ],
)
def test_no_request_gets_a_500_or_a_reply_outside_the_schema(new_stack, tmp_path, effort):
    stack = new_stack("--no-worker", env={"SIMWEB_MAX_REQUEST_RATE": "0"})
    worker = stack.add_worker("box")
    runs = [stack.wait(stack.submit(STUDY, {"code": dt}, params={"dt": dt})) for dt in ("1e-3", "0.5")]
    worker.terminate()  # so that no generated command is ever run
    worker.wait()
    snapshot = runs[0]["sources"][0]["snapshot"]
    real = {"run": 1, "task": "a", "index": 0, "path": "summary.json", "name": "box", "snapshot": snapshot}
    known = {f"path.{name}": value for name, value in (real | {"sha256": snapshot}).items()}
    fuzz(stack, tmp_path, known | {"query.runs": "1,2"}, *effort, "--exclude-operation-id-regex", UNSETTLING)
    if "coverage,fuzzing" in effort:  # with any path, too
        fuzz(stack, tmp_path, {}, *effort, "--exclude-operation-id", "wait")
    assert "Traceback" not in stack.log()
