"""What each unit of a task does: its command, files and environment."""

import codecs
import posixpath
import re
from typing import Any

from runs.core.names import NAME
from runs.core.wording import listed, quoted
from runs.core.workflow import builds, files, reach, schema
from runs.core.workflow.plugins import read_settings
from runs.core.workflow.reader import Reader, one_of, truth
from runs.core.workflow.resources import host_path, seconds
from runs.core.workflow.results import read_results
from runs.core.workflow.scope import Scope
from runs.core.workflow.scripts import check_variables, read_script
from runs.core.workflow.secrets import read_secrets
from runs.core.workflow.words import script_commands, split_command
from runs.core.yaml_tree import Node
from workers.protocol import placeholders
from workers.protocol.orders import Environment, Work

_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_BESIDE_CONDA = {
    "python": 'list its packages under "pip" in the conda file',
    "image": "put the packages in the image",
}
_SHELL_ONLY = ("cd", "source", ".", "export")
_CALL = re.compile(r"(?:(?P<file>.+\.py)|[^\W\d]\w*(?:\.[^\W\d]\w*)*):[^\W\d]\w*(?:\.\w+)*\Z")


def read_work(scope: Scope, keys: dict[str, Node], line: int, shared: Environment) -> Work:
    reader = scope.reader
    given = [key for key in schema.COMMANDS if key in keys]
    if len(given) != 1:
        found = f", but has {listed(given)}" if given else ""
        reader.refuse(line, f"a task needs exactly one of {listed(schema.COMMANDS, 'or')}{found}")
    for key, needs in (("settings", "type"), ("reuse_process", "call")):
        if key in keys and needs not in keys:
            reader.refuse(keys[key].key_line, f'"{key}" only goes with "{needs}"')
    data = reader.named(keys.get("data"), "data")
    work = Work(
        **_command(scope, keys),
        **reader.settings(keys, keep=one_of("server", "host"), reuse_process=truth, grace=seconds),
        env=_env(scope, keys.get("env")),
        secrets=read_secrets(reader, keys),
        templates=[_template(scope, node) for node in reader.bracketed(keys.get("templates"), "templates")],
        outputs=[_output(reader, node) for node in reader.bracketed(keys.get("outputs"), "outputs")],
        results=read_results(reader, keys.get("results")),
        data={name: reader.value(node, f"data.{name}", host_path, "") for name, node in data.items()},
        environment=read_environment(reader, keys.get("environment"), shared),
        cluster_options=_cluster_options(reader, keys.get("cluster_options")),
    )
    if "shell" in keys:
        check_variables(scope, keys["shell"], work.env)
    if given:
        _check_against_snapshot(scope, work, keys[given[0]].line)
    return work


def _check_against_snapshot(scope: Scope, work: Work, line: int) -> None:
    reader = scope.reader
    if not reader.context.sources and not reader.context.left_out:
        return
    commands = script_commands(f"{work.environment.setup}\n{work.shell or ''}")
    commands.append([_with_params(scope, word) for word in work.run or []])
    if reader.context.left_out:
        files.check_left_out(reader, commands, work.outputs, line)
    values = [_with_params(scope, value) for value in work.env.values()]
    reach.note_reach(reader, commands, values, builds.command_text(work), line)


def read_environment(reader: Reader, node: Node | None, shared: Environment) -> Environment:
    """Each key that is given replaces the workflow's."""
    keys = reader.keys(node, "environment", schema.ENVIRONMENT)
    found = reader.settings(keys, python=str, conda=str)
    if "image" in keys:
        found |= _image(reader, keys["image"])
    if "setup" in keys:
        lines = reader.items(keys["setup"], "setup")
        found["setup"] = "\n".join(read_script(reader, line, "setup") for line in lines)
    if re.fullmatch(r"(python)?[23]\.\d+|python3?", found.get("python", "")):
        advice = "it takes a requirements file or a project, which may ask for a version"
        reader.refuse(keys["python"].line, f"environment.python takes no version or program; {advice}")
    elif found.get("python"):
        files.source_file(reader, found["python"], keys["python"].line, "environment.python", folder=True)
    if found.get("conda"):
        _check_conda(reader, found["conda"], keys["conda"].line)
    if not found:
        return shared
    environment = shared.model_copy(update=found)
    has = {"python": bool(environment.python), "image": environment.has_image}
    for other, advice in _BESIDE_CONDA.items():
        if node and environment.conda and has[other] and found.keys() & {"conda", other}:
            advice += '; "" turns off what the workflow gives'
            reader.refuse(node.line, f'environment: "conda" can\'t be combined with "{other}"; {advice}')
    return environment


def _image(reader: Reader, node: Node) -> dict[str, str]:
    """Either form replaces both of the workflow's."""
    found = {"image": "", "build": "", "context": ""}
    if not isinstance(node.value, dict):
        found |= reader.settings({"image": node}, image=str)
        if re.fullmatch(r"(.*/)?(Container|Docker)file", found["image"]):
            reader.refuse(node.line, f"to build an image, write image: {{build: {found['image']}}}")
        return found
    keys = reader.keys(node, "image", schema.IMAGE_BUILD)
    found |= reader.settings(keys, build=str, context=str)
    if not found["build"]:
        reader.refuse(node.line, "image needs a name, or a file to build, as in {build: Containerfile}")
        return found
    files.source_file(reader, found["build"], keys["build"].line, "image.build")
    if found["context"]:
        line = keys["context"].line
        folder = files.source_file(reader, found["context"], line, "image.context", folder=True)
        if folder in (reader.context.files or ()):
            reader.refuse(line, f"image.context {quoted(found['context'])} is a file, and must be a folder")
    return found


