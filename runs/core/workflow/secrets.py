"""A task's `secrets`: the names of the variables that its units get from their person's secrets."""

from runs.core.workflow.reader import Reader
from runs.core.yaml_tree import Node
from workers.protocol.secrets import MOST_FOR_A_TASK, name_problem


def read_secrets(reader: Reader, keys: dict[str, Node]) -> list[str]:
    """Sorted, since their order changes nothing."""
    node = keys.get("secrets")
    if node and isinstance(node.value, dict):
        advice = "give each its value with `simweb secret set NAME`"
        reader.refuse(node.line, f"secrets takes only names, written as [A, B]; {advice}")
        return []
    env = keys.get("env")
    variables = env.value if env and isinstance(env.value, dict) else {}
    names = set()
    for item in reader.bracketed(node, "secrets"):
        name = str(item.value)
        if problem := name_problem(name):
            reader.refuse(item.line, f"secrets: {problem}")
        elif name in variables:
            reader.refuse(item.line, f'secrets: {name} is under "env" too; take it out there')
        names.add(name)
    if node and len(names) > MOST_FOR_A_TASK:
        reader.refuse(node.line, f"a task may name at most {MOST_FOR_A_TASK} secrets")
    return sorted(names)
