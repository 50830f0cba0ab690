"""Every sh and python block of the manual runs, in order, page by page, against a live server.

A page's shell blocks share their variables and folder, and so do its Python blocks. Commands in console
and text blocks install, serve or need another machine, so they are only held against what the program takes.
"""

import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from django.core.management import get_commands, load_command_class

from simweb import cli
from tests.stack import ROOT

BLOCK = re.compile(r"^( *)```(\w*)(?: +title=\"([^\"]+)\")?[^\n]*\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
RUN = ("sh", "bash", "python")

# One Python for the whole page, which runs each file that the shell names on its standard input.
PYTHON = """
import os, sys, traceback
names = {"__name__": "__main__"}
commands, sys.stdin = sys.stdin, open(os.devnull)
replies, sys.stdout = os.fdopen(os.dup(1), "w"), sys.stderr
os.dup2(2, 1)
for line in commands:
    folder, file = line.rstrip("\\n").split("\\t")
    os.chdir(folder)
    exec(compile(open(file).read(), file, "exec"), names)
    print("done", file=replies, flush=True)
"""


def blocks(page):
    return [(match[2], match[3], textwrap.dedent(match[4])) for match in BLOCK.finditer(page.read_text())]


def as_script(page, scratch):
    lines = []
    if any(language == "python" and not title for language, title, _ in blocks(page)):
        lines.append(f"coproc PYTHON {{ exec python -c {shlex.quote(PYTHON)}; }}")
    for number, (language, title, text) in enumerate(blocks(page)):
        file = scratch / f"{page.stem}-block-{number}"
        file.write_text(text)
        source = shlex.quote(str(file))
        if title:
            lines.append(f"mkdir -p {shlex.quote(str(Path(title).parent))}; cp {source} {shlex.quote(title)}")
        elif language == "python":
            lines.append(
                f'printf "%s\\t%s\\n" "$PWD" {source} >&"${{PYTHON[1]}}"; read -r <&"${{PYTHON[0]}}"'
            )
        elif language in RUN:
            lines.append(text)
    return "\n".join(lines)


MANUAL = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").rglob("*.md"))]
PAGES = [page for page in MANUAL if any(language in RUN and not title for language, title, _ in blocks(page))]
# The others run with the long tests.
FIRST_READ = ("README.md", "quickstart.md", "tutorial.md")


def shown_commands():
    """Each without its comment, redirection or explanation, and with what is optional given."""
    texts = (text for page in MANUAL for language, _, text in blocks(page) if language in ("console", "text"))
    for text in texts:
        for line in re.sub(r"\n +(?=\[)", " ", text).splitlines():
            if command := re.match(r"(?:simweb|make|pip install) .*?(?=  | [#>]|$)", line):
                yield re.sub(r"[][]", "", command[0])


@pytest.mark.parametrize("command", sorted(set(shown_commands())))
def test_a_command_that_is_only_shown_is_one_that_exists(command):
    program, verb, *words = [{"N": "1", "SIZE": "1GB"}.get(word, word) for word in shlex.split(command)]
    if program == "make":
        assert f"\n{verb}:" in (ROOT / "Makefile").read_text()
    elif program == "pip":
        assert (ROOT / words[0] / "pyproject.toml").exists()
    else:
        args = cli.parser_of(verb).parse_args(words)
        if verb == "admin":
            management = load_command_class(get_commands()[args.command], args.command)
            management.create_parser("simweb admin", args.command).parse_args(args.arguments)
        assert verb != "submit" or (ROOT / args.file).exists()


@pytest.mark.parametrize(
    "page",
    [page if page.name in FIRST_READ else pytest.param(page, marks=pytest.mark.slow) for page in PAGES],
    ids=lambda page: str(page.relative_to(ROOT)).removeprefix("docs/"),
)
def test_the_pages_examples_run(page, new_stack, tmp_path):
    # A server of its own, so that a page can count on its first run being run 1.
    stack = new_stack()
    folder = tmp_path / "study"
    shutil.copytree(ROOT / "examples", folder / "examples", ignore=shutil.ignore_patterns("__pycache__"))
    path = f"{Path(sys.executable).parent}:{stack.env['PATH']}"
    author = {
        f"GIT_{who}_{key}": value
        for who in ("AUTHOR", "COMMITTER")
        for key, value in [("NAME", "Test"), ("EMAIL", "test@localhost")]
    }
    env = (
        stack.server_env
        | stack.env
        | author
        | {"PATH": path, "SIMWEB_DATA": str(stack.data), "no_proxy": "127.0.0.1"}
    )
    with (tmp_path / "output").open("w+", errors="replace") as output:
        argv = ["bash", "-ex", "-c", as_script(page, tmp_path)]
        done = subprocess.run(
            argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        output.seek(0)
        assert done.returncode == 0, output.read()[-6000:]
