"""The keys of a workflow that hold an expression."""

from collections.abc import Collection

from runs.core import expressions
from runs.core.expressions import Expression, ExpressionError
from runs.core.workflow.reader import Reader, no_such_part
from runs.core.yaml_tree import Node


def read_expression(
    reader: Reader,
    node: Node | None,
    what: str,
    tasks: Collection[str] | None = None,
    *,
    is_condition: bool = False,
) -> Expression | None:
    """None if it is absent or refused. With `tasks` None, its names aren't checked."""
    if node is None:
        return None
    text = reader.text(node, what, "write a parameter's bare name, with no braces")
    if not isinstance(node.value, str):
        return None
    try:
        expression = expressions.parse(text)
        if is_condition:
            expression.check_is_condition()
        if tasks is not None:
            check_against_run(reader, expression, tasks)
    except ExpressionError as error:
        reader.refuse(node.line, f"{what}: {error}")
        return None
    return expression


def check_against_run(reader: Reader, expression: Expression, tasks: Collection[str]) -> None:
    """Each name must be a parameter of the run, a part of one, or a task's result. Raises ExpressionError."""
    known = expression.with_parts(reader.params)
    for name in expression.names:
        whole, dot, _ = name.partition(".")
        if dot and name in known and whole in tasks:
            raise ExpressionError(
                f'"{name}" may be both a part of the parameter and a result of the task; rename one "{whole}"'
            )
        if name not in known and whole in reader.params and whole not in tasks:
            raise ExpressionError(no_such_part(name, reader.params))
    expression.check(known, tasks)
