"""The keys of a workflow that hold an expression."""

from collections.abc import Collection

from runs.core import expressions
from runs.core.expressions import Expression, ExpressionError
from runs.core.workflow.reader import Reader
from runs.core.yaml_tree import Node


def read_expression(
    reader: Reader,
    node: Node | None,
    what: str,
    params: Collection[str] | None,
    tasks: Collection[str] = (),
    *,
    is_condition: bool = False,
) -> Expression | None:
    """None if it is absent or refused. With `params` None, its names aren't checked."""
    if node is None:
        return None
    text = reader.text(node, what, "write a parameter's bare name, with no braces")
    if not isinstance(node.value, str):
        return None
    try:
        expression = expressions.parse(text)
        if is_condition:
            expression.check_is_condition()
        if params is not None:
            expression.check(params, tasks)
    except ExpressionError as error:
        reader.refuse(node.line, f"{what}: {error}")
        return None
    return expression