def _check_conda(reader: Reader, path: str, line: int) -> None:
    if "." in path or _in_source(reader, path):
        files.source_file(reader, path, line, "environment.conda")
        return
    advice = 'to use an environment that the host has, activate it under "setup"'
    reader.refuse(line, f"environment.conda takes a file such as environment.yml, not a name; {advice}")


def _command(scope: Scope, keys: dict[str, Node]) -> dict[str, Any]:
    reader = scope.reader
    found: dict[str, Any] = {}
    if "run" in keys:
        found["run"] = _run(scope, keys["run"])
    if "shell" in keys:
        found["shell"] = read_script(reader, keys["shell"], "shell")
    if "call" in keys:
        found["call"] = _call(reader, keys["call"])
    if "type" in keys:
        found["type"] = reader.text(keys["type"], "type")
        found["settings"] = read_settings(scope, keys)
    return found


def _run(scope: Scope, node: Node) -> list[str]:
    reader = scope.reader
    if isinstance(node.value, list):
        words = [scope.text(item, "run") for item in reader.items(node, "run")]
    else:
        try:
            words = split_command(scope.text(node, "run"), node.wrapped)
        except ValueError as error:
            reader.refuse(node.line, f"run: {error}")
            return []
    if not isinstance(node.value, dict) and not (words and words[0]):
        reader.refuse(node.line, "run: the command is empty")
    elif words and re.match(r"[A-Za-z_]\w*=", words[0]):
        reader.refuse(node.line, f'run: {quoted(words[0])} is no program; set variables under "env"')
    elif words and words[0] in _SHELL_ONLY:
        reader.refuse(node.line, f'run: "{words[0]}" needs a shell; use "shell" instead of "run"')
    elif words and re.fullmatch(r"[\w.+-]+ .*", words[0]) and not _in_source(reader, words[0]):
        advice = (
            'each item of a list is one argument; write one command as a string, or several under "shell"'
        )
        reader.refuse(node.line, f"run: {quoted(words[0])} is no program, as {advice}")
    return words


def _in_source(reader: Reader, path: str) -> bool:
    return files.from_root(reader.context, path) in (reader.context.files or ())


def _cluster_options(reader: Reader, node: Node | None) -> list[str]:
    """A string is split as `run` is."""
    if node and isinstance(node.value, str):
        return reader.value(node, "cluster_options", split_command, [])
    return [reader.value(item, "cluster_options", str, "") for item in reader.items(node, "cluster_options")]


def _call(reader: Reader, node: Node) -> str:
    text = reader.text(node, "call").strip()
    if not (match := _CALL.match(text)):
        reader.refuse(
            node.line, f"call: expected file.py:function or package.module:function, not {quoted(text)}"
        )
    elif match["file"] and not match["file"].startswith("/"):
        files.source_file(reader, match["file"], node.line, "the file")
    return text


def _env(scope: Scope, node: Node | None) -> dict[str, str]:
    variables = scope.reader.mapping(node, "env")
    for name, child in variables.items():
        if not NAME.match(name):
            scope.reader.refuse(child.key_line, f"env: {quoted(name)} is not a variable's name")
        elif re.search(rf"(?:^|:)\$\{{?{name}\}}?(?::|$)", str(child.value)):
            advice = 'extend it with "export" under "environment: {setup: ...}"'
            scope.reader.refuse(child.line, f"env: no shell would expand ${name}; {advice}")
    return {name: scope.text(child, f"env.{name}") for name, child in variables.items()}


def _template(scope: Scope, node: Node) -> str:
    path = scope.reader.value(node, "templates", str, "")
    full = files.source_file(scope.reader, path, node.line, "the template")
    if full and (data := files.content(scope.reader, full, node.line)):
        text = data.decode("utf-16" if data.startswith(_UTF16_MARKS) else "utf-8", errors="replace")
        if "\0" in text:
            scope.reader.refuse(node.line, f"the template {quoted(path)} is not text; save it as UTF-8")
        else:
            scope.check(Node(text, 0, block=True), full)
    return posixpath.normpath(path)


def _output(reader: Reader, node: Node) -> str:
    pattern = str(node.value)
    if placeholders.names(pattern):
        reader.refuse(node.line, "outputs take no placeholders; use * for the part that varies")
    elif not pattern or pattern.startswith("/") or ".." in pattern.split("/"):
        reader.refuse(node.line, f"the output {quoted(pattern)} must lie inside the unit's starting folder")
    return pattern


def _with_params(scope: Scope, word: str) -> str:
    params = scope.reader.params
    known = all(name in params and not scope.swept.may_hold(name) for name in placeholders.names(word))
    try:
        return placeholders.fill(word, params) if known else ""
    except KeyError:  # a part that is missing, which has been refused
        return ""
