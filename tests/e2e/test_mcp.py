"""The SDK's own client, over stdio."""

import asyncio
import json

from mcp import Client, StdioServerParameters

from simweb.mcp.replies import LONGEST_REPLY
from tests.client.repositories import write
from tests.stack import SIMWEB

WORKFLOW = "tasks: [{id: solve, run: python3 solve.py}]\n"
SOLVER = """import json, os
print("noise " * 50000)
json.dump({"y": 1 / %d}, open(os.environ["SIMWEB_OUT"] + "/summary.json", "w"))
"""


def converse(env, conversation):
    async def main():
        async with Client(
            StdioServerParameters(command=SIMWEB[0], args=[*SIMWEB[1:], "mcp"], env=env)
        ) as client:

            async def call(tool, fails=False, **arguments):
                result = await client.call_tool(tool, arguments)
                text = result.content[0].text
                assert result.is_error == fails and len(text) <= LONGEST_REPLY, text
                return json.loads(text)

            await conversation(call)

    asyncio.run(main())


def test_an_agent_finds_a_failures_cause_mends_it_and_compares(stack, tmp_path):
    write(tmp_path, {"w.yaml": WORKFLOW, "solve.py": SOLVER % 0})
    file = str(tmp_path / "w.yaml")

    async def conversation(call):
        refusal = await call("validate", fails=True, workflow="tasks: [{id: a, rnu: x}]")
        assert "rnu" in str(refusal["problems"]) and refusal["next"]
        assert (await call("submit", workflow=file, dry_run=True))["tasks"][0]["hosts"]
        first = (await call("submit", workflow=file))["id"]
        assert "why" in (await call("wait", run=first))["next"]
        assert "ZeroDivisionError" in (await call("why", run=first))["failures"][0]["log_tail"]
        assert "ZeroDivisionError" in (await call("logs", run=first, task="solve"))["text"]

        write(tmp_path, {"solve.py": SOLVER % 4})
        second = (await call("submit", workflow=file))["id"]
        assert (await call("wait", run=second))["state"] == "succeeded"
        assert [row["solve.y"] for row in (await call("compare", runs=[first, second]))["rows"]] == [
            None,
            0.25,
        ]
        assert '+json.dump({"y": 1 / 4}' in (await call("diff", a=first, b=second))["patch"]
        [unit] = (await call("compare_units", a=first, b=second, patches="logs", ignore=["solve.y"]))["units"]
        assert "-ZeroDivisionError" in unit["log"]["patch"] and not unit["values"]

        assert (await call("units", run=second, task="solve"))["units"][0]["summary"] == {"y": 0.25}
        assert (await call("outputs", run=second, task="solve", path="summary.json"))["text"] == '{"y": 0.25}'
        assert [run["id"] for run in (await call("list", agent="mender"))["runs"]] == [second, first]
        assert (await call("hosts"))["you"]["name"] == "mender"
        assert (await call("events", run=first))["events"]
        assert (await call("workflow", run=first))["text"] == WORKFLOW
        assert "tasks.sweep.grid" in (await call("workflow_schema"))["keys"]
        assert (await call("annotate", run=second, note="mended"))["note"] == "mended"
        await call("annotate", run=second, alias="mended")
        assert (await call("status", run="@mended"))["id"] == second
        assert (await call("compare", runs=[first, "@mended"]))["rows"][1]["solve.y"] == 0.25
        refusal = await call("arrays", fails=True, run="@mended", task="solve", path="x", baseline="@mended")
        assert '"x"' in str(refusal)
        assert (await call("status", fails=True, run=10**9))["next"]
        await call("retry", run=first)
        assert (await call("wait", run=first))["state"] == "failed"
        third = (await call("rerun", run=second, workflow="tasks: [{id: a, run: sleep 600}]"))["id"]
        await call("cancel", run=third)
        assert (await call("wait", run=third))["state"] == "cancelled"

    token = stack.token_for("mender", agent_of=stack.get("me/")["name"])
    converse(stack.env | {"SIMWEB_TOKEN": token}, conversation)


def test_an_agent_never_borrows_the_local_admins_token(stack):
    async def conversation(call):
        assert "No token" in (await call("hosts", fails=True))["error"]

    converse(stack.plain_env | {"SIMWEB_DATA": str(stack.data), "SIMWEB_URL": stack.url}, conversation)
