"""A secret's value is nowhere that a real server keeps or shows, once a unit has printed it."""

import base64
import os
import re
import zipfile
from contextlib import suppress

import httpx
import pytest
import redis

from tests.browser.checks import first_link

KEY = "ACME-7f3a9c1e5b2d4086"
PEM = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nAQEFAASCBKcwggSjAgEAAoIB\n-----END KEY-----"
PARTS = [KEY.encode(), *PEM.encode().splitlines()[1:3]]

WORKFLOW = r"""
tasks:
  - id: print
    secrets: [KEY, PEM]
    sweep: {count: 2}
    tolerate: 1
    outputs: [solver.log]
    results:
      logged: {pattern: 'key (\S+)'}
      filed: {file: solver.log, pattern: 'key (\S+)'}
    shell: |
      /bin/echo "key $KEY" | tee solver.log licence.dat
      echo "$PEM" >&2
      echo "{\"key\": \"$KEY\", \"length\": ${#KEY}}" | tee "$SIMWEB_PROGRESS" > "$SIMWEB_OUT/summary.json"
      echo waiting
      until [ -e GATE ]; do sleep 0.05; done
      echo "Error: $KEY has expired"
      echo "$KEY" > "$SIMWEB_CHECKPOINT/state"
      exit $SIMWEB_INDEX
  - id: other
    shell: echo "[$KEY]"
"""


def holds_secret(data):
    """Reports and spools carry small files in base64."""
    for text in re.findall(rb"[A-Za-z0-9+/]{24,}={0,2}", data):
        with suppress(ValueError):
            if any(part in base64.b64decode(text) for part in PARTS):
                return True
    return any(part in data for part in PARTS)


def files_with_secret(folder):
    found = []
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError), open(f"{parent}/{name}", "rb") as file:
                if holds_secret(file.read()):
                    found.append(file.name)
    return found


def crawl(browser, start):
    """Every page and file that links lead to from these, by its address."""
    pages = {}
    waiting = list(start)
    while waiting:
        address = waiting.pop()
        if address not in pages:
            reply = browser.get(address)
            assert reply.status_code < 500, address
            pages[address] = reply.content
            waiting += re.findall(r'(?:href|hx-get|data-url)="((?:/api/v1)?/runs/\d[^"?#]*)', reply.text)
    return pages


@pytest.mark.slow
def test_a_printed_secret_is_in_no_file_backup_message_export_or_page(new_stack):
    stack = new_stack()
    gate = stack.folder / "go"
    broker = redis.Redis.from_url((stack.data / "run" / "redis.url").read_text().strip())
    with broker, broker.monitor() as monitor:
        stack.cli("secret", "set", "KEY", input=f"\ufeff{KEY}\r\n", check=True)
        stack.cli("secret", "set", "PEM", input=f"{PEM}\n", check=True)
        run = stack.submit(WORKFLOW.replace("GATE", str(gate)), {"notes": "code"})["id"]
        stack.until(lambda: b"waiting" in stack.unit_log(run, "print"))
        assert stack.unit_log(run, "print").startswith(b"key ***secret***\n***secret***\n")
        spools = list(stack.data.rglob("spool"))
        assert spools and not [path for spool in spools for path in files_with_secret(spool)]
        gate.touch()
        assert stack.wait(run)["state"] == "succeeded"
        broker.echo("the end")
        commands = []
        while not commands or "the end" not in commands[-1]:
            commands.append(monitor.next_command()["command"])
    assert any(command.startswith("LPUSH") for command in commands)
    assert not holds_secret("\n".join(commands).encode())

    good, failed = stack.units(run, "print")
    assert good["summary"] == {
        "key": "***secret***",
        "length": len(KEY),
        "logged": "***secret***",
        "filed": "***secret***",
    }
    assert failed["state"] == "failed"
    assert stack.unit_log(run, "other") == b"[]\n"

    assert "without their key" in stack.admin("backup", "backup.tar").stdout
    key = (stack.data / "encryption_key").read_bytes()
    assert key.strip() not in (stack.folder / "backup.tar").read_bytes()
    stack.cli("export", run, "export.zip", check=True)
    with zipfile.ZipFile(stack.folder / "export.zip") as export:
        export.extractall(stack.folder / "export")
    stack.cli("replay", run, "print", "replay", check=True)
    why = stack.cli("why", run).stdout + stack.cli("secret", "list", "--json", check=True).stdout
    assert not holds_secret(why.encode())
    assert files_with_secret(stack.folder) == []  # the data folder and the server's log among them

    with httpx.Client(base_url=stack.url, follow_redirects=True, trust_env=False) as browser:
        browser.get(first_link(stack))
        token = {"csrfmiddlewaretoken": next(v for k, v in browser.cookies.items() if "csrf" in k)}
        browser.post(first_link(stack), data=token)
        units = [f"/runs/{run}/tasks/print/units/{index}/" for index in (0, 1)]
        below = ["", "log/", "progress/", "outputs/solver.log", "replay/"]
        routes = [f"/api/v1{unit}{route}" for unit in units for route in below]
        pages = crawl(browser, ["/", "/account/", "/events/", f"/runs/{run}/", *units, *routes])
    assert b"Error: ***secret*** has expired" in pages[f"/api/v1{units[1]}log/"]
    assert b"<code>PEM</code>" in pages["/account/"] and b"***secret***" in pages[units[0]]
    assert [address for address, content in pages.items() if holds_secret(content)] == []

    restore = ["admin", "--data", "restored", "restore", "backup.tar"]
    assert "2 secrets can't be decrypted" in stack.cli(*restore, check=True).stdout
    (stack.folder / "restored" / "encryption_key").write_bytes(key)
    code = "from runs.secrets import keeping as k; print([k.is_usable(s) for s in k.Secret.objects.all()])"
    assert "[True, True]" in stack.cli("admin", "--data", "restored", "shell", "-c", code, check=True).stdout
