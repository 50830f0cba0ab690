"""Shell text in a workflow: `shell` and `environment.setup`."""

import re

from runs.core.names import UNIT_PLACEHOLDERS
from runs.core.wording import suggestion
from runs.core.workflow.reader import Reader, line_at
from runs.core.workflow.scope import Scope
from runs.core.yaml_tree import Node
from workers.protocol import placeholders

_PREFIXES = {"": "SIMWEB_PARAM_", "inputs": "SIMWEB_INPUT_", "data": "SIMWEB_DATA_"}
_MISTAKEN = {
    **dict.fromkeys(["SIMWEB_OUTPUT", "SIMWEB_OUTPUT_DIR", "SIMWEB_OUTDIR", "SIMWEB_OUT_DIR"], "SIMWEB_OUT"),
    "SIMWEB_SEED": "SIMWEB_UNIT_SEED",
}
_READ = re.compile(r"(?m)(?<!\S)#.*|(?<!\\)\$(?:(SIMWEB_\w+)|\{(SIMWEB_\w+)\})")
# A script that sets a variable, tests it or gives it a default knows that it may be missing.
_HANDLED = re.compile(r"(SIMWEB_\w+)=|\$\{(SIMWEB_\w+):?[-+?=]|-[nzv] +\"?\$?\{?(SIMWEB_\w+)")


def read_script(reader: Reader, node: Node, what: str) -> str:
    text = reader.text(node, what, 'write its lines after "|"')
    found = [(start, name) for start, _, name in placeholders.spans(text) if name is not None]
    # Other braces, as in awk's {{print}} or docker's {{.Id}}, are the script's own business.
    for start, name in found:
        if re.fullmatch(r"[A-Za-z_][\w.-]*", name):
            message = f"{what} takes no placeholders, so that no value is read as code"
            reader.refuse(line_at(node, start), f"{message}; for {{{{ {name} }}}} use {_variable(name)}")
    return re.sub(r'\{\{\s*"\{\{"\s*\}\}', "{{", text)


def check_variables(scope: Scope, node: Node, env: dict[str, str]) -> None:
    """Bash reads a misspelt variable as empty, and the unit would go on to a wrong result."""
    if not isinstance(text := node.value, str) or "SIMWEB_" not in text:
        return
    given = [
        _PREFIXES[kind] + name
        for placeholder in (*scope.swept.names, *scope.names)
        for kind, _, name in [placeholder.rpartition(".")]
        if kind in _PREFIXES and placeholder not in UNIT_PLACEHOLDERS
    ]
    known = {*given, *env, *("".join(names) for names in _HANDLED.findall(text))}
    checked = ("SIMWEB_INPUT_", "SIMWEB_DATA_", *(() if scope.swept.open else ["SIMWEB_PARAM_"]))
    for match in _READ.finditer(text):
        name = match[1] or match[2] or ""
        if name not in known and (name in _MISTAKEN or name.startswith(checked)):
            alike = [other for other in given if other.split("_")[1] == name.split("_")[1]]
            hint = f'; did you mean "{_MISTAKEN[name]}"?' if name in _MISTAKEN else suggestion(name, alike)
            advice = hint or f"; if that is meant, write ${{{name}:-}}"
            scope.reader.refuse(line_at(node, match.start()), f"${name} is not set for this task{advice}")


def _variable(placeholder: str) -> str:
    kind, _, name = placeholder.rpartition(".")
    if kind == "sources":
        return 'a variable that you set to it under "env"'
    if placeholder in UNIT_PLACEHOLDERS:
        return f'"$SIMWEB_{name.upper()}"'
    return f'"${_PREFIXES.get(kind, _PREFIXES[""])}{name}"'
